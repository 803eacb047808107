"""Repair and gate of real Mach-O files, with Apple's tools as conda-forge builds them for Linux."""

import hashlib
import os
import shutil
import struct
import subprocess
import zipfile

import pytest
from macholib.mach_o import LC_CODE_SIGNATURE, LC_RPATH
from macholib.MachO import MachO

from pipeline.cache import cached_folder
from pipeline.gate.verify import verify_wheel
from pipeline.plan.expectation import expectation_for
from pipeline.supply.packages import conda_install, pip_install
from pipeline.supply.supply import Supply
from tests.support.native import (
    RELEASE_DATE,
    assert_recorded,
    job_for,
    make_wheel,
    repaired,
    requires,
)
from tests.support.tools import conda_tool


@pytest.fixture
def env(tmp_path):
    """delocate calls the tools by their plain names."""
    tools = conda_tool("cctools_osx-arm64", "sigtool")
    (tmp_path / "bin").mkdir()
    for name in ("otool", "install_name_tool", "lipo", "codesign_allocate"):
        (tmp_path / "bin" / name).symlink_to(next(tools.glob(f"arm64-apple-*-{name}")))
    return {"PATH": f"{tmp_path / 'bin'}:{tools}:{os.environ['PATH']}"}


def dylib(path, code, *flags, install_name=None, macos="11.0"):
    zig = cached_folder("test-tool", "zig", lambda site: pip_install(site, "ziglang==0.14.1"))
    path.parent.mkdir(parents=True, exist_ok=True)
    source = path.with_suffix(".c")
    source.write_text(code)
    command = [zig / "ziglang/zig", "cc", "-target", f"aarch64-macos.{macos}", "-shared", "-O2"]
    named = ["-Wl,-headerpad_max_install_names", f"-Wl,-install_name,{install_name or path}"]
    caches = dict.fromkeys(("ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"), str(zig / "cache"))
    subprocess.run([*command, *named, source, "-o", path, *flags], env=caches, check=True)
    return path


def links(path):
    (header,) = MachO(str(path)).headers
    rpaths = [data.rstrip(b"\0").decode() for lc, _, data in header.commands if lc.cmd == LC_RPATH]
    return [name for _, _, name in header.walkRelocatables() if "libSystem" not in name] + rpaths


def assert_signed(path):
    """The signature's page hashes are those of the file as it is now."""
    (header,) = MachO(str(path)).headers
    (place,) = (command for lc, command, _ in header.commands if lc.cmd == LC_CODE_SIGNATURE)
    data = path.read_bytes()
    directory = data[data.index(b"\xfa\xde\x0c\x02", place.dataoff) :]
    hashes, _, _, count, limit, _, _, _, shift = struct.unpack_from(">5I4B", directory, 16)
    pages = [data[:limit][n << shift : n + 1 << shift] for n in range(count)]
    assert limit == place.dataoff
    assert directory[hashes:].startswith(b"".join(hashlib.sha256(p).digest() for p in pages))


def wheel_of(tmp_path, files):
    files = {"pkg/__init__.py": "", **{f"pkg/{path.name}": path for path in files}}
    return make_wheel(tmp_path, files, platform="macosx_11_0_arm64")


def errors(wheel, job):
    findings = verify_wheel(wheel, expectation_for(job, RELEASE_DATE)).to_json()["findings"]
    return {each["rule"] for each in findings if each["severity"] == "error"}


def test_libomp_and_a_closure_are_bundled_and_signed_again(tmp_path, env, monkeypatch):
    monkeypatch.setenv("CONDA_OVERRIDE_OSX", "14.0")
    prefix = cached_folder(
        "test-tool", "libomp", lambda at: conda_install(at, ["llvm-openmp"], platform="osx-arm64")
    )
    build = tmp_path / "build"
    leaf = dylib(build / "libleaf.dylib", "int leaf() { return 1; }")
    code = (
        "int leaf(); int omp_get_max_threads(); int f() { return leaf() + omp_get_max_threads(); }"
    )
    middle = dylib(build / "libmiddle.dylib", code, leaf, prefix / "lib/libomp.dylib")
    own = dylib(build / "libown.dylib", "int g() { return 2; }", install_name="@rpath/libown.dylib")
    code = "int f(); int g(); int answer() { return f() + g(); }"
    core = dylib(build / "libcore.dylib", code, middle, own, f"-Wl,-rpath,{build}")
    job = job_for("macos", expect={"features": {"openmp": "on"}})
    raw = wheel_of(tmp_path, [core, own])
    assert "macos-path" in errors(raw, job)

    wheel, vendored = repaired(raw, job, Supply(paths={"LIBRARY_PATH": (prefix / "lib",)}), env)
    assert wheel.name == "pkg-1.0+cpu.macos.20261225-py3-none-macosx_11_0_arm64.whl"
    assert [each.name for each in vendored] == ["libleaf.dylib", "libmiddle.dylib", "llvm-openmp"]
    zipfile.ZipFile(wheel).extractall(tmp_path / "site")
    package = tmp_path / "site/pkg"
    assert links(package / "libcore.dylib") == [
        "@loader_path/.dylibs/libmiddle.dylib",
        "@loader_path/libown.dylib",
    ]
    assert links(package / ".dylibs/libmiddle.dylib") == [
        "@loader_path/libleaf.dylib",
        "@loader_path/libomp.dylib",
    ]
    for path in package.rglob("*.dylib"):
        assert_signed(path)
    assert_recorded(wheel)
    assert not errors(wheel, job)
    again, _ = repaired(raw, job, Supply(paths={"LIBRARY_PATH": (prefix / "lib",)}), env)
    assert again.read_bytes() == wheel.read_bytes()


def linking(folder, name, **options):
    other = dylib(folder / name, "int f() { return 1; }", install_name=f"@rpath/{name}", **options)
    code = "int f(); int answer() { return f(); }"
    return dylib(folder / "libcore.dylib", code, other, f"-Wl,-rpath,{folder}")


def test_torch_is_required_and_never_bundled(tmp_path, env):
    job = job_for("macos", torch="2.11", macos_target="14.0")
    wheel = wheel_of(tmp_path, [linking(tmp_path / "build", "libc10.dylib")])
    wheel, vendored = repaired(wheel, job, env=env)
    assert (vendored, requires(wheel)) == ((), ["torch==2.11.*"])
    assert wheel.name.endswith("-macosx_14_0_arm64.whl")
    core = zipfile.ZipFile(wheel).extract("pkg/libcore.dylib", tmp_path / "site")
    assert links(core) == ["@loader_path/../torch/lib/libc10.dylib"]
    assert not errors(wheel, job)


def test_a_library_for_a_newer_macos_fails_the_gate(tmp_path, env):
    wheel = wheel_of(tmp_path, [linking(tmp_path / "build", "libnew.dylib", macos="14.0")])
    assert errors(repaired(wheel, job_for("macos"), env=env)[0], job_for("macos"))
    job = job_for("macos", macos_target="14.0")
    assert not errors(repaired(wheel, job, env=env)[0], job)


def test_a_missing_library_is_named(tmp_path, env):
    wheel = wheel_of(tmp_path, [linking(tmp_path / "build", "libgone.dylib")])
    shutil.rmtree(tmp_path / "build")
    with pytest.raises(SystemExit, match=r"libcore.dylib needs @rpath/libgone.dylib"):
        repaired(wheel, job_for("macos"), env=env)


def test_the_recipe_can_name_the_folder(tmp_path, env):
    job = job_for("macos", repair={"lib-dir": "pkg/lib"})
    core = linking(tmp_path / "build", "libomp.dylib")
    wheel, vendored = repaired(wheel_of(tmp_path, [core]), job, env=env)
    assert [each.path for each in vendored] == ["pkg/lib/libomp.dylib"]
    zipfile.ZipFile(wheel).extractall(tmp_path / "site")
    assert links(tmp_path / "site/pkg/libcore.dylib") == ["@loader_path/lib/libomp.dylib"]
    assert_signed(tmp_path / "site/pkg/lib/libomp.dylib")
    assert not errors(wheel, job)

    files = {"pkg/libcore.dylib": core, "pkg/lib/libomp.dylib": "not a library"}
    with pytest.raises(SystemExit, match="another file has that name"):
        repaired(make_wheel(tmp_path, files, platform="macosx_11_0_arm64"), job, env=env)
