"""Compare our repair with the `auditwheel repair` command, on the same wheels.

Our repair uses auditwheel's policies but not its code for the repair itself. The two must give the
same tags and the same vendored libraries, and both wheels must work. The last tests cover the cases
where docs/reference/repair.md says that we differ.
"""

import io
import os
import shutil
import subprocess
import sys
import zipfile

import pytest
from elftools.elf.elffile import ELFFile
from packaging.utils import parse_wheel_filename

from pipeline.plan.axes import PythonVersion
from pipeline.supply.packages import run_uv
from pipeline.supply.pythons import find_python
from tests.support.builds import write
from tests.support.native import (
    install,
    job_for,
    library,
    make_wheel,
    member,
    output,
    patchelf_folder,
    repaired,
    requires,
)

LOAD_WITH_CTYPES = """import ctypes, os
answer = ctypes.CDLL(os.path.join(os.path.dirname(__file__), "libcore.so")).answer
"""
CALL_HELPER = "int helper(); int answer() { return helper() + 1; }"


@pytest.fixture
def build(tmp_path):
    """The folder for the libraries that are outside the wheel. It is removed before any import."""
    (tmp_path / "build").mkdir()
    return tmp_path / "build"


def ctypes_wheel(build, core):
    return make_wheel(build.parent, {"pkg/__init__.py": LOAD_WITH_CTYPES, "pkg/libcore.so": core})


def wheel_that_links(build, name):
    helper = library(build / name, "int helper() { return 41; }")
    core = library(build / "libcore.so", CALL_HELPER, helper, f"-Wl,-rpath,{build}")
    return ctypes_wheel(build, core)


def repair_both_ways(wheel, job=None, flags=(), image_tag=None):
    """Return our wheel and auditwheel's. A manylinux image gives its tag in AUDITWHEEL_PLAT."""
    env = {"AUDITWHEEL_PLAT": image_tag} if image_tag else {}
    ours, _ = repaired(wheel, job, env=env)
    out = wheel.parent / "auditwheel"
    path = {"PATH": f"{patchelf_folder()}{os.pathsep}{os.environ['PATH']}"}
    command = [sys.executable, "-m", "auditwheel", "repair", *flags, "--wheel-dir", out, wheel]
    subprocess.run(command, env=os.environ | path | env, check=True)
    (theirs,) = out.iterdir()
    return ours, theirs


def tags(wheel):
    return sorted(str(tag) for tag in parse_wheel_filename(wheel.name)[3])


def members(wheel, folder):
    with zipfile.ZipFile(wheel) as archive:
        return sorted(name for name in archive.namelist() if folder in name and name[-1] != "/")


def vendored(wheel):
    """List the vendored libraries, without their folder, hash and version."""
    return [name.removeprefix("pkg.libs/").split("-")[0] for name in members(wheel, ".libs/")]


def assert_agree(build, ours, theirs, libraries):
    assert tags(ours) == tags(theirs)
    assert all("manylinux" in tag for tag in tags(ours))
    assert members(ours, ".libs/") == members(theirs, ".libs/")
    assert vendored(ours) == libraries
    shutil.rmtree(build)
    for name, wheel in (("ours", ours), ("theirs", theirs)):
        python = install(wheel, build.parent / f"env-{name}")
        assert output(python, "-c", "import pkg; print(pkg.answer())") == "42", name


@pytest.mark.parametrize("image_tag", [None, "manylinux_2_28_x86_64"], ids=["host", "image"])
def test_nothing_to_vendor(build, image_tag):
    code = 'char *secure_getenv(const char *); int answer() { return 41 + !secure_getenv("X"); }'
    wheel = ctypes_wheel(build, library(build / "libcore.so", code))
    assert_agree(build, *repair_both_ways(wheel, image_tag=image_tag), [])


def test_a_chain_of_two_outside_libraries(build):
    # statx is from glibc 2.28, so the last library of the chain decides the tag.
    code = "int statx(); void *keep = statx; int leaf() { return 40; }"
    leaf = library(build / "deep/libleaf.so.2", code)
    code = "int leaf(); int helper() { return leaf() + 1; }"
    middle = library(build / "libmiddle.so.1", code, leaf, "-Wl,-rpath,$ORIGIN/deep")
    core = library(build / "libcore.so", CALL_HELPER, middle, f"-Wl,-rpath,{build}")
    ours, theirs = repair_both_ways(ctypes_wheel(build, core))
    assert tags(ours) == ["py3-none-manylinux_2_28_x86_64"]
    assert_agree(build, ours, theirs, ["libleaf", "libmiddle"])


def test_cxx_with_libstdcxx_and_openmp(build):
    code = """
        #include <sstream>
        extern "C" int answer() {
            int total = 0;
            #pragma omp parallel for reduction(+ : total) num_threads(2)
            for (int i = 0; i < 21; i++) total += 2;
            std::ostringstream text;
            text << total;
            return std::stoi(text.str());
        }
        """
    core = library(build / "libcore.so", code, "-fopenmp", compiler=("g++", "-x", "c++"))
    ours, theirs = repair_both_ways(ctypes_wheel(build, core))
    assert_agree(build, ours, theirs, ["libgomp"])


def test_an_excluded_library(build):
    code = "int omp_get_max_threads(); int helper() { return 40 + (omp_get_max_threads() > 0); }"
    helper = library(build / "libhelper.so", code, "-lgomp")
    core = library(build / "libcore.so", CALL_HELPER, helper, f"-Wl,-rpath,{build}")
    job = job_for(repair={"exclude": "libgomp.so.*"})
    wheels = repair_both_ways(ctypes_wheel(build, core), job, ["--exclude", "libgomp.so.*"])
    assert_agree(build, *wheels, ["libhelper"])


def test_a_cpython_extension_from_setuptools(build):
    helper = library(build / "libhelper.so", "int helper() { return 41; }")
    setup = f"""
        from setuptools import Extension, setup
        link = [{str(helper)!r}, "-Wl,-rpath," + {str(build)!r}]
        core = Extension("pkg._core", ["core.c"], extra_link_args=link)
        setup(name="pkg", version="1.0", packages=["pkg"], ext_modules=[core])
        """
    source = """
        #include <Python.h>
        int helper(void);
        static PyObject *answer(PyObject *self, PyObject *unused) {
            return PyLong_FromLong(helper() + 1);
        }
        static PyMethodDef methods[] = {{"answer", answer, METH_NOARGS}, {NULL}};
        static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_core", NULL, 0, methods};
        PyMODINIT_FUNC PyInit__core(void) { return PyModuleDef_Init(&module); }
        """
    files = {"setup.py": setup, "core.c": source, "pkg/__init__.py": "from ._core import answer"}
    project = write(build / "project", files)
    python = PythonVersion(sys.version_info.minor)
    run_uv("build", "--wheel", "--python", find_python(python), "--out-dir", build.parent, project)
    (wheel,) = build.parent.glob("*.whl")
    ours, theirs = repair_both_ways(wheel)
    assert all(tag.startswith(f"{python.abi}-{python.abi}-") for tag in tags(ours))
    assert_agree(build, ours, theirs, ["libhelper"])


@pytest.mark.parametrize(
    ("name", "requirements"),
    [("libcublas.so.13", ["nvidia-cublas>=13,<14"]), ("libcuda.so.1", [])],
    ids=["runtime", "driver"],
)
def test_on_purpose_only_auditwheel_vendors_nvidias_libraries(build, name, requirements):
    ours, theirs = repair_both_ways(wheel_that_links(build, name), job_for("linux-cuda"))
    assert tags(ours) == tags(theirs)
    assert (vendored(ours), requires(ours)) == ([], requirements)
    assert (vendored(theirs), requires(theirs)) == ([name.split(".")[0]], [])


def test_on_purpose_only_we_clear_a_needless_executable_stack(build):
    def has_executable_stack(wheel):
        (stack,) = ELFFile(io.BytesIO(member(wheel, "libcore.so"))).iter_segments("PT_GNU_STACK")
        return bool(stack["p_flags"] & 1)

    core = library(build / "libcore.so", "int answer() { return 42; }", "-Wl,-z,execstack")
    ours, theirs = repair_both_ways(ctypes_wheel(build, core))
    assert not has_executable_stack(ours)
    assert has_executable_stack(theirs)


def test_on_purpose_only_auditwheel_adds_an_sbom(build):
    code = "int omp_get_max_threads(); int answer() { return omp_get_max_threads(); }"
    core = library(build / "libcore.so", code, "-lgomp")
    ours, theirs = repair_both_ways(ctypes_wheel(build, core))
    assert not members(ours, "/sboms/")
    # auditwheel lists only the libraries that a package manager knows.
    has_package_manager = any(shutil.which(name) for name in ("dpkg", "rpm", "apk"))
    assert bool(members(theirs, "/sboms/")) == has_package_manager
