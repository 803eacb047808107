"""CMake must end with the recipe's options. Each project here is configured by the real CMake."""

import os
import subprocess

import pytest

from pipeline.build.cmake_options import backend_options, block_options
from pipeline.build.inside import cmake
from pipeline.build.inside.cmake_verdict import Verdict, compare, read_doubts
from pipeline.build.inside.cmake_watch import watching_options
from pipeline.build.inside.spec import CmakeSpec
from pipeline.cache import cached_folder
from pipeline.errors import RecipeError
from pipeline.supply.packages import pip_install
from tests.support.builds import write
from tests.support.native import job_for

HEAD = """
cmake_minimum_required(VERSION 3.10)
project(p NONE)
option(USE_X "" OFF)
add_custom_target(compile ALL ${CMAKE_COMMAND} -E touch ${CMAKE_SOURCE_DIR}/compiled)
"""
READ = "if(USE_X)\nendif()\n"
OFF = READ + "set(USE_X OFF)\n"
WRONG = "the recipe sets USE_X=ON, but CMake ended with USE_X=OFF"


@pytest.fixture
def configure(tmp_path, monkeypatch):
    """Run a `cmake` block. Return the source folder and the warnings."""
    tools = cached_folder("test-tool", "cmake", lambda site: pip_install(site, "cmake", "ninja"))
    monkeypatch.setenv("PATH", f"{tools}/cmake/data/bin:{tools}/bin:{os.environ['PATH']}")
    monkeypatch.setenv("CMAKE_ARGS", "")
    root = tmp_path / "my project"

    def configure(text, files=None, defines=None, **keys):
        write(root, {"CMakeLists.txt": HEAD + text} | (files or {}))
        settings = job_for(cmake={"defines": defines or {"USE_X": "ON"}}, **keys).settings
        options = block_options(settings, str)
        with watching_options(options, str(defines), tmp_path / "our files", tmp_path):
            cmake.run(CmakeSpec(**settings.cmake.model_dump()), root, tmp_path / "build")
        assert (root / "compiled").exists()
        return read_doubts(tmp_path)

    configure.root = root
    return configure


@pytest.mark.parametrize(
    ("text", "files", "place"),
    [
        (OFF, {}, ""),
        ('set(USE_X OFF CACHE BOOL "" FORCE)', {}, ""),
        ('include(CMakeDependentOption)\ncmake_dependent_option(USE_X "" ON "NO" OFF)', {}, ""),
        ("function(probe)\nset(USE_X OFF PARENT_SCOPE)\nendfunction()\nprobe()", {}, ""),
        ("cmake_language(DEFER CALL set USE_X OFF)", {}, ""),
        (READ + "add_subdirectory(src)", {"src/CMakeLists.txt": OFF}, " in src"),
        # The top only wraps a bundled project, so the option is meant for that one.
        (
            "add_subdirectory(vendor/core)",
            {"vendor/core/CMakeLists.txt": "project(core NONE)\n" + OFF},
            " in vendor/core",
        ),
    ],
)
def test_an_option_that_is_turned_off_stops_the_build(configure, capfd, text, files, place):
    with pytest.raises(subprocess.CalledProcessError):
        configure(text, files)
    assert f"{WRONG}{place} [cmake-option]" in capfd.readouterr().err
    assert not (configure.root / "compiled").exists()


@pytest.mark.parametrize(
    ("text", "files"),
    [
        (READ + "set(USE_X TRUE)", {}),
        (READ + "add_subdirectory(tests)", {"tests/CMakeLists.txt": "set(USE_X OFF)"}),
        (OFF + "add_subdirectory(a)\nset(USE_X 1)", {"a/CMakeLists.txt": "project(a NONE)"}),
    ],
)
def test_an_option_that_is_kept_passes(configure, text, files):
    assert configure(text, files) == []


FIND = "if(USE_X)\nfind_package(X {})\nendif()\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (FIND.format(""), "CMake did not find the package X"),
        (FIND.format("QUIET") + "add_definitions(-DP_USE_X=0)", "compiles with P_USE_X=0"),
        (READ + "set_property(TARGET compile PROPERTY COMPILE_DEFINITIONS USE_X=0)", "USE_X=0"),
    ],
)
def test_a_feature_that_is_off_behind_its_option_stops_the_build(configure, capfd, text, message):
    with pytest.raises(subprocess.CalledProcessError):
        configure(text)
    assert f"{message} [cmake-option]" in capfd.readouterr().err


@pytest.mark.parametrize(
    "text", [FIND.format("QUIET"), FIND.format("") + "add_custom_target(bundled_x)"]
)
def test_a_missing_package_that_may_have_a_stand_in_is_a_warning(configure, text):
    assert configure(text) == ["the recipe sets USE_X=ON, but CMake did not find the package X"]


def test_an_option_that_asks_for_a_bundled_copy_does_not_need_the_package(configure):
    text = "find_package(X)\nif(BUILD_X)\nendif()\nadd_definitions(-DBUILD_X=1 -DREBUILD_X=0)"
    assert configure(text, defines={"BUILD_X": "ON"}) == []


def test_a_bundled_project_that_does_without_the_option_is_a_warning(configure):
    files = {"dmlc/CMakeLists.txt": "project(dmlc NONE)\n" + OFF}
    assert configure(READ + "add_subdirectory(dmlc)", files) == [f"{WRONG} in dmlc"]


def test_a_misspelt_option_is_a_warning(configure):
    (doubt,) = configure(READ, defines={"USE_XX": "ON"})
    assert doubt == "the recipe sets USE_XX=ON, but the project never reads it"


def test_a_waiver_covers_only_its_options(configure, capfd):
    waiver = {"rule": "cmake-option", "options": "USE_*", "reason": "it is read earlier"}
    assert configure(OFF, allow=[waiver]) == []
    with pytest.raises(subprocess.CalledProcessError):
        configure(OFF + "set(OTHER ON)", defines={"USE_X": "ON", "OTHER": "OFF"}, allow=[waiver])
    assert "options: [OTHER]" in capfd.readouterr().err
    with pytest.raises(RecipeError, match="not about options"):
        job_for(allow=[waiver | {"rule": "tag"}])


def test_values_stay_text_and_the_recipes_own_include_still_runs(configure):
    defines = {
        "TEXT": 'a;b,"c" ${d} ]] \\d é',
        "CMAKE_PROJECT_INCLUDE_BEFORE": str(configure.root / "own.cmake"),
    }
    files = {"own.cmake": "file(TOUCH ${CMAKE_SOURCE_DIR}/included)"}
    assert configure("if(TEXT)\nendif()", files, defines) == []
    assert (configure.root / "included").exists()


def test_a_backend_cannot_hide_the_refusal(configure, tmp_path):
    write(configure.root, {"CMakeLists.txt": HEAD + OFF})
    watching = watching_options({"USE_X": "ON"}, "", tmp_path / "files", tmp_path)
    with pytest.raises(SystemExit, match=WRONG), watching:
        subprocess.run("cmake -B build $CMAKE_ARGS -DUSE_X=ON", shell=True, cwd=configure.root)
    assert os.environ["CMAKE_ARGS"] == ""


def test_a_project_that_never_got_the_option_is_not_judged(configure, tmp_path):
    write(configure.root, {"CMakeLists.txt": HEAD})
    with watching_options({"OTHER": "ON"}, "", tmp_path / "files", tmp_path):
        subprocess.run("cmake -B build $CMAKE_ARGS", shell=True, cwd=configure.root, check=True)
    assert (configure.root / "build/CMakeFiles/pipeline-options.txt").exists()
    assert read_doubts(tmp_path) == []


@pytest.mark.parametrize(
    ("asked", "final", "verdict"),
    [
        ("on", "/usr/local/cuda", Verdict.KEPT),
        ("1", "YES", Verdict.KEPT),
        ("ON", "", Verdict.WRONG),
        ("TRUE", "NCCL-NOTFOUND", Verdict.WRONG),
        ("OFF", "", Verdict.KEPT),
        ("OFF", "ON", Verdict.WRONG),
        ("0", "8", Verdict.DOUBTFUL),
        ("/opt/nccl", "OFF", Verdict.WRONG),
        ("/opt//nccl/", "/opt/nccl", Verdict.KEPT),
        ("deps/nccl", "/work/deps/nccl", Verdict.KEPT),
        ("9.0 8.0", "8.0;9.0", Verdict.KEPT),
        ("8.0;9.0", "80;90", Verdict.DOUBTFUL),
        ("open", "Open", Verdict.KEPT),
        ("open", "OpenBLAS", Verdict.DOUBTFUL),
        ("MKL", "Eigen", Verdict.WRONG),
        ("Auto", "OFF", Verdict.KEPT),
    ],
)
def test_which_changes_are_wrong(asked, final, verdict):
    assert compare(asked, final) is verdict


def test_the_options_come_from_each_place_where_a_recipe_can_set_one():
    settings = job_for(
        env={
            "CMAKE_ARGS": "-G Ninja -DA:BOOL=OFF -D A=ON '-DB=x y' -DCMAKE_CXX_FLAGS=-g -DTWO=1",
            "SKBUILD_CMAKE_DEFINE": "C=1;TWO=2",
        },
        config_settings={"cmake.define.D": "ON", "cmake.args": "-DE=ON;-Wno-dev"},
        cmake={"defines": {"A:BOOL": "OFF", "EMPTY": ""}, "unset": "TWO"},
    ).settings
    assert block_options(settings, str) == {"A": "OFF", "B": "x y"}
    assert backend_options(settings, str) == {"A": "ON", "B": "x y", "C": "1", "D": "ON", "E": "ON"}
