"""`repair.lib-dir` puts the vendored libraries into the package, under their own sonames."""

import shutil
import zipfile

import pytest

from pipeline.errors import RecipeError
from pipeline.gate.verify import verify_wheel
from pipeline.plan.expectation import expectation_for
from tests.support.native import (
    RELEASE_DATE,
    assert_recorded,
    dynamic,
    install,
    job_for,
    library,
    make_wheel,
    output,
    repaired,
)

LOADER = "import ctypes\ncore = ctypes.CDLL(__path__[0] + '/libcore.so')\n"


@pytest.fixture
def raw_wheel(tmp_path):
    """libcore.so needs libblas.so.3, which is a link to a library with another soname."""
    build = tmp_path / "build"
    leaf = library(build / "libleaf.so.2", "int leaf() { return 40; }", "-g")
    leaf.symlink_to(leaf.rename(build / "libleaf.so.2.0.1"))
    blas = library(build / "libblas.so.3", "int dot() { return 0; }")
    code = "int dot(); int answer() { return dot() + 1; }"
    core = library(build / "libcore.so", code, blas, f"-Wl,-rpath,{build}")
    code = "int leaf(); int dot() { return leaf() + 1; }"
    blas.unlink()
    blas.symlink_to(library(build / "libopenblas.so.0", code, leaf, "-Wl,-rpath,$ORIGIN"))
    files = {"pkg/__init__.py": LOADER, "pkg/libcore.so": core}
    return lambda more=None: make_wheel(tmp_path, files | (more or {}))


def test_the_copies_keep_their_sonames_and_load(tmp_path, raw_wheel):
    job = job_for(repair={"lib-dir": "pkg/lib/", "strip": True})
    wheel, vendored = repaired(raw_wheel({"pkg/lib/README": "ours"}), job)
    shutil.rmtree(tmp_path / "build")

    assert [each.path for each in vendored] == ["pkg/lib/libleaf.so.2", "pkg/lib/libopenblas.so.0"]
    assert dynamic(wheel, "libcore.so", "runpath") == ["$ORIGIN/lib"]
    assert "libopenblas.so.0" in dynamic(wheel, "libcore.so", "needed")
    assert dynamic(wheel, "libleaf.so.2", "soname") == ["libleaf.so.2"]
    assert "pkg/lib/.debug/libleaf.so.2.debug" in zipfile.ZipFile(f"{wheel}.debug.zip").namelist()
    python = install(wheel, tmp_path / "env")
    assert output(python, "-c", "import pkg; print(pkg.core.answer())") == "42"
    assert verify_wheel(wheel, expectation_for(job, RELEASE_DATE)).ok
    assert_recorded(wheel)


def test_the_gate_knows_that_the_copies_load_together_with_their_user(tmp_path):
    build = tmp_path / "build"
    code = "int omp_get_max_threads(); int f() { return omp_get_max_threads(); }"
    underlinked = library(build / "libthreads.so.1", code)
    flags = ("-Wl,--no-as-needed", "-lgomp", f"-Wl,-rpath,{build}")
    core = library(build / "libcore.so", "int f(); int g() { return f(); }", underlinked, *flags)
    job = job_for(repair={"lib-dir": "pkg/lib", "exclude": "libgomp"})
    wheel, _ = repaired(make_wheel(tmp_path, {"pkg/libcore.so": core}), job)
    assert verify_wheel(wheel, expectation_for(job, RELEASE_DATE)).ok


@pytest.mark.parametrize(
    ("folder", "files", "message"),
    [
        ("pkg/lib", {"pkg/lib/libleaf.so.2": "text"}, "pkg/lib/libleaf.so.2, because another file"),
        ("pkg/lib/x86", {"pkg/lib": "text"}, "has a file named pkg/lib"),
        ("lib", {}, "has no folder named lib"),
    ],
)
def test_a_place_that_is_taken_or_shared_is_refused(raw_wheel, folder, files, message):
    with pytest.raises(SystemExit, match=message):
        repaired(raw_wheel(files), job_for(repair={"lib-dir": folder}))


@pytest.mark.parametrize("folder", ["", ".", "/lib", "pkg/../..", "a:b", "$LIB", "p-1.data/lib"])
def test_the_recipe_takes_only_a_plain_path(folder):
    with pytest.raises(RecipeError, match="lib-dir"):
        job_for(repair={"lib-dir": folder})
