"""`repair.strip`, judged by loading the binaries and by asking addr2line for their lines."""

import subprocess
from types import SimpleNamespace

import pytest

from pipeline.build.debug_symbols import warn_of_missing_symbols
from pipeline.build.inside.repair.strip import Stripper
from pipeline.build.inside.results import RepairReport, StripOutcome
from pipeline.record import symbols_path
from tests.support.native import (
    install,
    job_for,
    library,
    make_wheel,
    member,
    output,
    patchelf_folder,
    repaired,
)
from tests.support.symbols import site_packages, source_line, unpack_symbols

LOADER = """import ctypes, os
core = ctypes.CDLL(os.path.join(os.path.dirname(__file__), "libcore.so"))
"""
ANSWER = "import pkg; print(pkg.core.answer())"
CORE = """#line 70
int helper(); static int hidden_one() { return 1; }
int answer() { return helper() + hidden_one(); }
"""
HELPER = "#line 30\nint helper() { return 41; }"
STRIPPING = job_for(repair={"strip": True})


def wheel_with(folder, *flags):
    """A wheel whose library needs another one, so that repair must vendor and patch."""
    helper = library(folder / "libhelper.so", HELPER, *flags)
    core = library(folder / "libcore.so", CORE, helper, f"-Wl,-rpath,{folder}", *flags)
    return make_wheel(folder, {"pkg/__init__.py": LOADER, "pkg/libcore.so": core})


@pytest.mark.parametrize("flag", ["-Wl,--build-id", "-Wl,--build-id=none", "-fuse-ld=gold", "-gz"])
def test_an_address_in_the_installed_library_leads_to_its_line(tmp_path, flag):
    wheel, (vendored,) = repaired(wheel_with(tmp_path, "-g", flag), STRIPPING)
    python = install(wheel, tmp_path / "env")
    site = site_packages(python)
    assert output(python, "-c", ANSWER) == "42"
    assert b"hidden_one" not in member(wheel, "libcore.so")
    assert source_line(site / "pkg/libcore.so", "answer").startswith("??")

    unpack_symbols(wheel, site)
    assert source_line(site / "pkg/libcore.so", "answer") == "<stdin>:71"
    assert source_line(site / vendored.path, "helper") == "<stdin>:30"


def test_nothing_is_stripped_unless_the_recipe_asks(tmp_path):
    wheel, _ = repaired(wheel_with(tmp_path, "-g"))
    assert b"hidden_one" in member(wheel, "libcore.so")
    assert not symbols_path(wheel).exists()


def test_a_wheel_that_was_already_stripped_is_unchanged_and_has_no_symbols(tmp_path):
    built = wheel_with(tmp_path, "-s")
    wheel, _ = repaired(built, STRIPPING)
    assert wheel.read_bytes() == repaired(built)[0].read_bytes()
    assert not symbols_path(wheel).exists()


def test_the_symbols_follow_a_program_that_repair_moves(tmp_path):
    helper = library(tmp_path / "libhelper.so", HELPER)
    code = CORE + "int main() { return answer() - 42; }"
    command = ["g++", "-g", "-no-pie", "-rdynamic", "-x", "c", "-", "-x", "none", helper]
    command += [f"-Wl,-rpath,{tmp_path}", "-o", tmp_path / "tool"]
    subprocess.run(command, input=code.encode(), check=True)
    built = make_wheel(tmp_path, {"pkg-1.0.data/scripts/tool": tmp_path / "tool"})
    wheel, _ = repaired(built, STRIPPING)
    python = install(wheel, tmp_path / "env")
    output(python.with_name("tool"))
    unpack_symbols(wheel, site_packages(python))
    assert source_line(site_packages(python) / "pkg.scripts/tool", "answer") == "<stdin>:71"


def test_a_library_that_the_project_patched_can_be_stripped(tmp_path):
    core = library(tmp_path / "libcore.so", CORE + HELPER, "-g")
    patchelf = patchelf_folder() / "patchelf"
    subprocess.run([patchelf, "--set-rpath", "$ORIGIN/" + "x" * 200, core], check=True)
    files = {"pkg/__init__.py": LOADER, "pkg/libcore.so": core}
    wheel, _ = repaired(make_wheel(tmp_path, files), STRIPPING)
    python = install(wheel, tmp_path / "env")
    assert output(python, "-c", ANSWER) == "42"
    unpack_symbols(wheel, site_packages(python))
    assert source_line(site_packages(python) / "pkg/libcore.so", "answer") == "<stdin>:71"


def strip(binary, objcopy="objcopy"):
    """Return the outcome, whether the binary changed, and the names of the symbol files."""
    before = binary.read_bytes()
    symbols = binary.parent / "symbols"
    outcome = Stripper(binary.parent, symbols, objcopy).strip(binary)
    names = [path.name for path in symbols.rglob("*") if path.is_file()]
    return outcome, binary.read_bytes() != before, names


def test_a_library_without_lines_keeps_its_function_names(tmp_path):
    core = library(tmp_path / "libcore.so", CORE)
    assert strip(core) == (StripOutcome.NAMES_ONLY, True, ["libcore.so.debug"])
    assert b"hidden_one" in (tmp_path / "symbols/.debug/libcore.so.debug").read_bytes()


def test_the_projects_own_debug_link_is_kept(tmp_path):
    core = library(tmp_path / "libcore.so", CORE, "-g")
    subprocess.run(["objcopy", "--only-keep-debug", core, tmp_path / "own"], check=True)
    subprocess.run(["objcopy", "-g", f"--add-gnu-debuglink={tmp_path}/own", core], check=True)
    assert strip(core) == (StripOutcome.ALREADY_STRIPPED, False, [])


def test_appended_data_is_not_lost(tmp_path):
    core = library(tmp_path / "libcore.so", CORE, "-g")
    core.write_bytes(core.read_bytes() + b"a payload")
    assert strip(core) == (StripOutcome.UNSAFE, False, [])


@pytest.mark.parametrize("script", ['objcopy -R .nv_fatbin "$@"', "exit 1"])
def test_a_library_that_objcopy_would_damage_is_left_alone(tmp_path, script):
    kernels = '__attribute__((section(".nv_fatbin"))) const char kernels[] = "kernels";'
    core = library(tmp_path / "libcore.so", CORE + kernels, "-g")
    faulty = tmp_path / "faulty-objcopy"
    faulty.write_text(f"#!/bin/sh\n{script}\n")
    faulty.chmod(0o755)
    assert strip(core, str(faulty)) == (StripOutcome.UNSAFE, False, [])


def test_a_missing_objcopy_is_explained(tmp_path):
    with pytest.raises(SystemExit, match=r"needs the program no-objcopy.*\n.*install binutils"):
        repaired(wheel_with(tmp_path), STRIPPING, env={"OBJCOPY": "no-objcopy"})


def test_the_user_hears_what_is_missing():
    said = []
    progress = SimpleNamespace(step=said.append, warn=said.append)
    stripped = {
        "fine.so": StripOutcome.WITH_LINES,
        "a.so": StripOutcome.ALREADY_STRIPPED,
        "b.so": StripOutcome.ALREADY_STRIPPED,
        "c.so": StripOutcome.NAMES_ONLY,
    }
    warn_of_missing_symbols(STRIPPING, RepairReport([], [], stripped), progress)
    macos = job_for("macos", repair={"strip": True})
    warn_of_missing_symbols(macos, RepairReport([], []), progress)
    no_lines, no_symbols, only_linux = said
    assert "no source lines for c.so; to get lines, compile with -g" in no_lines
    assert "no debug symbols for a.so (and 1 more)" in no_symbols
    assert "only for Linux" in only_linux
