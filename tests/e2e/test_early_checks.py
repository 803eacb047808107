"""A build whose wheel the gate would refuse says so at once, and `force-archs` mends the archs."""

import json

import pytest

from tests.support.builds import PURE
from tests.support.command import commit_all
from tests.support.kernels import cuda_library

KERNEL = """
    __global__ void NAME(float* x) { *x = 1; }
    extern "C" void run_NAME() { NAME<<<1, 1>>>(0); }
    """
CUDA_JOB = "source: .\nflavors: {linux-cuda: {archs: 8.0;9.0}}\n"
SCIKIT = """
    [build-system]
    requires = ["scikit-build-core"]
    build-backend = "scikit_build_core.build"
    [project]
    name = "tiny"
    version = "1"
    [tool.scikit-build]
    wheel.py-api = "py3"
    """
SETUPTOOLS = """
    import os
    from setuptools import Extension, setup
    setup(name="tiny", version="1", ext_modules=[Extension("tiny", ["tiny.c"])])
    """
MODULE = """
    #include <Python.h>
    static PyModuleDef module = {PyModuleDef_HEAD_INIT, "tiny"};
    PyMODINIT_FUNC PyInit_tiny(void) { return PyModuleDef_Init(&module); }
    """
STOPPED = "stopped the build"


def kernels(*paths):
    return {path: KERNEL.replace("NAME", path.split("/")[-1][:-3]) for path in paths}


def with_hooks(project, *hooks, keys=""):
    project.set_recipe(CUDA_JOB + f"before-build: {json.dumps(hooks)}\n{keys}")


def compile_to_library(source, flags):
    return f"nvcc -shared -Xcompiler=-fPIC {flags} {source} -o tiny/libk.so"


def wheel_in_provenance(project):
    (path,) = project.root.glob("site/releases/*/provenance.intoto.json")
    build = json.loads(path.read_text())["predicate"]["buildDefinition"]
    (wheel,) = build["internalParameters"]["wheels"].values()
    return wheel


def test_a_file_without_a_promised_arch_stops_a_long_build(project, tmp_path):
    finished = tmp_path / "finished"
    project.write(PURE | kernels("attention.cu") | {"empty.cu": "int no_kernels;"})
    with_hooks(
        project,
        "nvcc -arch=sm_75 -c empty.cu",
        "nvcc -arch=sm_90 -c attention.cu",
        "timeout 900 sh -c 'sleep 60; touch $0' " + str(finished),
    )
    said = project.run("build", code=1).stderr
    error = said.partition(STOPPED)[2]
    assert "attention.cu cannot run on A100 (8.0)" in error
    assert "force-archs: true" in error
    assert "empty.cu" not in said
    assert not finished.exists()


def test_what_may_still_pass_the_gate_does_not_stop_the_build(project):
    project.write(PURE | kernels("k.cu", "hopper.cu", "waived.cu", "tests/check.cu", "nearly.cu"))
    with_hooks(
        project,
        "nvcc -gencode arch=compute_90a,code=sm_90a -c hopper.cu",
        "nvcc -arch=sm_90 -c waived.cu",
        "nvcc -arch=sm_75 -c tests/check.cu",
        "mkdir CMakeTmp && cp k.cu CMakeTmp/probe.cu && nvcc -arch=sm_75 -c CMakeTmp/probe.cu",
        'cd "$(mktemp -d)" && cp "$OLDPWD/k.cu" try.cu'
        ' && nvcc -arch=sm_75 -Xcompiler=-march=native -c try.cu && rm -r "$PWD"',
        compile_to_library("k.cu", "$PIPELINE_GENCODE"),
        "sleep 16",
        keys='allow: [{rule: arch-missing, kernels: waived, path: "*.so", reason: Hopper only}]',
    )
    said = project.run("build").stderr
    assert [line.split()[1] for line in said.splitlines() if "warning:" in line] == [
        "tests/check.cu"
    ]


@pytest.mark.parametrize("archs", ["native", "50;75"])
def test_force_archs_replaces_the_archs_of_a_cmake_project(project, archs):
    cmake = f"""
        cmake_minimum_required(VERSION 3.24)
        set(CMAKE_CUDA_ARCHITECTURES "{archs}" CACHE STRING "" FORCE)
        project(tiny CUDA)
        add_library(general SHARED general.cu)
        set_target_properties(general PROPERTIES CUDA_SEPARABLE_COMPILATION ON)
        add_library(both SHARED general.cu hopper.cu)
        set_target_properties(both PROPERTIES CUDA_ARCHITECTURES OFF)
        set_source_files_properties(hopper.cu
            PROPERTIES COMPILE_OPTIONS -gencode=arch=compute_90a,code=sm_90a)
        install(TARGETS general both DESTINATION tiny)
        """
    files = {"pyproject.toml": SCIKIT, "CMakeLists.txt": cmake, "tiny/__init__.py": ""}
    project.write(files | kernels("general.cu", "hopper.cu"))
    project.set_recipe(CUDA_JOB + "force-archs: true\n")
    (wheel,) = project.build()["wheels"]
    cubins = {each["path"]: each["cubin"] for each in wheel["gate"]["binaries"]}
    assert cubins == {"tiny/libgeneral.so": ["80", "90"], "tiny/libboth.so": ["80", "90", "90a"]}


def test_cmake_with_its_cuda_option_off_stops_after_configure(project):
    cmake = """
        cmake_minimum_required(VERSION 3.24)
        project(tiny C)
        option(TINY_USE_CUDA "" OFF)
        find_package(CUDAToolkit)
        add_library(k SHARED k.c)
        add_custom_command(TARGET k POST_BUILD COMMAND sleep 120)
        """
    project.write({"pyproject.toml": SCIKIT, "CMakeLists.txt": cmake, "k.c": "int k;"})
    project.set_recipe(CUDA_JOB)
    error = project.run("build", code=1).stderr.partition(STOPPED)[2]
    assert "these options are off: TINY_USE_CUDA [no-device-code]" in error


def test_cmake_that_leaves_its_kernels_to_another_build_is_not_stopped(project):
    cmake = """
        cmake_minimum_required(VERSION 3.24)
        project(tiny C)
        add_library(host SHARED host.c)
        add_custom_target(kernels ALL COMMAND make DEPENDS host
            WORKING_DIRECTORY ${CMAKE_SOURCE_DIR})
        """
    makefile = "all:\n\tsleep 16\n\t" + compile_to_library("k.cu", "$(PIPELINE_GENCODE)")
    files = {"pyproject.toml": SCIKIT, "CMakeLists.txt": cmake, "host.c": "int host;"}
    project.write(files | kernels("k.cu") | {"Makefile": makefile, "tiny/__init__.py": ""})
    project.set_recipe(CUDA_JOB)
    assert "ignore this if the kernels come from another step" in project.run("build").stderr


def test_a_setup_py_with_no_cuda_source_is_reported_before_it_compiles(project):
    project.write({"setup.py": SETUPTOOLS, "tiny.c": MODULE})
    project.set_recipe(CUDA_JOB)
    said = project.run("build", code=1).stderr
    assert "warning: this is a CUDA job, but setup.py has configured its extensions" in said


def test_a_cuda_job_in_which_no_compiler_ran_says_so_in_its_provenance(project):
    project.write(PURE)
    (project.root / "tiny/libk.so").write_bytes(cuda_library("8.0;9.0").read_bytes())
    project.set_recipe(CUDA_JOB)
    commit_all(project.root)
    said = project.run("release", "--to", "site", "-y").stderr
    assert "warning: no compiler ran" in said
    wheel = wheel_in_provenance(project)
    assert wheel["toolchain"]["ran_compiler"] is False


@pytest.mark.parametrize(
    ("flags", "keys", "severity"),
    [
        ("-march=native", "", "error"),
        ("-march=native", "repair: {platform-tag: linux}", "warning"),
        ("-march=native", "allow: [{rule: cpu-baseline, reason: it checks}]", "note"),
        ("-march=native -march=x86-64 -mtune=native -DFLAGS=-march=native", "", None),
    ],
)
def test_march_native(project, flags, keys, severity):
    project.write(PURE | {"k.c": "int k;"})
    hook = f"cc -shared -fPIC {flags} k.c -o tiny/libk.so"
    project.set_recipe(f"source: .\nflavors: linux-cpu\nbefore-build: {hook}\n{keys}\n")
    if severity == "error":
        said = project.run("build", code=1).stderr
        assert "warning: k.c is compiled for this machine's own CPU" in said
        assert "allow: {rule: cpu-baseline, reason: WHY}" in said.partition("the gate refuses")[2]
        return
    # A release runs the gate again, and must not lose the finding.
    project.run("release", "--to", "site", "-y")
    wheel = wheel_in_provenance(project)
    findings = [each for each in wheel["gate"]["findings"] if each["rule"] == "cpu-baseline"]
    assert [each["severity"] for each in findings] == ([severity] if severity else [])


def test_a_version_that_setuptools_scm_made_up_is_reported(project):
    pyproject = """
        [build-system]
        requires = ["setuptools", "setuptools-scm"]
        [project]
        name = "tiny"
        dynamic = ["version"]
        [tool.setuptools_scm]
        """
    project.write({"pyproject.toml": pyproject, "setup.py": SETUPTOOLS, "tiny.c": MODULE})
    project.edit("setup.py", 'name="tiny", version="1"', "packages=[]")
    project.set_recipe("source: .\nflavors: linux-cpu\n")
    commit_all(project.root)
    assert "is a fallback of setuptools-scm" in project.run("build").stderr


def test_a_backends_cmake_must_end_with_the_recipes_options(project):
    cmake_lists = """
        cmake_minimum_required(VERSION 3.20)
        project(tiny NONE)
        find_path(HEADER nowhere.h)
        if(USE_NCCL AND NOT HEADER)
          set(USE_NCCL OFF)
        endif()
        install(FILES tiny.py DESTINATION .)
        """
    project.write({"pyproject.toml": SCIKIT, "CMakeLists.txt": cmake_lists, "tiny.py": ""})
    project.set_recipe(
        "source: .\nflavors: [linux-cpu]\nconfig-settings: {cmake.define.USE_NCCL: ON}\n"
    )
    refusal = project.run("build", code=1).stderr
    assert "sets USE_NCCL=ON, but CMake ended with USE_NCCL=OFF [cmake-option]" in refusal

    project.edit(project.recipe, "USE_NCCL", "USE_NCLL")
    assert "sets USE_NCLL=ON, but the project never reads it" in project.run("build").stderr
