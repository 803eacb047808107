import os
import subprocess
import sysconfig

import pytest

from pipeline.build.inside import cmake
from pipeline.build.inside.spec import CmakeSpec
from pipeline.cache import cached_folder
from pipeline.errors import RecipeError
from pipeline.supply.packages import pip_install
from tests.support.native import job_for

PROJECT = """
cmake_minimum_required(VERSION 3.27)
project(p CXX)
file(WRITE ${CMAKE_BINARY_DIR}/seen.txt
     "${ARCH}|${GIVEN}|${CMAKE_CUDA_ARCHITECTURES}|$ENV{CUDAARCHS}|${CMAKE_BUILD_TYPE}")
foreach(name a/twice.txt b/twice.txt _C.cpython-39-x86_64-linux-gnu.so _C${SUFFIX})
  file(WRITE ${CMAKE_BINARY_DIR}/${name} "")
endforeach()
add_library(core SHARED core.cpp)
set_target_properties(core PROPERTIES LIBRARY_OUTPUT_DIRECTORY deep VERSION 1)
add_library(broken SHARED broken.cpp)
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    tools = cached_folder("test-tool", "cmake", lambda site: pip_install(site, "cmake", "ninja"))
    monkeypatch.setenv("PATH", f"{tools}/cmake/data/bin:{tools}/bin:{os.environ['PATH']}")
    monkeypatch.setenv("CMAKE_ARGS", "-DGIVEN=yes -DCMAKE_CUDA_ARCHITECTURES:STRING=90")
    monkeypatch.setenv("CUDAARCHS", "90")
    (tmp_path / "c++ part").mkdir()
    files = {"CMakeLists.txt": PROJECT, "core.cpp": "int f() { return 1; }", "broken.cpp": "?"}
    for name, text in files.items():
        (tmp_path / "c++ part" / name).write_text(text)

    def run(**block):
        job = job_for(cmake={"source-dir": "c++ part", "target": "core"} | block)
        cmake.run(CmakeSpec(**job.settings.cmake.model_dump()), tmp_path, tmp_path / "build")

    return run


def test_a_target_is_compiled_once_and_staged_for_each_python(tmp_path, run):
    suffix = sysconfig.get_config_var("EXT_SUFFIX")
    block = {
        "defines": {"ARCH": "8.0;12.0+PTX $(x)", "SUFFIX": suffix},
        "stage": {"libcore.so": "pkg/", "seen.txt": "pkg", "_C*": "pkg"},
    }
    run(**block)
    staged = tmp_path / "pkg/libcore.so"
    built = staged.stat().st_mtime_ns
    assert not staged.is_symlink()
    assert {each.name for each in staged.parent.iterdir()} == {
        staged.name,
        "seen.txt",
        f"_C{suffix}",
    }
    assert (tmp_path / "pkg/seen.txt").read_text() == "8.0;12.0+PTX $(x)|yes|90|90|Release"
    staged.unlink()
    run(**block)
    assert staged.stat().st_mtime_ns == built


def test_the_archs_can_be_left_unset(tmp_path, run):
    run(unset="CMAKE_CUDA_ARCHITECTURES", stage={"seen.txt": "."})
    assert (tmp_path / "seen.txt").read_text() == "|yes|||Release"


def test_failures_say_what_is_wrong(run):
    with pytest.raises(SystemExit, match=r"(?s)libcroe.so matches nothing.*deep/libcore.so"):
        run(stage={"libcroe.so": "pkg"})
    with pytest.raises(SystemExit, match=r"(?s)several files.*a/twice.txt, b/twice.txt"):
        run(stage={"twice.txt": "pkg"})
    with pytest.raises(subprocess.CalledProcessError):
        run(target="broken")


@pytest.mark.parametrize("folder", ["/usr/lib", "../other"])
def test_nothing_is_staged_outside_the_source(folder):
    with pytest.raises(RecipeError, match="relative path"):
        job_for(cmake={"stage": {"libcore.so": folder}})
