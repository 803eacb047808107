"""Repair of Linux wheels, judged by installing and loading them."""

import io
import shutil
import subprocess
import zipfile

import pytest
from elftools.elf.elffile import ELFFile

from pipeline.supply.libraries import supply_libraries
from pipeline.supply.supply import Supply
from tests.support.native import (
    QUIET,
    assert_recorded,
    dynamic,
    install,
    job_for,
    library,
    make_wheel,
    member,
    output,
    repaired,
    requires,
)

LOADER = """import ctypes, os
core = ctypes.CDLL(os.path.join(os.path.dirname(__file__), "libcore.so"))
"""
ANSWER = "import pkg; print(pkg.core.answer())"


def linking(folder, name, *flags, code="int helper(); int answer() { return helper() + 1; }"):
    """libcore.so, which calls a library of that name in the same build folder."""
    helper = library(folder / name, "int helper() { return 41; }")
    return library(folder / "libcore.so", code, helper, f"-Wl,-rpath,{folder}", *flags)


def wheel_of(tmp_path, core, files=None, **options):
    files = {"pkg/__init__.py": LOADER, "pkg/libcore.so": core} | (files or {})
    return make_wheel(tmp_path, files, **options)


def test_a_closure_is_vendored_and_loads_once_the_build_is_gone(tmp_path):
    build = tmp_path / "build"
    leaf = library(build / "deep/libleaf.so.2", "int leaf() { return 40; }")
    code = "int leaf(); int helper() { return leaf() + 1; }"
    middle = library(build / "libmiddle.so.1", code, leaf, "-Wl,-rpath,$ORIGIN/deep")
    code = "int helper(); int answer() { return helper() + 1; }"
    core = library(build / "libcore.so", code, middle, f"-Wl,-rpath,{build}::lib:$ORIGIN/plugins")
    wheel, vendored = repaired(wheel_of(tmp_path, core))
    shutil.rmtree(build)

    assert [each.name for each in vendored] == ["libleaf.so.2", "libmiddle.so.1"]
    assert dynamic(wheel, "libcore.so", "runpath") == ["$ORIGIN/plugins:$ORIGIN/../pkg.libs"]
    assert dynamic(wheel, vendored[1].path, "runpath") == ["$ORIGIN"]
    assert output(install(wheel, tmp_path / "env"), "-c", ANSWER) == "42"
    assert_recorded(wheel)


def test_the_same_build_gives_the_same_bytes(tmp_path):
    core = linking(tmp_path / "build", "libhelper.so")
    first, _ = repaired(wheel_of(tmp_path / "a", core))
    files = {"pkg/libcore.so": core, "pkg/": "", "pkg/__init__.py": LOADER}
    second, _ = repaired(make_wheel(tmp_path / "b", files), env={"TZ": "Asia/Tokyo"})
    assert first.read_bytes() == second.read_bytes()


def test_a_library_in_the_wheel_is_not_vendored_again(tmp_path):
    core = linking(tmp_path / "build", "libhelper.so.1")
    files = {"pkg/lib/libhelper.so": tmp_path / "build/libhelper.so.1"}
    wheel, vendored = repaired(wheel_of(tmp_path, core, files))
    shutil.rmtree(tmp_path / "build")
    assert not vendored
    assert output(install(wheel, tmp_path / "env"), "-c", ANSWER) == "42"


@pytest.mark.parametrize(
    ("keys", "name", "runpath", "requirements"),
    [
        ({}, "libcuda.so.1", [], []),
        ({}, "libnvidia-ml.so.1", [], []),
        ({}, "libcublasLt.so.13", ["nvidia/cu13/lib"], ["nvidia-cublas>=13.1,<14"]),
        ({}, "libcudart.so.13", ["nvidia/cu13/lib"], ["nvidia-cuda-runtime>=13.0,<14"]),
        ({}, "libnccl.so.2", ["nvidia/nccl/lib"], ["nvidia-nccl-cu13>=2,<3"]),
        ({"cuda": "12.8"}, "libcufft.so.11", ["nvidia/cufft/lib"], ["nvidia-cufft-cu12>=11,<12"]),
        ({"torch": "2.11"}, "libc10_cuda.so", ["torch/lib"], ["torch==2.11.*"]),
        ({"repair": {"exclude": "libgomp"}}, "libgomp.so.1", [], []),
        ({"repair": {"exclude": "libcublas.so.*"}}, "libcublas.so.13", [], []),
        # Nothing links it, so it can only be opened at run time.
        (
            {"cuda_libs": "nccl>=2.28"},
            "libcuda.so.1",
            ["nvidia/nccl/lib"],
            ["nvidia-nccl-cu13>=2.28"],
        ),
    ],
)
def test_what_is_never_vendored(tmp_path, keys, name, runpath, requirements):
    wheel = wheel_of(tmp_path, linking(tmp_path / "build", name))
    supply = Supply(packages={"nvidia-cublas": "13.1.0.3"})
    wheel, vendored = repaired(wheel, job_for("linux-cuda", **keys), supply)
    assert not vendored
    assert name in dynamic(wheel, "libcore.so", "needed")
    assert dynamic(wheel, "libcore.so", "runpath") == [f"$ORIGIN/../{each}" for each in runpath]
    assert requires(wheel) == requirements


def test_a_torch_extension_shares_torchs_openmp(tmp_path):
    wheel = wheel_of(tmp_path, linking(tmp_path / "site/torch/lib", "libgomp.so.1"))
    supply = Supply(site_packages=(tmp_path / "site",))
    wheel, vendored = repaired(wheel, job_for(torch="2.11"), supply)
    assert not vendored
    assert dynamic(wheel, "libcore.so", "runpath") == ["$ORIGIN/../torch/lib"]


def test_a_cpu_wheel_never_gains_cuda_by_repair(tmp_path):
    wheel, vendored = repaired(wheel_of(tmp_path, linking(tmp_path / "build", "libcudart.so.13")))
    assert (vendored, requires(wheel)) == ((), [])


@pytest.mark.parametrize(
    ("flavor", "keys", "header", "flag", "code", "answer", "requirement"),
    [
        (
            "linux-cuda",
            {"cuda_libs": "nvjpeg>=13.0"},
            "",
            "-lnvjpeg",
            "int nvjpegGetProperty(int, int *), major; nvjpegGetProperty(0, &major); return major;",
            "13",
            "nvidia-nvjpeg>=13.0,<14",
        ),
        (
            "linux-cpu",
            {"pip_libs": "scipy-openblas32==0.3.30.0.7"},
            "#include <cblas.h>",
            "-lscipy_openblas",
            "float x[] = {3, 4}; return scipy_cblas_snrm2(2, x, 1);",
            "5",
            "scipy-openblas32==0.3.30.0.7",
        ),
        (
            "linux-cpu",
            {"pip_libs": "tbb==2022.2.0"},
            "int TBB_runtime_interface_version();",
            "-ltbb",
            "return TBB_runtime_interface_version() / 1000;",
            "12",
            "tbb==2022.2.0",
        ),
    ],
    ids=["cuda-libs", "pip-libs", "pip-libs-outside-site-packages"],
)
def test_a_library_from_pip_is_required_and_found(
    tmp_path, monkeypatch, flavor, keys, header, flag, code, answer, requirement
):
    job = job_for(flavor, **keys)
    supply = supply_libraries(job, QUIET)
    with monkeypatch.context() as build:
        for name, folders in supply.paths.items():
            build.setenv(name, ":".join(map(str, folders)))
        core = library(tmp_path / "libcore.so", f"{header}\nint answer() {{ {code} }}", flag)
    wheel, vendored = repaired(wheel_of(tmp_path, core), job, supply)
    assert (vendored, requires(wheel)) == ((), [requirement])
    assert output(install(wheel, tmp_path / "env"), "-c", ANSWER) == answer


def test_a_system_library_is_named_by_its_package(tmp_path):
    code = "int omp_get_max_threads(); int answer() { return omp_get_max_threads() > 0; }"
    wheel, (gomp,) = repaired(wheel_of(tmp_path, library(tmp_path / "libcore.so", code, "-lgomp")))
    assert gomp.path.startswith("pkg.libs/libgomp-")
    assert "gomp" in gomp.name
    assert bool(gomp.purl) == any(map(shutil.which, ("dpkg", "rpm", "apk")))
    assert output(install(wheel, tmp_path / "env"), "-c", ANSWER) == "1"


def test_a_missing_library_is_named(tmp_path):
    wheel = wheel_of(tmp_path, linking(tmp_path / "build", "libgone.so.3"))
    shutil.rmtree(tmp_path / "build")
    with pytest.raises(SystemExit, match=r"(?s)libcore.so needs libgone.so.3.*repair.exclude"):
        repaired(wheel)


def needing(tmp_path, function):
    code = f"long {function}(); long answer() {{ return {function}(); }}"
    return wheel_of(tmp_path, library(tmp_path / "libcore.so", code, "-w"))


@pytest.mark.parametrize(
    ("function", "keys", "image", "platform"),
    [
        ("getrandom", {}, "", "manylinux_2_26_x86_64"),
        ("statx", {}, "", "manylinux_2_28_x86_64"),
        ("secure_getenv", {}, "", "manylinux2014_x86_64.manylinux_2_17_x86_64"),
        ("getrandom", {}, "manylinux_2_28_x86_64", "manylinux_2_26_x86_64.manylinux_2_28_x86_64"),
        ("statx", {"repair": {"platform-tag": "linux"}}, "manylinux2014_x86_64", "linux_x86_64"),
    ],
)
def test_the_tag_is_the_one_that_the_symbols_earn(tmp_path, function, keys, image, platform):
    wheel, _ = repaired(
        needing(tmp_path, function), job_for(**keys), env={"AUDITWHEEL_PLAT": image}
    )
    assert wheel.name == f"pkg-1.0+cpu.linux.20261225-py3-none-{platform}.whl"
    lines = member(wheel, "/WHEEL").decode().splitlines()
    assert [line for line in lines if line.startswith(("Tag", "Root"))] == [
        "Root-Is-Purelib: false",
        *(f"Tag: py3-none-{each}" for each in platform.split(".")),
    ]


def test_a_vendored_library_counts_toward_the_tag(tmp_path):
    core = linking(tmp_path / "build", "libhelper.so")
    library(tmp_path / "build/libhelper.so", "int statx(); int helper() { return statx(); }", "-w")
    assert repaired(wheel_of(tmp_path, core))[0].name.endswith("-manylinux_2_28_x86_64.whl")


def test_symbols_too_new_for_the_image_are_refused(tmp_path):
    with pytest.raises(SystemExit, match=r"manylinux2014_x86_64: libcore.so needs GLIBC_2.28"):
        repaired(needing(tmp_path, "statx"), env={"AUDITWHEEL_PLAT": "manylinux2014_x86_64"})


@pytest.mark.parametrize(
    ("code", "stays"),
    [
        ("int answer() { return 42; }", False),
        (
            "int call(int (*)()); int answer(int n) { int get() { return n; } return call(get); }",
            True,
        ),
    ],
    ids=["needless", "trampoline"],
)
def test_only_a_needless_executable_stack_is_cleared(tmp_path, code, stays):
    core = library(tmp_path / "libcore.so", code, "-Wl,-z,execstack")
    wheel, _ = repaired(wheel_of(tmp_path, core))
    (stack,) = ELFFile(io.BytesIO(member(wheel, "libcore.so"))).iter_segments("PT_GNU_STACK")
    assert bool(stack["p_flags"] & 1) == stays


def test_purelib_and_programs_find_their_libraries(tmp_path):
    build = tmp_path / "build"
    core = linking(build, "libhelper.so")
    code = b'#include <stdio.h>\nint answer(); int main() { printf("%d", answer()); }'
    command = ["g++", "-x", "c", "-", "-x", "none", core, "-o", build / "tool"]
    subprocess.run(command, input=code, check=True)
    files = {
        "pkg-1.0.data/purelib/pkg/__init__.py": LOADER,
        "pkg-1.0.data/purelib/pkg/libcore.so": core,
        "pkg-1.0.data/scripts/tool": build / "tool",
    }
    wheel, _ = repaired(make_wheel(tmp_path, files))
    shutil.rmtree(build)
    python = install(wheel, tmp_path / "env")
    assert output(python, "-c", ANSWER) == output(python.with_name("tool")) == "42"


def test_libpython_is_unlinked_and_an_rpath_stays_one(tmp_path):
    flags = ("-Wl,--disable-new-dtags,-rpath,$ORIGIN/lib",)
    wheel, vendored = repaired(
        wheel_of(tmp_path, linking(tmp_path, "libpython3.12.so.1.0", *flags))
    )
    assert not vendored
    assert "libpython3.12.so.1.0" not in dynamic(wheel, "libcore.so", "needed")
    assert dynamic(wheel, "libcore.so", "rpath") == ["$ORIGIN/lib"]


@pytest.mark.parametrize("content", [b"text", b"\x7fELF broken"])
def test_a_wheel_with_no_sound_binary_is_left_for_the_gate(tmp_path, content):
    wheel, _ = repaired(wheel_of(tmp_path, content))
    assert wheel.name.endswith("-py3-none-linux_x86_64.whl")
    assert member(wheel, "libcore.so") == content


def test_a_member_outside_the_wheel_is_refused(tmp_path):
    with pytest.raises(SystemExit, match="outside the wheel"):
        repaired(make_wheel(tmp_path, {"../escape.txt": "x"}))


def test_members_are_deflated_and_dated_by_the_epoch(tmp_path):
    wheel, _ = repaired(needing(tmp_path, "getpid"))
    with zipfile.ZipFile(wheel) as archive:
        kinds = {(each.compress_type, each.date_time) for each in archive.infolist()}
    assert kinds == {(zipfile.ZIP_DEFLATED, (2023, 11, 14, 22, 13, 20))}
