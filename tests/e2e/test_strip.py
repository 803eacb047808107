"""Real builds with `repair.strip`."""

import json

import pytest

from pipeline.record import file_sha256, symbols_path
from tests.support.builds import PURE
from tests.support.command import commit_all, pipeline
from tests.support.cuobjdump import kernels_by_target
from tests.support.image import build_image, podman_variables
from tests.support.native import install, output
from tests.support.symbols import site_packages, source_line, unpack_symbols

CORE = """
    __global__ void fill(float *x) { x[threadIdx.x] = 1; }
    extern "C" void launch(float *x) { fill<<<1, 32>>>(x); }
    extern "C" int answer() { return 42; }
    """
LOADER = 'import ctypes; core = ctypes.CDLL(__path__[0] + "/libcore.so")'
RECIPE = """
    source: .
    python: ["3.11", "3.12"]
    repair: {strip: true}
    before-build:
      - nvcc -g -Xcompiler -fPIC $PIPELINE_GENCODE -c core.cu -o $PIPELINE_BUILD_DIR/core.o
      - c++ -shared $PIPELINE_BUILD_DIR/core.o -Wl,-rpath,/gone
        -lcudart_static -ldl -lpthread -lrt -o tiny/libcore.so
    flavors:
      linux-cuda: {cuda: "13.0", archs: 9.0+PTX}
    """


@pytest.fixture
def project(project):
    project.write(PURE | {"core.cu": CORE, "tiny/__init__.py": LOADER})
    project.set_recipe(RECIPE)
    return project


def installed_library(wheel, folder):
    python = install(wheel, folder)
    assert output(python, "-c", "import tiny; print(tiny.core.answer())") == "42"
    return site_packages(python) / "tiny/libcore.so"


def assert_symbols_work(wheel, library):
    assert source_line(library, "answer") != "core.cu:3"
    unpack_symbols(wheel, library.parent.parent)
    assert source_line(library, "answer") == "core.cu:3"


def test_a_stripped_wheel_keeps_its_kernels_and_its_released_symbols_work(project, tmp_path):
    commit_all(project.root)
    (stripped,) = project.build()["wheels"]
    (wheel,) = project.wheels()
    assert stripped["debug_symbols"]["sha256"] == file_sha256(symbols_path(wheel))

    site = tmp_path / "site"
    project.run("release", "--to", site, "--skip-build", "-y")
    (folder,) = (site / "releases").iterdir()
    assert json.loads(pipeline("verify", folder, "--json").stdout)["releases"][0]["ok"]
    library = installed_library(folder / wheel.name, tmp_path / "stripped")
    assert_symbols_work(folder / wheel.name, library)

    project.edit(project.recipe, "strip: true", "strip: false")
    (whole,) = project.build()["wheels"]
    assert not list(wheel.parent.glob("*.debug.zip"))
    assert whole["size"] > stripped["size"]
    for key in ("cubin", "ptx", "gpus", "findings", "glibc"):
        assert whole["gate"][key] == stripped["gate"][key]
    kernels = kernels_by_target(installed_library(wheel, tmp_path / "whole"))
    assert kernels_by_target(library) == kernels
    assert kernels == {"sm_90": {"_Z4fillPf"}, "compute_90": {"_Z4fillPf"}}


@pytest.mark.slow
def test_the_wheel_and_its_symbols_are_reproducible(project):
    commit_all(project.root)
    (first,) = project.build()["wheels"]
    (second,) = project.build("--no-cache")["wheels"]
    assert first["debug_symbols"] == second["debug_symbols"] is not None
    assert first["sha256"] == second["sha256"]


@pytest.mark.full
def test_the_symbols_leave_the_container(project, tmp_path):
    project.edit(project.recipe, "source: .", f"source: .\nimage: {build_image('3.11', '3.12')}")
    project.build("--engine", "podman", env=podman_variables())
    (wheel,) = project.wheels()
    assert_symbols_work(wheel, installed_library(wheel, tmp_path / "env"))
