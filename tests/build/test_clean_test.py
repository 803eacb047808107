"""With `clean-test`, a test cannot pass by using what only this machine has."""

import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from pipeline.build.check_wheel import WheelChecker
from pipeline.build.engines.host import Host
from pipeline.build.log import Log
from pipeline.errors import BuildError
from pipeline.plan.axes import PythonVersion
from tests.support.builds import write
from tests.support.native import QUIET, job_for, library, make_wheel

OPENER = """#include <dlfcn.h>
int opens(const char* name) { return dlopen(name, RTLD_NOW) != 0; }
"""
PACKAGE = "import ctypes\ncore = ctypes.CDLL(__path__[0] + '/libcore.so')\n"
# g++ brings this library, and manylinux does not promise it.
OPEN_SYSTEM_LIBRARY = """python -c 'import pkg; assert pkg.core.opens(b"libgomp.so.1")'"""


@pytest.fixture
def run_test(tmp_path):
    files = {"pkg/__init__.py": PACKAGE, "pkg/libcore.so": library(tmp_path / "libcore.so", OPENER)}
    wheel = make_wheel(tmp_path, files)

    def run_test(*commands, wheel=wheel, gpu=False, **keys):
        if gpu:
            keys |= {"flavor": "linux-cuda", "gpu_test": commands}
        job = job_for(test=commands, **{"clean_test": True} | keys)
        python = PythonVersion(sys.version_info.minor)
        engine = Host.open(job, {python: Path(sys.executable)})
        log = Log(tmp_path / "log", QUIET)
        checker = WheelChecker(job, tmp_path, None, engine, log)
        devices = SimpleNamespace(gpus=["H100"], driver="580")
        runs = checker.gpu_test(wheel, python, devices) if gpu else checker.test(wheel, python)
        return [run.kind for run in runs]

    return run_test


def test_a_library_of_the_machine_fails_unless_the_recipe_leaves_it_to_users(run_test):
    assert run_test(OPEN_SYSTEM_LIBRARY, clean_test=False) == ["test"]
    with pytest.raises(BuildError, match=r"libcore.so loads /\S+/libgomp.so.1"):
        run_test(OPEN_SYSTEM_LIBRARY)
    assert run_test(OPEN_SYSTEM_LIBRARY, repair={"exclude": "libgomp"}) == ["test"]


def test_a_library_that_python_opens_in_the_build_tree_fails(run_test, tmp_path):
    left_behind = library(tmp_path / "build tree/libplugin.so", "int f;")
    with pytest.raises(BuildError, match=f"Python code opens {left_behind}"):
        run_test(f"""python -c 'import ctypes; ctypes.CDLL("{left_behind}")'""")


def test_the_libraries_of_python_and_of_other_programs_do_not_count(run_test):
    not_found = """python -c 'import pkg; assert not pkg.core.opens(b"libnowhere.so")'"""
    assert run_test("python -c 'import ssl, sqlite3'", "git --version", not_found) == ["test"]


def test_the_machines_variables_are_gone(run_test, monkeypatch):
    monkeypatch.setenv("CUDA_HOME", "/usr/local/cuda")
    monkeypatch.setenv("LD_PRELOAD", "libm.so.6")
    monkeypatch.setenv("DATA", "here")
    command = 'test "$CUDA_HOME$LD_PRELOAD$DATA$(ls -A "$HOME")" = here'
    assert run_test(command, pass_env="DATA") == ["test"]


def test_a_gpu_test_keeps_only_the_drivers_folder(run_test, tmp_path, monkeypatch):
    write(tmp_path, {"toolkit/libcublas.so.13": "", "driver/libcuda.so.1": ""})
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{tmp_path}/toolkit::{tmp_path}/driver")
    assert run_test(f'test "$LD_LIBRARY_PATH" = {tmp_path}/driver', gpu=True) == ["gpu-test"]


def test_a_wheel_with_nothing_to_load_or_test_passes(run_test, tmp_path):
    assert run_test(wheel=make_wheel(tmp_path, {"pkg/__init__.py": ""}, platform="any")) == []
