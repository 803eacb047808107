"""What a build shows and keeps when it fails."""

import re
import shutil
import zipfile
from pathlib import Path

import pytest

from pipeline.build.cache.contents import KINDS
from pipeline.cache import cache_dir
from tests.support.builds import PURE
from tests.support.command import ROOT, commit_all

CPU = "python: '3.11'\nflavors: linux-cpu\n"


def test_the_first_error_is_shown_with_its_path_in_the_source_and_its_own_cause(project):
    setup = """
        import subprocess
        from setuptools import Extension, setup
        subprocess.run(["cc", "-nostdinc", "-c", "probe.c"])
        setup(name="x", py_modules=[], ext_modules=[Extension("x", ["src/x.c"])])
        """
    files = {"setup.py": setup, "probe.c": "#include <cudnn.h>", "src/x.c": "\n\n#include <no.h>"}
    project.write({f"python/{name}": text for name, text in files.items()})
    project.set_recipe(CPU + "source: .\npackage-dir: python")
    said = project.run("build", code=1).stderr
    assert "its first error is:\n  | python/src/x.c:1:10: fatal error: no.h" in said
    assert "cause: no.h is not on the include path" in said
    assert "cudnn" not in said


def test_a_hooks_first_error_is_shown_when_many_follow_it(project):
    project.write(
        PURE | {"k.c": "".join(f"int f{n}(void) {{ return x{n}; }}\n" for n in range(30))}
    )
    project.set_recipe(CPU + "source: .\nbefore-build: cc -c $PWD/k.c")
    said = project.run("build", code=1).stderr
    assert "| k.c:1:23: error:" in said
    assert "x29" not in said


def kept_wheel(said):
    return Path(re.search(r"the wheel is kept at (\S+)", said)[1])


def test_a_refused_wheel_is_kept_and_a_waiver_needs_no_new_compile(project, monkeypatch):
    sources = {"k.cu": "__global__ void k(int *x) { *x = 1; }", "c.cpp": "int f() { return 1; }"}
    project.write(PURE | sources)
    recipe = """
        source: .
        python: '3.11'
        flavors: linux-cuda
        cuda: '13.0'
        archs: '9.0'
        expect: {max-size: 1kB}
        before-build:
          - nvcc $PIPELINE_GENCODE -Xcompiler -fPIC -c k.cu -o k.o
          - c++ -fPIC -c c.cpp -o c.o
          - nvcc -shared k.o c.o -o tiny/libtiny.so
        """
    project.set_recipe(recipe)
    monkeypatch.setenv("GIT_COMMITTER_DATE", "2026-01-01T00:00:00Z")
    commit_all(project.root)
    kept = kept_wheel(project.run("build", code=1).stderr)
    assert kept.is_relative_to(cache_dir() / "refused" / project.name)
    assert zipfile.is_zipfile(kept)
    assert project.wheels() == []

    project.set_recipe(recipe + "allow: [{rule: size, reason: it is small enough}]")
    monkeypatch.setenv("GIT_COMMITTER_DATE", "2026-01-02T00:00:00Z")
    commit_all(project.root)
    compiled = project.build()["compile"]
    assert (compiled["hits"], compiled["misses"], compiled["uncached"]) == (2, 0, 0)
    assert not kept.exists()


def test_a_wheel_that_fails_its_test_is_kept(project):
    project.write(PURE)
    project.set_recipe(CPU + "source: .\ntest: 'false'")
    kept = kept_wheel(project.run("build", code=1).stderr)
    assert zipfile.is_zipfile(kept)
    (pattern, _) = KINDS["refused"].patterns
    assert kept.parent in cache_dir().glob(pattern)
    shutil.rmtree(kept.parents[1])


@pytest.mark.slow
def test_a_torch_build_shows_nvccs_error_and_not_the_traceback(project):
    shutil.copytree(ROOT / "examples/torch-ext", project.root, dirs_exist_ok=True)
    kernels = project.root / "csrc/kernels.cu"
    kernels.write_text("__global__ void broken() { nowhere(); }\n" + kernels.read_text())
    project.set_recipe(
        "source: .\npython: '3.12'\nflavors: linux-cuda\ncuda: '13.0'\ntorch: '2.11'\narchs: '9.0'"
    )
    said = project.run("build", code=1).stderr
    assert "failed at csrc/kernels.cu; its first error is:" in said
    assert '| csrc/kernels.cu(1): error: identifier "nowhere" is undefined' in said
    assert "RuntimeError" not in said
