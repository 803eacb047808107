"""Reading and patching what the loader reads in one ELF file."""

import mmap
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from auditwheel.elfutils import elf_find_versioned_symbols
from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

_MACHINES = {"x86_64": "EM_X86_64", "aarch64": "EM_AARCH64"}
# The last instructions of the trampoline that GCC writes onto the stack for a nested function.
_TRAMPOLINES = {
    "x86_64": re.compile(rb"\x49\xff\xe3\x90"),
    "aarch64": re.compile(rb"[\x91\xb1]\x00\x00\x58[\xb2\xd2]\x00\x00\x58\x20\x02\x1f\xd6"),
}


@dataclass(frozen=True)
class Elf:
    path: Path
    soname: str | None
    needed: tuple[str, ...]
    runpath: tuple[str, ...]
    inherited: bool
    """Whether `runpath` is a DT_RPATH, which the libraries that this one loads search too."""
    versions: frozenset[tuple[str, str]]
    """The symbol versions that it needs, each after the library that defines it."""
    needless_exec_stack: bool


def read_elf(path: Path, machine: str) -> Elf | None:
    """None for all but a dynamically linked file for `machine`; the gate judges the others."""
    try:
        with path.open("rb") as stream:
            elf: Any = ELFFile(stream)
            segments = list(elf.iter_segments()) if elf["e_machine"] == _MACHINES[machine] else []
            dynamic = [s for s in segments if s["p_type"] == "PT_DYNAMIC" and s["p_filesz"]]
            if not dynamic:
                return None
            tags = list(dynamic[0].iter_tags())
            needed, soname, rpath, runpath = (
                [getattr(tag, kind) for tag in tags if tag.entry.d_tag == f"DT_{kind.upper()}"]
                for kind in ("needed", "soname", "rpath", "runpath")
            )
            stack = [s["p_flags"] for s in segments if s["p_type"] == "PT_GNU_STACK"]
            executable = bool(stack[0] & 1) if stack else machine == "x86_64"
            return Elf(
                path=path,
                soname=soname[0] if soname else None,
                needed=tuple(needed),
                runpath=tuple(entry for text in runpath or rpath for entry in text.split(":")),
                inherited=bool(rpath and not runpath),
                versions=frozenset(elf_find_versioned_symbols(elf)),
                needless_exec_stack=executable and not _has_trampoline(elf, machine),
            )
    except ELFError:
        return None


def _has_trampoline(elf: Any, machine: str) -> bool:
    # Not every section: compressed device code holds any four bytes by chance.
    names = (".text",) if machine == "x86_64" else (".text", ".rodata")
    with mmap.mmap(elf.stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return any(
            _TRAMPOLINES[machine].search(
                data, each["sh_offset"], each["sh_offset"] + each["sh_size"]
            )
            for each in map(elf.get_section_by_name, names)
            if each
        )


def patch(
    elf: Elf, path: Path, runpath: list[str], renamed: dict[str, str | None], soname: str | None
) -> None:
    """Change the file at `path`, which is `elf` or its copy. A library renamed None is dropped."""
    options = ["--set-soname", soname] if soname else []
    for old, new in renamed.items():
        options += ["--replace-needed", old, new] if new else ["--remove-needed", old]
    if tuple(runpath) != elf.runpath:
        options += ["--set-rpath", ":".join(runpath)] if runpath else ["--remove-rpath"]
        options += ["--force-rpath"] if runpath and elf.inherited else []
    for run in (["--clear-execstack"] if elf.needless_exec_stack else [], options):
        if run:
            done = subprocess.run(["patchelf", *run, path], capture_output=True, text=True)
            if done.returncode:
                raise SystemExit(f"error: cannot patch {path.name}: {done.stderr.strip()}")


def unshare_symbols(path: Path) -> None:
    """Turn a library's process-wide (GNU_UNIQUE) symbols into ordinary weak ones.

    Two copies of libstdc++ would otherwise share some of their locale state but not all of it,
    and crash at the first formatted number.
    """
    with path.open("r+b") as stream:
        table: Any = ELFFile(stream).get_section_by_name(".dynsym")
        with mmap.mmap(stream.fileno(), 0) as data:
            start = table["sh_offset"]
            for info in range(start + 4, start + table["sh_size"], table["sh_entsize"]):
                if data[info] >> 4 == 10:
                    data[info] = 2 << 4 | data[info] & 15
