"""Read and patch the parts of an ELF file that the loader uses."""

import mmap
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

from .auditwheel_adapter import SymbolVersion, needed_symbol_versions

_MACHINES = {"x86_64": "EM_X86_64", "aarch64": "EM_AARCH64"}
# The last instructions of the trampoline that GCC writes onto the stack for a nested function.
_TRAMPOLINES = {
    "x86_64": re.compile(rb"\x49\xff\xe3\x90"),
    "aarch64": re.compile(rb"[\x91\xb1]\x00\x00\x58[\xb2\xd2]\x00\x00\x58\x20\x02\x1f\xd6"),
}
_PF_X = 1  # The flag of an executable segment.
# A symbol's `st_info` byte has the binding in its high half, and the type in its low half.
_ST_INFO_OFFSET = 4
_STB_WEAK = 2
_STB_GNU_UNIQUE = 10


@dataclass(frozen=True)
class Elf:
    path: Path
    soname: str | None
    needed: tuple[str, ...]
    runpath: tuple[str, ...]
    uses_rpath: bool
    """Whether `runpath` is a DT_RPATH. The libraries that this file loads search a DT_RPATH too."""
    versions: frozenset[SymbolVersion]
    """The symbol versions that the file needs."""
    needless_exec_stack: bool
    """Whether the file asks for an executable stack, but has no trampoline that needs one."""


def read_elf(path: Path, machine: str) -> Elf | None:
    """Read a dynamically linked file for `machine`.

    Return None for any other file. Repair leaves those for the gate to check.
    """
    try:
        with path.open("rb") as stream:
            return _parse(path, ELFFile(stream), machine)
    except ELFError:
        return None


def _parse(path: Path, elf: Any, machine: str) -> Elf | None:
    if elf["e_machine"] != _MACHINES[machine]:
        return None
    segments = list(elf.iter_segments())
    dynamic = [s for s in segments if s["p_type"] == "PT_DYNAMIC" and s["p_filesz"]]
    if not dynamic:
        return None
    tags = list(dynamic[0].iter_tags())

    def tag_values(kind: str) -> list[str]:
        return [getattr(tag, kind) for tag in tags if tag.entry.d_tag == f"DT_{kind.upper()}"]

    sonames, rpaths, runpaths = tag_values("soname"), tag_values("rpath"), tag_values("runpath")
    folders: list[str] = []
    for text in runpaths or rpaths:
        folders += text.split(":")
    exec_stack = _asks_for_exec_stack(segments, machine)
    return Elf(
        path=path,
        soname=sonames[0] if sonames else None,
        needed=tuple(tag_values("needed")),
        runpath=tuple(folders),
        uses_rpath=bool(rpaths) and not runpaths,
        versions=needed_symbol_versions(elf),
        needless_exec_stack=exec_stack and not _has_trampoline(elf, machine),
    )


def _asks_for_exec_stack(segments: list[Any], machine: str) -> bool:
    for segment in segments:
        if segment["p_type"] == "PT_GNU_STACK":
            return bool(segment["p_flags"] & _PF_X)
    # Without that segment, the stack is executable by default on x86_64.
    return machine == "x86_64"


def _has_trampoline(elf: Any, machine: str) -> bool:
    # Other sections are skipped, because compressed device code holds any four bytes by chance.
    names = (".text",) if machine == "x86_64" else (".text", ".rodata")
    with mmap.mmap(elf.stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
        for name in names:
            section = elf.get_section_by_name(name)
            if section:
                start = section["sh_offset"]
                if _TRAMPOLINES[machine].search(data, start, start + section["sh_size"]):
                    return True
    return False


def patch(
    elf: Elf, path: Path, runpath: list[str], renamed: dict[str, str | None], soname: str | None
) -> None:
    """Patch the file at `path`, which is `elf` or a copy of it.

    `renamed` maps a needed library to its new name, or to None to remove the link.
    """
    if elf.needless_exec_stack:
        _run_patchelf(["--clear-execstack"], path)
    options = ["--set-soname", soname] if soname else []
    for old, new in renamed.items():
        options += ["--replace-needed", old, new] if new else ["--remove-needed", old]
    if tuple(runpath) != elf.runpath:
        options += ["--set-rpath", ":".join(runpath)] if runpath else ["--remove-rpath"]
        if runpath and elf.uses_rpath:
            options.append("--force-rpath")
    if options:
        _run_patchelf(options, path)


def _run_patchelf(options: list[str], path: Path) -> None:
    process = subprocess.run(["patchelf", *options, path], capture_output=True, text=True)
    if process.returncode:
        raise SystemExit(f"error: cannot patch {path.name}: {process.stderr.strip()}")


def weaken_unique_symbols(path: Path) -> None:
    """Turn a library's process-wide (GNU_UNIQUE) symbols into ordinary weak ones.

    Otherwise two copies of libstdc++ would share only a part of their locale state, and would
    crash when they first format a number.
    """
    with path.open("r+b") as stream:
        table: Any = ELFFile(stream).get_section_by_name(".dynsym")
        start = table["sh_offset"]
        end = start + table["sh_size"]
        with mmap.mmap(stream.fileno(), 0) as data:
            for info in range(start + _ST_INFO_OFFSET, end, table["sh_entsize"]):
                if data[info] >> 4 == _STB_GNU_UNIQUE:
                    data[info] = (_STB_WEAK << 4) | (data[info] & 0xF)
