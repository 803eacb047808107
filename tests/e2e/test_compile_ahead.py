"""Idle cores compile for the later Pythons, and the wheels stay the same."""

import ctypes
import zipfile

import pytest

from tests.support.image import build_image, podman_variables

SETUP = """
    from setuptools import Extension, setup
    setup(name="tiny", version="0.5", packages=["tiny"],
          ext_modules=[Extension("tiny.lib", ["binding.cpp"], extra_compile_args=[FLAGS])])
    """
BINDING = """
    #include <Python.h>
    extern "C" int minor() { return PY_MINOR_VERSION + EXTRA; }
    """
KERNEL = """
    #include <Python.h>
    __global__ void scale(float* x) { *x *= PY_MINOR_VERSION; }
    extern "C" int minor() { return PY_MINOR_VERSION + sizeof(PyObject) * 0; }
    """
NVCC_SETUP = """
    import os, subprocess, sysconfig
    from setuptools import Extension, setup
    from setuptools.command.build_ext import build_ext

    class Build(build_ext):
        def run(self):
            archs = os.environ["PIPELINE_GENCODE"].split()
            flags = [*archs, "-Xcompiler=-fPIC", "-MD", "-MF", "a.d"]
            include = "-I" + sysconfig.get_path("include")
            subprocess.run(["nvcc", *flags, include, "-c", "a.cu", "-o", "a.o"], check=True)
            assert sysconfig.get_path("include") in open("a.d").read()
            super().run()

    libraries = ["cudart_static", "rt", "dl", "pthread"]
    lib = Extension("tiny.lib", [], extra_objects=["a.o"], libraries=libraries, language="c++")
    setup(name="tiny", version="0.5", packages=["tiny"], ext_modules=[lib],
          cmdclass={"build_ext": Build})
    """
RECIPE = """
    source: .
    python: ['3.11', '3.12']
    allow: [{rule: import, reason: it is a library with a module's name}]
    """
TWO_JOBS = {"MAX_JOBS": "2"}


def write_binding(project, flags="'-DEXTRA=0'"):
    setup = SETUP.replace("FLAGS", flags)
    project.write({"setup.py": setup, "binding.cpp": BINDING, "tiny/__init__.py": ""})
    project.set_recipe(RECIPE + "flavors: linux-cpu")


def build(project, *flags, env=TWO_JOBS):
    """Return the compile report, and the hashes of the wheels."""
    job = project.build("--date", "20260614", *flags, env=env)
    return job["compile"], [wheel["sha256"] for wheel in job["wheels"]]


def answers(project):
    """Return what `minor` gives in each wheel's library."""
    found = []
    for wheel in project.wheels():
        with zipfile.ZipFile(wheel) as archive:
            (name,) = [name for name in archive.namelist() if name.endswith(".so")]
            found.append(ctypes.CDLL(archive.extract(name, wheel.with_suffix(""))).minor())
    return found


def test_the_second_python_finds_its_binding_in_the_cache(project):
    write_binding(project)
    report, wheels = build(project)
    assert (report["compiled_ahead"], report["misses"], report["hits"]) == (1, 2, 1)
    assert answers(project) == [11, 12]
    report, uncached_wheels = build(project, "--no-cache")
    assert (report["compiled_ahead"], uncached_wheels) == (0, wheels)


def test_a_wrong_guess_is_not_used(project):
    write_binding(project, "f'-DEXTRA={100 * __import__(\"sys\").version_info.minor}'")
    report, _ = build(project)
    assert (report["compiled_ahead"], report["misses"], report["hits"]) == (1, 3, 0)
    assert answers(project) == [1111, 1212]


@pytest.mark.slow
def test_a_cuda_file_that_uses_python_is_compiled_ahead(project):
    project.write({"setup.py": NVCC_SETUP, "a.cu": KERNEL, "tiny/__init__.py": ""})
    project.set_recipe(RECIPE + "flavors: {linux-cuda: {cuda: 13.0, archs: 90}}")
    report, wheels = build(project)
    assert (report["compiled_ahead"], report["kernels_compiled"], report["hits"]) == (1, 2, 1)
    assert answers(project) == [11, 12]
    assert build(project, "--no-cache")[1] == wheels


@pytest.mark.full
@pytest.mark.slow
def test_a_container_compiles_ahead_too(project):
    project.write({"setup.py": NVCC_SETUP, "a.cu": KERNEL, "tiny/__init__.py": ""})
    flavor = f"{{cuda: 13.0, archs: 90, image: '{build_image('3.11', '3.12')}'}}"
    project.set_recipe(RECIPE + f"flavors: {{linux-cuda: {flavor}}}")
    report, _ = build(project, "--engine", "podman", env=TWO_JOBS | podman_variables())
    assert (report["compiled_ahead"], report["kernels_compiled"], report["hits"]) == (1, 2, 1)
    assert answers(project) == [11, 12]
