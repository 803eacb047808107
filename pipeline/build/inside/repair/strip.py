"""Move the symbols of a Linux binary into a separate file, which a debugger finds by a debug link.

A debug link is a file name and a checksum. Unlike a build id, it needs nothing from the linker.
"""

import hashlib
import os
import shlex
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from elftools.common.exceptions import ELFError
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile

from ..results import StripOutcome

_LINE_SECTIONS = {".debug_line", ".zdebug_line"}
_LOADER_TABLES = {"PT_DYNAMIC", "PT_INTERP", "PT_TLS", "PT_GNU_EH_FRAME"}
_BLOCK_SIZE = 1 << 20


@dataclass(frozen=True)
class Stripper:
    tree: Path
    """The unpacked wheel."""
    symbols: Path
    """The folder for the symbol files. It gets the same layout as the wheel."""
    objcopy: str

    def strip(self, binary: Path) -> StripOutcome:
        """Strip the binary, unless that would lose or damage something."""
        try:
            with binary.open("rb") as stream:
                elf = ELFFile(stream)
                sections = {section.name for section in elf.iter_sections()}
                has_appended_data = _has_appended_data(elf)
        except ELFError:
            return StripOutcome.UNSAFE
        has_lines = bool(sections & _LINE_SECTIONS)
        # With a debug link, the binary's maker has already put its symbols in another file.
        if ".gnu_debuglink" in sections or not (has_lines or ".symtab" in sections):
            return StripOutcome.ALREADY_STRIPPED
        if has_appended_data or not self._split(binary):
            return StripOutcome.UNSAFE
        return StripOutcome.WITH_LINES if has_lines else StripOutcome.NAMES_ONLY

    def _split(self, binary: Path) -> bool:
        """Replace the binary with a stripped copy. Return False if the copy would be damaged."""
        # Debuggers look in `.debug` too. There, a package that lists its libraries sees no extras.
        folder = self.symbols / binary.parent.relative_to(self.tree) / ".debug"
        folder.mkdir(parents=True, exist_ok=True)
        symbols = folder / f"{binary.name}.debug"
        stripped = folder / f"{binary.name}.stripped"
        is_intact = (
            self._run("--only-keep-debug", binary, symbols)
            and self._run("--strip-all", f"--add-gnu-debuglink={symbols}", binary, stripped)
            and _describe_loaded(stripped) == _describe_loaded(binary)
        )
        if is_intact:
            shutil.copymode(binary, stripped)
            stripped.replace(binary)
        else:
            symbols.unlink(missing_ok=True)
            stripped.unlink(missing_ok=True)
        return is_intact

    def _run(self, *arguments: str | Path) -> bool:
        process = subprocess.run([self.objcopy, *arguments])
        # A signal, such as the one for running out of memory, says nothing about the binary.
        if process.returncode < 0:
            raise SystemExit(f"error: {self.objcopy} was killed by signal {-process.returncode}")
        return process.returncode == 0


def find_objcopy() -> str:
    """Return `$OBJCOPY`, or else the compiler's own objcopy, which knows its linker's output."""
    name = os.environ.get("OBJCOPY")
    if not name:
        ask_compiler = "${CXX:-c++} -print-prog-name=objcopy"
        answer = subprocess.run(["sh", "-c", ask_compiler], capture_output=True, text=True)
        name = answer.stdout.strip() or "objcopy"
    path = shutil.which(name)
    if not path:
        raise SystemExit(
            f"error: repair.strip needs the program {shlex.quote(name)}, which is not installed"
            "\n  fix: install binutils where the build runs, or set OBJCOPY in the recipe's env"
        )
    return path


def _has_appended_data(elf: Any) -> bool:
    """Return whether data follows the last part that the headers describe. objcopy drops it."""
    ends = [elf["e_shoff"] + elf.num_sections() * elf["e_shentsize"]]
    ends += [segment["p_offset"] + segment["p_filesz"] for segment in elf.iter_segments()]
    for section in elf.iter_sections():
        if section["sh_type"] != "SHT_NOBITS":
            ends.append(section["sh_offset"] + section["sh_size"])
    elf.stream.seek(max(ends))
    # Zeros are only padding, such as patchelf adds.
    while block := elf.stream.read(_BLOCK_SIZE):
        if any(block):
            return True
    return False


def _describe_loaded(path: Path) -> set[tuple[object, ...]]:
    """Describe what the loader puts into memory: the segments, and each section's bytes.

    objcopy lays a file out again. It can get that wrong, and still succeed, if patchelf or a
    similar tool has moved the file's sections.
    """
    facts: set[tuple[object, ...]] = set()
    with path.open("rb") as stream:
        elf: Any = ELFFile(stream)
        sections = [each for each in elf.iter_sections() if each["sh_flags"] & SH_FLAGS.SHF_ALLOC]
        for segment in elf.iter_segments():
            if segment["p_type"] == "PT_LOAD":
                facts.update(_describe_segment(stream, segment, sections))
            elif segment["p_type"] in _LOADER_TABLES:
                facts.add((segment["p_type"], segment["p_vaddr"], segment["p_memsz"]))
    return facts


def _describe_segment(
    stream: Any, segment: Any, sections: list[Any]
) -> Iterator[tuple[object, ...]]:
    """Describe a loaded segment, but not its size. objcopy may drop the padding at its end."""
    shift = segment["p_vaddr"] - segment["p_offset"]
    yield ("misalignment", segment["p_align"], shift % max(segment["p_align"], 1))
    for section in sections:
        address, size = section["sh_addr"], section["sh_size"]
        start = address - segment["p_vaddr"]
        if size and 0 <= start <= segment["p_memsz"] - size:
            # The loader fills the rest of the segment with zeros.
            size_in_file = min(size, segment["p_filesz"] - start)
            digest = _hash_range(stream, segment["p_offset"] + start, size_in_file)
            yield (section.name, address, size, segment["p_flags"], digest)


def _hash_range(stream: Any, offset: int, size: int) -> bytes:
    digest = hashlib.sha256()
    stream.seek(offset)
    for done in range(0, size, _BLOCK_SIZE):
        digest.update(stream.read(min(_BLOCK_SIZE, size - done)))
    return digest.digest()
