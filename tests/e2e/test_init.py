"""`init`, then `build`, as a new user would type them."""

import json
import shutil

import pytest
import yaml

from pipeline.cli.output import Stderr
from pipeline.source.fetch import fetch_sdist
from tests.support.builds import new_project
from tests.support.command import ROOT, commit_all, git, pipeline
from tests.support.workflows import TOOL, lint

MODULE = """
    #include <Python.h>
    static PyModuleDef module = {PyModuleDef_HEAD_INIT, "twice"};
    PyMODINIT_FUNC PyInit_twice(void) { return PyModuleDef_Init(&module); }
    """
KERNEL = MODULE + "__global__ void twice(float *x) { x[threadIdx.x] *= 2; }\n"
PYPROJECT = """
    [build-system]
    requires = ["%s"]
    build-backend = "%s"
    [project]
    name = "twice"
    version = "1.0"
    requires-python = "==3.12.*"
    """
SETUPTOOLS = {
    "twice.c": MODULE,
    "setup.py": """
        from setuptools import Extension, setup
        modules = [Extension("twice", ["twice.c"])]
        setup(name="twice", python_requires="==3.12.*", ext_modules=modules)
        """,
}
SCIKIT = {
    "twice.cu": KERNEL,
    "pyproject.toml": PYPROJECT % ("scikit-build-core", "scikit_build_core.build"),
    "CMakeLists.txt": """
        cmake_minimum_required(VERSION 3.24)
        project(twice LANGUAGES CXX CUDA)
        find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
        python_add_library(twice MODULE twice.cu WITH_SOABI)
        install(TARGETS twice DESTINATION .)
        """,
}
MESON = {
    "twice.cu": KERNEL,
    "pyproject.toml": PYPROJECT % ("meson-python", "mesonpy"),
    "meson.build": """
        project('twice', 'cpp', 'cuda')
        import('python').find_installation(pure: false).extension_module(
          'twice', 'twice.cu', install: true)
        """,
}
# In these two, CUDA is off until an option turns it on.
SCIKIT_OPTION = SCIKIT | {
    "CMakeLists.txt": """
        cmake_minimum_required(VERSION 3.24)
        project(twice LANGUAGES CXX)
        option(TWICE_GPU "" OFF)
        if(TWICE_GPU)
          enable_language(CUDA)
          find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
          python_add_library(twice MODULE twice.cu WITH_SOABI)
          set_target_properties(twice PROPERTIES CUDA_ARCHITECTURES 75)
          install(TARGETS twice DESTINATION .)
        endif()
        """,
}
MESON_OPTION = MESON | {
    "meson.options": "option('gpu', type: 'feature', value: 'disabled')",
    "meson.build": """
        project('twice', 'cpp', meson_version: '>=1.1')
        if get_option('gpu').allowed()
          add_languages('cuda')
          import('python').find_installation(pure: false).extension_module(
            'twice', 'twice.cu', install: true)
        endif
        """,
}
TORCH = {
    "twice.cu": KERNEL,
    "setup.py": """
        from setuptools import setup
        from torch.utils.cpp_extension import BuildExtension, CUDAExtension
        setup(
            name="twice",
            python_requires="==3.12.*",
            install_requires=["torch<2.12"],
            ext_modules=[CUDAExtension("twice", ["twice.cu"])],
            cmdclass={"build_ext": BuildExtension},
        )
        """,
}


@pytest.fixture
def project(tmp_path):
    project = new_project(tmp_path / "project")
    yield project
    project.forget()


def init_and_build(project):
    commit_all(project.root)
    said = pipeline("init", "--name", project.name, cwd=project.root).stdout
    next_command = said.splitlines()[-1].removeprefix("next: pipeline ").split()
    [job] = json.loads(pipeline(*next_command, "--json", cwd=project.root).stdout)["jobs"]
    pipeline("gen-matrix", "--check", cwd=project.root)
    return job["wheels"]


def test_a_c_extension_builds_with_no_edit(project):
    project.write(SETUPTOOLS)
    [wheel] = init_and_build(project)
    assert (wheel["flavor"], [test["kind"] for test in wheel["tests"]]) == ("linux-cpu", ["test"])


@pytest.mark.slow
@pytest.mark.parametrize(
    "files",
    [SCIKIT, MESON, TORCH, SCIKIT_OPTION, MESON_OPTION],
    ids=["scikit", "meson", "torch", "scikit-option", "meson-option"],
)
def test_a_cuda_extension_builds_with_no_edit(project, files):
    project.write(files)
    [wheel] = init_and_build(project)
    assert wheel["gate"]["cubin"] == ["80", "86", "89", "90", "100", "120"]
    assert wheel["tests"]


@pytest.mark.slow
def test_cuvec_builds_with_no_edit(project):
    sdist, _ = fetch_sdist("cuvec==6.0.1", Stderr())
    shutil.copytree(sdist, project.root, dirs_exist_ok=True)
    wheels = init_and_build(project)
    assert [wheel["pythons"] for wheel in wheels] == [[f"3.{minor}"] for minor in range(10, 15)]
    assert all(wheel["gate"]["gpus"]["12.0"] == "native" and wheel["tests"] for wheel in wheels)
    assert lint(project.root) == {}


def test_it_says_what_it_switched_on(project):
    cmake = "project(a)\noption(USE_CUDA x OFF)\nif(USE_CUDA)\nenable_language(CUDA)\nendif()"
    project.write(SCIKIT | {"CMakeLists.txt": cmake})
    assert "USE_CUDA=ON, which turns CUDA on" in pipeline("init", cwd=project.root).stdout
    done = pipeline("init", "--name", "other", "--json", cwd=project.root)
    [note] = json.loads(done.stdout)["notes"]
    assert "USE_CUDA=ON" in note


def test_the_workflow_installs_the_commit_that_this_copy_is(project):
    project.write(SCIKIT)
    done = pipeline("init", project.root, "--json")
    answer = json.loads(done.stdout)
    assert answer["backend"] == "scikit-build-core"
    workflow = yaml.safe_load((project.root / ".github/workflows/twice.yml").read_text())
    assert workflow["env"]["PIPELINE_TOOL"] == answer["tool"]
    if (ROOT / ".git").exists():
        assert git(ROOT, "cat-file", "-t", answer["tool"].rpartition("@")[2]) == "commit"
    assert ("a runner cannot reach" in done.stderr) == ("file://" in answer["tool"])


@pytest.mark.parametrize("taken", ["matrix/twice.yml", ".github/workflows/twice.yml"])
def test_it_overwrites_nothing(project, taken):
    project.write(SCIKIT | {taken: "mine"})
    before = sorted(project.root.rglob("*"))
    assert "--name" in pipeline("init", cwd=project.root, code=1).stderr
    assert (sorted(project.root.rglob("*")), (project.root / taken).read_text()) == (before, "mine")
    assert pipeline("init", "--name", "other", "--tool", TOOL, cwd=project.root).stderr == ""
