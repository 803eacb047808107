"""`pipeline build` on the host engine, with the real toolkit."""

import json
import os
import signal
import subprocess
import zipfile
from pathlib import Path

import pytest

from pipeline.cache import cache_dir
from tests.support.builds import PURE, write
from tests.support.command import PIPELINE, commit_all, git

CUDA = ("--flavor", "linux-cuda", "--python", "3.11")
CPU = "source: .\npython: 3.11\nflavors: linux-cpu\n"


def test_the_demo_is_built_proved_and_reproducible(project, tmp_path):
    project.add_saxpy()
    commit = commit_all(project.root)
    summary = tmp_path / "summary.md"
    flags = ("--flavor", "linux-cuda", "--date", "20261225")
    first = project.build(*flags, env={"GITHUB_STEP_SUMMARY": str(summary)})

    (wheel,) = first["wheels"]
    assert wheel["file"].startswith("saxpy-1.0+cu13.bw.20261225-py3-none-manylinux")
    assert wheel["gate"]["cubin"] == ["80", "86", "89", "90", "100", "120"]
    assert wheel["gate"]["ptx"] == ["120"]
    assert [(run["kind"], run["python"]) for run in wheel["tests"]][:2] == [
        ("test", "3.11"),
        ("test", "3.12"),
    ]
    assert wheel["source"]["repository"]["commit"] == commit
    assert wheel["toolchain"]["versions"]["nvcc"].startswith("13.0.")
    assert "B200" in summary.read_text()
    assert git(project.root, "status", "--porcelain") == ""

    again = project.build(*flags)
    assert (again["compile"]["kernels_compiled"], len(again["wheels"][0]["tests"])) == (0, 2)
    uncached = project.build(*flags, "--no-cache", "--python", "3.11")
    assert uncached["compile"]["hits"] == 0
    assert again["wheels"][0]["sha256"] == uncached["wheels"][0]["sha256"] == wheel["sha256"]


def test_one_translation_unit_without_an_arch_fails(project):
    project.add_saxpy()
    project.edit(project.recipe, "8.0;8.6;8.9;9.0;10.0;12.0+PTX", "10.0;12.0+PTX")
    project.build(*CUDA)
    dropped = '$(echo $PIPELINE_GENCODE | { [ $file = src/dot.cu ] && cut -d" " -f2- || cat; }) \\'
    project.edit("scripts/build-fatbin.sh", "$PIPELINE_GENCODE \\", dropped)
    said = project.run("build", *CUDA, code=1).stderr
    assert all(word in said for word in ("libsaxpy.so", "B200", "dot_kernel")), said
    assert project.wheels() == []


def test_a_build_that_fell_back_to_the_cpu_fails(project):
    project.add_saxpy()
    project.edit("scripts/build-fatbin.sh", "case $PIPELINE_FLAVOR", "case linux-cpu")
    assert "no-device-code" in project.run("build", *CUDA, code=1).stderr
    assert not (project.root / "dist").exists()


def test_a_failed_hook_is_replayed_and_explained(project):
    project.write(PURE | {"k.cpp": "#include <cudnn.h>\n"})
    project.set_recipe(CPU + "before-build: [seq 100, c++ -nostdinc -c k.cpp]")
    said = project.run("build", code=1).stderr
    assert "before-build for 3.11 failed" in said
    assert "cudnn.h" in said
    assert "| 100\n" in said
    assert "| 1\n" not in said
    assert "\n1\n2\n" in (cache_dir() / "logs" / project.name / "linux-cpu-x86_64.log").read_text()


def test_a_failed_test_leaves_no_wheel(project):
    project.write(PURE | {"tests/check.py": "import tiny; raise SystemExit('wrong answer')"})
    project.set_recipe(CPU + "test: python tests/check.py\ntest-sources: tests")
    assert "wrong answer" in project.run("build", code=1).stderr
    assert project.wheels() == []


def test_a_test_may_not_import_the_source(project):
    project.write(PURE)
    project.set_recipe(CPU + "test: python -c 'import tiny'\ntest-sources: tiny")
    assert "not the wheel's" in project.run("build", code=1).stderr


def test_the_projects_own_settings_are_merged_and_secrets_kept_back(project):
    project.write(PURE)
    project.write(
        {
            "pyproject.toml": PURE["pyproject.toml"]
            + """
        [tool.cibuildwheel]
        before-all = "echo all >> tiny/order.txt"
        before-build = "echo general >> tiny/order.txt"
        test-command = "false"
        environment = {THEIRS = "$(echo 1)2", BOTH = "theirs", CMAKE_ARGS = "-DTHEIRS=1"}
        [tool.cibuildwheel.linux]
        before-build = "echo linux >> {package}/tiny/order.txt"
        """
        }
    )
    project.set_recipe(
        CPU
        + "env: {BOTH: 'ours $HOME {flavor}', CMAKE_ARGS: -DOURS=1}\n"
        + "pass-env: WANTED_TOKEN\n"
        + "before-build: [echo recipe >> tiny/order.txt, env > tiny/env.txt, echo $WANTED_TOKEN]\n"
    )
    env = {"GH_TOKEN": "first-secret-value", "WANTED_TOKEN": "second-secret-value"}
    job = project.build("--date", "20261225", "--build", "2", env=env | {"CUDA_HOME": "/opt/cuda"})

    assert project.member("tiny/order.txt").split() == [b"all", b"linux", b"recipe"]
    lines = project.member("tiny/env.txt").decode().splitlines()
    seen = dict(line.partition("=")[::2] for line in lines)
    assert (seen["THEIRS"], seen["BOTH"]) == ("12", "ours $HOME linux-cpu")
    assert seen["CMAKE_ARGS"].split()[0] == "-DTHEIRS=1"
    assert seen["CMAKE_ARGS"].split()[-1] == "-DOURS=1"
    assert seen["PIPELINE_VERSION"] == "0.5+cpu.linux.20261225.2"
    assert seen["WANTED_TOKEN"] == "second-secret-value"
    assert not {"GH_TOKEN", "CUDA_HOME"} & seen.keys()

    assert "secret-value" not in Path(job["log"]).read_text() + json.dumps(job)
    assert not (project.root / "tiny/order.txt").exists()


def test_a_git_source_with_a_submodule_and_a_version_from_its_tag(project, tmp_path):
    inner = write(tmp_path / "inner", {"value.txt": "from the submodule"})
    inner_commit = commit_all(inner)
    pyproject = """
        [build-system]
        requires = ["setuptools", "setuptools-scm"]
        [project]
        name = "tagged"
        dynamic = ["version"]
        [tool.setuptools]
        packages = ["tagged"]
        package-data = {tagged = ["*.txt"]}
        [tool.setuptools_scm]
        """
    outer = write(tmp_path / "outer", {"pyproject.toml": pyproject, "tagged/__init__.py": ""})
    commit_all(outer)
    git(outer, "submodule", "add", inner, "third/inner")
    commit = commit_all(outer)
    git(outer, "tag", "-am", "release", "v3.1")
    commit_all(outer)
    hook = "cd $PIPELINE_SOURCE_DIR; (cat third/*/*.txt; echo ,$PIPELINE_VERSION) > tagged/v.txt"
    project.set_recipe(
        CPU.replace("source: .", f"source: {{git: 'file://{outer}', ref: v3.1}}")
        + f"before-build: {hook}"
    )
    (wheel,) = project.build("--date", "20261225")["wheels"]
    assert wheel["version"] == "3.1+cpu.linux.20261225"
    assert project.member("tagged/v.txt") == b"from the submodule,3.1+cpu.linux.20261225\n"
    assert wheel["source"]["git"]["commit"] == commit
    assert wheel["source"]["git"]["submodules"] == {"third/inner": inner_commit}

    project.edit(project.recipe, f"{{git: 'file://{outer}', ref: v3.1}}", str(outer))
    assert ".dev" in project.build()["wheels"][0]["version"]
    git(outer, "tag", "v3.2")
    assert project.build()["wheels"][0]["version"].startswith("3.2+")

    project.edit(project.recipe, str(outer), f"{{git: {outer}, ref: v9}}")
    assert "no branch or tag v9" in project.run("build", code=2).stderr


def test_each_python_gets_its_own_extension_and_no_other(project):
    setup = """
        import sys, pathlib
        from setuptools import Extension, setup
        if "bdist_wheel" in sys.argv:
            pathlib.Path(f"ext/made_by_{sys.version_info.minor}.py").touch()
        setup(name="ext", version="1", packages=["ext"], ext_modules=[Extension("ext._c", ["c.c"])])
        """
    source = """
        #include <Python.h>
        static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_c"};
        PyMODINIT_FUNC PyInit__c(void) { return PyModuleDef_Init(&module); }
        """
    project.write({"setup.py": setup, "c.c": source, "ext/__init__.py": ""})
    project.set_recipe(CPU.replace("3.11", "[3.11, 3.12]") + "test: python -c 'import ext._c'")
    assert [wheel["pythons"] for wheel in project.build()["wheels"]] == [["3.11"], ["3.12"]]
    newer = project.wheels()[1].read_bytes()
    assert b"made_by_12" in newer
    assert b"made_by_11" not in newer

    project.run("test", "--python", "3.12")
    project.wheels()[1].write_bytes(newer + b"x")
    assert "has changed since it was gated" in project.run("test", code=1).stderr


@pytest.mark.parametrize("stage", ["'ext*.so': tiny", "tiny: ."], ids=["files", "folder"])
def test_cmake_stages_each_pythons_module_and_no_other(project, stage):
    cmake = """
        cmake_minimum_required(VERSION 3.20)
        project(p C)
        execute_process(OUTPUT_VARIABLE suffix OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND
            python -c "import sysconfig; print(sysconfig.get_config_var('EXT_SUFFIX'))")
        add_library(ext MODULE ext.c)
        set_target_properties(ext PROPERTIES PREFIX "" SUFFIX ${suffix}
            LIBRARY_OUTPUT_DIRECTORY tiny)
        """
    setup = """
        from setuptools import Distribution, setup
        class Binary(Distribution):
            def has_ext_modules(self):
                return True
        setup(name="tiny", version="1", packages=["tiny"], package_data={"": ["*.so"]},
              distclass=Binary)
        """
    project.write({"CMakeLists.txt": cmake, "setup.py": setup, "tiny/__init__.py": ""})
    project.write({"ext.c": "void *PyInit_ext(void) { return 0; }"})
    project.set_recipe(
        f"source: .\npython: [3.11, 3.12]\nflavors: linux-cpu\ncmake: {{stage: {{{stage}}}}}"
    )
    project.build()
    modules = [[n for n in zipfile.ZipFile(w).namelist() if ".so" in n] for w in project.wheels()]
    assert modules == [[f"tiny/ext.cpython-{each}-x86_64-linux-gnu.so"] for each in (311, 312)]


def test_a_gpu_test_with_no_gpu_fails(project):
    project.add_saxpy()
    said = project.run("test", "--gpu", env={"CUDA_VISIBLE_DEVICES": ""}, code=1).stderr
    assert "no GPU is visible" in said


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_build_leaves_nothing_running(project, tmp_path, how):
    pipe = tmp_path / "alive"
    os.mkfifo(pipe)
    project.write(PURE)
    project.set_recipe(CPU + f"before-build: sleep 600 > {pipe}")
    build = subprocess.Popen(
        [PIPELINE, "build", project.recipe],
        cwd=project.root,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    with pipe.open() as held_by_the_hook:
        build.send_signal(how)
        assert build.wait() == (130 if how == signal.SIGINT else -9)
        assert held_by_the_hook.read() == ""  # it ends only when the hook has gone
    assert not (project.root / "dist").exists()
    if how == signal.SIGINT:
        assert not (cache_dir() / "work" / project.name / "linux-cpu-x86_64").exists()


@pytest.mark.parametrize(
    ("recipe", "flags", "said"),
    [
        (CPU.replace(": .", ": nowhere"), (), "there is no folder"),
        (CPU + "package-dir: tiny", (), "no pyproject.toml or setup.py"),
        (CPU.replace(": .", ": {pypi: cuvec==0.0.99}"), (), "no sdist of cuvec==0.0.99"),
        (CPU, ("--date", "today"), "is no date"),
        (CPU, ("--python", "/bin/true"), "--python"),
        (CPU, ("--shard", "5/4"), "is no shard"),
        (CPU.replace("cpu", "cuda") + "cuda-home: tiny", (), "cuda-home has no"),
    ],
)
def test_a_bad_question_exits_2(project, recipe, flags, said):
    project.write(PURE)
    project.set_recipe(recipe)
    assert said in project.run("build", *flags, code=2).stderr
