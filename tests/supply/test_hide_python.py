import os
import subprocess
import sys
from pathlib import Path

from pipeline.cache import cached_folder
from pipeline.supply.libraries import supply_libraries
from pipeline.supply.packages import pip_install
from tests.support.builds import write
from tests.support.native import QUIET, job_for

CMAKE_LISTS = """
    cmake_minimum_required(VERSION 3.24)
    project(probe NONE)
    find_package(Python COMPONENTS Interpreter)
    find_program(PROGRAM NAMES python3 python)
    file(GLOB VERSIONS RELATIVE ${PREFIX}/lib ${PREFIX}/lib/python3.*)
    find_path(HEADERS Python.h PATH_SUFFIXES ${VERSIONS})
    find_library(LIBRARY NAMES ${VERSIONS} python3)
    find_program(TOOL pygmentize REQUIRED)
    """


def test_a_build_finds_a_native_dep_but_not_its_python(tmp_path):
    job = job_for(native_deps="pygments")
    (prefix,) = supply_libraries(job, QUIET).paths["CMAKE_PREFIX_PATH"]
    assert list(prefix.glob("conda-meta/python-3*"))
    write(tmp_path, {"CMakeLists.txt": CMAKE_LISTS})
    # The installed scripts name this interpreter, so it is a part of the key.
    tools = cached_folder(
        "cmake-and-ninja", sys.executable, lambda to: pip_install(to, "cmake", "ninja")
    )
    path = f"{Path(sys.executable).parent}:{tools}/bin:{os.environ['PATH']}"
    env = {"PATH": path, "CMAKE_PREFIX_PATH": str(prefix), "PYTHONPATH": str(tools)}
    command = ["cmake", "-GNinja", "-B", "build", f"-DPREFIX={prefix}"]
    subprocess.run(command, cwd=tmp_path, env=env, check=True)

    cache = (tmp_path / "build/CMakeCache.txt").read_text().splitlines()
    found = [line for line in cache if f"{prefix}/" in line]
    assert found == [f"TOOL:FILEPATH={prefix}/bin/pygmentize"]
    assert not list(prefix.glob("lib/pkgconfig/python*"))
    assert b"Pygments" in subprocess.check_output([prefix / "bin/pygmentize", "-V"], env={})
