"""A wheel's compiled code must load, whether or not the recipe has a `test`."""

import ctypes.util
import sys
import sysconfig
from pathlib import Path
from types import SimpleNamespace

import pytest

from pipeline.build.check_wheel import WheelChecker
from pipeline.build.engines.host import Host
from pipeline.build.log import Log
from pipeline.errors import BuildError
from pipeline.plan.axes import PythonVersion
from tests.support.native import job_for, library, make_wheel

PYTHON = PythonVersion(sys.version_info.minor)
CRASH = "raise(SIGSEGV);"
OPTIONAL = 'if (!PyImport_ImportModule("not_installed")) return NULL;'


def raises(text):
    return f'PyErr_SetString(PyExc_RuntimeError, "{text}"); return NULL;'


@pytest.fixture
def module(tmp_path):
    def compile_module(name, body="", *flags):
        code = f"""
            #include <Python.h>
            #include <signal.h>
            int elsewhere(void);
            static PyModuleDef definition = {{PyModuleDef_HEAD_INIT, "{name}"}};
            PyMODINIT_FUNC PyInit_{name}(void) {{ {body} return PyModule_Create(&definition); }}
            """
        return library(tmp_path / f"{name}.so", code, f"-I{sysconfig.get_path('include')}", *flags)

    return compile_module


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Test a wheel of these files on a machine with no driver, and return the warnings."""
    monkeypatch.setattr(ctypes.util, "find_library", lambda name: None)

    def run(files, flavor="linux-cpu", **keys):
        warnings = []
        log = Log(tmp_path / "log", SimpleNamespace(step=lambda text: None, warn=warnings.append))
        interpreters = {PYTHON: Path(sys.executable)}
        job = job_for(flavor, **keys)
        checker = WheelChecker(job, tmp_path, None, Host.open(job, interpreters), log)
        checker.test(make_wheel(tmp_path, {"pkg/__init__.py": ""} | files), PYTHON)
        return warnings

    return run


BLAMES_THE_GPU = """
try:
    from ._m import add
except ImportError as error:
    raise ImportError("could not load the GPU extension") from error
"""


@pytest.mark.parametrize(
    ("name", "body", "init", "expected"),
    [
        ("old_name", "", "", "PyInit__m"),
        ("_m", "return NULL;", "from ._m import *", "without raising an exception"),
        ("_m", "", BLAMES_THE_GPU, "cannot import name 'add'"),
        ("_m", "", "from _m import *", "No module named '_m'"),
    ],
)
def test_a_packages_own_mistake_is_not_excused(load, module, name, body, init, expected):
    with pytest.raises(BuildError, match=expected):
        load({"pkg/_m.abi3.so": module(name, body), "pkg/__init__.py": init}, "linux-cuda")


@pytest.mark.parametrize(
    ("body", "init", "expected"),
    [
        ("elsewhere();", "", "undefined symbol: elsewhere"),
        (raises("bad table"), "", "RuntimeError: bad table"),
        (CRASH, "from . import good, bad", "Segmentation fault"),
        ("exit(0);", "", "exit code 0"),
        ("elsewhere();", "import not_installed", "undefined symbol: elsewhere"),
    ],
)
def test_a_module_that_does_not_load_is_named_and_can_be_waived(load, module, body, init, expected):
    files = {"pkg/good.so": module("good"), "pkg/bad.abi3.so": module("bad", body)}
    files["pkg/__init__.py"] = init
    with pytest.raises(BuildError, match=r"^pkg/bad.abi3.so does not load") as caught:
        load(files)
    assert expected in caught.value.message
    assert '{rule: import, path: "pkg/bad.abi3.so"' in caught.value.message
    load(files, allow=[{"rule": "import", "path": "pkg/bad.*", "reason": "optional"}])


def test_a_package_that_lacks_its_own_module_fails(load, module):
    with pytest.raises(BuildError, match=r"No module named 'pkg\._C'"):
        load({"pkg/__init__.py": "import pkg._C", "pkg/lib/_C.so": module("_C")})


def test_a_library_that_crashes_when_it_is_opened_fails(load, tmp_path):
    code = "#include <stdlib.h>\n__attribute__((constructor)) void start(void) { abort(); }"
    with pytest.raises(BuildError, match=r"^pkg/libx.so does not load"):
        load({"pkg/libx.so": library(tmp_path / "libx.so", code)})


def test_code_that_loads_in_its_own_way_passes(load, module, tmp_path):
    once = 'if (getenv("TAKEN")) abort(); setenv("TAKEN", "1", 1);'
    init = "import ctypes; ctypes.CDLL(__path__[0] + '/libbase.so', ctypes.RTLD_GLOBAL)"
    files = {
        "pkg/__init__.py": init,
        "pkg/libbase.so": library(tmp_path / "libbase.so", "int elsewhere(void) { return 0; }"),
        "pkg/after_init.so": module("after_init", "elsewhere();"),
        "pkg/ops.so": module("ops", "return NULL;"),
        "pkg/twin_a.so": module("twin_a", once),
        "pkg/twin_b.so": module("twin_b", once),
        "pkg/old.cpython-38-x86_64-linux-gnu.so": module("old", CRASH),
    }
    assert load(files) == []


def test_a_module_in_an_import_cycle_is_only_a_warning(load, module):
    body = 'if (!PyImport_ImportModule("pkg.outer")) return NULL;'
    # This is what Python says about a Cython module, which registers itself before it runs.
    outer = "raise ImportError(\"cannot import 'f' from partially initialized module 'pkg.inner'\")"
    (warning,) = load({"pkg/inner.so": module("inner", body), "pkg/outer.py": outer})
    assert "import cycle" in warning


def test_a_package_that_hides_the_loaders_error_is_judged_by_its_library(load, tmp_path):
    site = library(tmp_path / "libsite.so.1", "")
    files = {
        "pkg/__init__.py": "raise ImportError('could not find the library')",
        "pkg/libx.so": library(tmp_path / "libx.so", "", "-Wl,--no-as-needed", site),
    }
    with pytest.raises(BuildError, match=r"libsite\.so\.1: cannot open"):
        load(files)
    assert "this machine has no libsite.so.1" in load(files, repair={"exclude": ["libsite.*"]})[0]


def test_one_of_the_alternatives_must_load(load, module):
    files = {"pkg/_a.so": module("_a", CRASH), "pkg/_b.so": module("_b")}
    assert load(files, alternatives=["pkg/_?.so"]) == []
    with pytest.raises(BuildError, match="does not load"):
        load(files | {"pkg/_b.so": module("_b", CRASH)}, alternatives=["pkg/_?.so"])


def test_the_driver_has_stubs_and_what_this_machine_lacks_is_a_warning(load, module, tmp_path):
    stubs = tmp_path / "toolkit/lib64/stubs"
    flags = ["-Wl,--no-as-needed"]
    for name in ("libcuda.so", "libnvidia-ml.so"):
        flags.append(library(stubs / f"{name}.1", "").rename(stubs / name))
    files = {
        "pkg/linked.so": module("linked", "", *flags),
        "pkg/eager.so": module("eager", raises("no CUDA-capable device is detected")),
        "pkg/extra.so": module("extra", OPTIONAL),
    }
    eager, extra = load(files, "linux-cuda", cuda_home="toolkit")
    assert "pkg.eager loads: it seems to need a GPU" in eager
    assert "pkg.extra loads: it imports not_installed" in extra


IMPORTS_BY_PATH = """
from importlib.util import module_from_spec, spec_from_file_location
spec = spec_from_file_location("binding", __path__[0] + "/wheel_lib/binding.abi3.so")
spec.loader.exec_module(module_from_spec(spec))
"""


def test_a_module_that_its_package_imports_by_path_is_not_imported_twice(load, module):
    once = f"static int count; if (count++) {{ {raises('already registered')} }}"
    files = {"pkg/wheel_lib/binding.abi3.so": module("binding", once)}
    assert load(files | {"pkg/__init__.py": IMPORTS_BY_PATH}) == []
