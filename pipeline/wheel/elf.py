"""ELF files, as the dynamic loader sees them.

pyelftools would take longer to import and to walk the symbols than the wheel takes to inflate.
The tests hold this reader to its answers.
"""

import struct
from collections.abc import Iterator
from dataclasses import replace
from typing import Literal, NamedTuple

from pipeline.wheel.blob import Blob, Damaged, Strings
from pipeline.wheel.facts import Binary

MAGIC = b"\x7fELF"

_MACHINES = {3: "i686", 21: "ppc64", 22: "s390x", 40: "armv7l", 62: "x86_64", 183: "aarch64"} | {
    243: "riscv64",
    258: "loongarch64",
}
# CUDA, Intel and AMD GPUs, and BPF: such a file is data to the machine that holds it.
_DEVICES = (190, 205, 224, 247)
_ET_EXEC, _ET_DYN = 2, 3
_PT_LOAD, _PT_DYNAMIC, _PT_INTERP, _PT_NOTE, _PT_GNU_STACK = 1, 2, 3, 4, 0x6474E551
_DT_NEEDED, _DT_STRTAB, _DT_STRSZ, _DT_SONAME, _DT_RPATH, _DT_RUNPATH = 1, 5, 10, 14, 15, 29
_DT_FLAGS_1, _DT_VERNEED, _DT_VERNEEDNUM = 0x6FFFFFFB, 0x6FFFFFFE, 0x6FFFFFFF
_DF_1_PIE = 0x08000000
_SHT_NOBITS, _SHT_DYNSYM, _SHT_VERSYM = 8, 11, 0x6FFFFFFF
_STB_WEAK, _VER_FLG_WEAK = 2, 2
_X86_ISA_1_NEEDED = 0xC0008002


class _Segment(NamedTuple):
    kind: int
    flags: int
    offset: int
    address: int
    size: int
    align: int


class _Section(NamedTuple):
    name: str
    kind: int
    offset: int
    size: int
    link: int


class _Elf:
    def __init__(self, blob: Blob) -> None:
        self.blob = blob
        width, order = blob.unpack("BB", 4, "the ELF header")
        if width not in (1, 2) or order not in (1, 2):
            raise Damaged("the ELF header names no word size or byte order")
        self.wide = width == 2
        self.order = "<" if order == 1 else ">"
        layout = "HH4x8xQQ8xH2xHH" if self.wide else "HH4x4xII8xH2xHH"
        header = blob.unpack(self.order + layout, 16, "the ELF header")
        self.kind, self.machine, self._phoff, self._shoff, self._phnum, *self._shnum = header

    def segments(self) -> list[_Segment]:
        layout = self.order + ("IIQQ8xQ8xQ" if self.wide else "III4xI4xII")
        rows = self.blob.table(layout, self._phoff, self._phnum, "the table of segments")
        if self.wide:
            return [_Segment(*row) for row in rows]
        return [_Segment(r[0], r[4], r[1], r[2], r[3], r[5]) for r in rows]

    def sections(self) -> list[_Section]:
        count, names = self._shnum
        if not self._shoff or not count:
            return []
        layout = self.order + ("II16xQQI20x" if self.wide else "II8xIII12x")
        rows = list(self.blob.table(layout, self._shoff, count, "the table of sections"))
        if names >= count:
            raise Damaged("the sections have no table of names")
        strings = Strings(self.blob.read(rows[names][2], rows[names][3], "the sections' names"))
        return [_Section(strings[row[0]], *row[1:]) for row in rows]


def read_elf(path: str, blob: Blob) -> tuple[Binary, dict[str, Blob]] | None:
    """The facts and the fatbin sections; None for a file that no loader would be given."""
    elf = _Elf(blob)
    if elf.machine in _DEVICES or (elf.kind in (1, 4) and not _named_as_library(path)):
        return None
    if elf.kind not in (_ET_EXEC, _ET_DYN):
        raise Damaged("it is neither a shared library nor a program")
    segments, sections = elf.segments(), elf.sections()
    if any(each.name == ".text" and each.kind == _SHT_NOBITS for each in sections):
        return None  # split debug information
    loads = [each for each in segments if each.kind == _PT_LOAD]
    if not loads:
        raise Damaged("it has no segment to load")
    for load in loads:
        blob.part(load.offset if load.size else 0, load.size, "a segment")
    machine = _MACHINES.get(elf.machine, f"ELF machine {elf.machine}")
    binary = Binary(
        path,
        "elf",
        "ppc64le" if machine == "ppc64" and elf.order == "<" else machine,
        blob.size,
        executable=elf.kind == _ET_EXEC,
        stack=_stack(segments),
        page_size=min(map(_page_size, loads)),
        x86_level=_x86_level(elf, segments) if machine == "x86_64" else 1,
    )
    if dynamic := next((each for each in segments if each.kind == _PT_DYNAMIC), None):
        binary = _with_dynamic(binary, elf, dynamic, segments, sections)
    fatbins = {
        each.name: blob.part(each.offset, each.size, f"section {each.name}")
        for each in sections
        if each.name in (".nv_fatbin", "__nv_relfatbin")
    }
    return binary, fatbins


def _named_as_library(path: str) -> bool:
    return path.endswith(".so") or ".so." in path


def _stack(segments: list[_Segment]) -> Literal["plain", "executable", "unmarked"]:
    flags = [each.flags for each in segments if each.kind == _PT_GNU_STACK]
    return "unmarked" if not flags else "executable" if flags[-1] & 1 else "plain"


def _page_size(load: _Segment) -> int:
    bits = load.align | (load.address - load.offset) | 1 << 16
    return bits & -bits


def _x86_level(elf: _Elf, segments: list[_Segment]) -> int:
    """The level that the binary says it needs. What it merely uses may be behind a CPU check."""
    marker = struct.pack("<II", _X86_ISA_1_NEEDED, 4)
    for note in [each for each in segments if each.kind == _PT_NOTE][:16]:
        data = elf.blob.peek(min(note.offset, elf.blob.size), min(note.size, 1 << 16))
        _, found, rest = data.partition(b"GNU\0")[2].partition(marker)
        if found and rest:
            return max(1, (rest[0] & 0xF).bit_length())
    return 1


def _with_dynamic(
    binary: Binary, elf: _Elf, dynamic: _Segment, segments: list[_Segment], sections: list[_Section]
) -> Binary:
    def offset(address: int) -> int:
        for each in segments:
            if each.kind == _PT_LOAD and each.address <= address < each.address + each.size:
                return address - each.address + each.offset
        raise Damaged("the dynamic section points outside every segment")

    layout = elf.order + ("qQ" if elf.wide else "iI")
    count = min(dynamic.size // struct.calcsize(layout), 1 << 14)
    entries = []
    for tag, value in elf.blob.table(layout, dynamic.offset, count, "the dynamic section"):
        if tag == 0:
            break
        entries.append((tag, value))
    tags = dict(entries)
    if _DT_STRTAB not in tags:
        raise Damaged("the dynamic section has no string table")
    start = offset(tags[_DT_STRTAB])
    strings = Strings(elf.blob.read(start, tags.get(_DT_STRSZ, 0), "the string table"))
    search = tags.get(_DT_RUNPATH, tags.get(_DT_RPATH))
    started = any(each.kind == _PT_INTERP for each in segments) and not (
        _DT_SONAME in tags or _named_as_library(binary.path)
    )
    versions: frozenset[tuple[str, str]] = frozenset()
    if _DT_VERNEED in tags:
        first = offset(tags[_DT_VERNEED])
        versions = frozenset(_versions(elf, first, tags.get(_DT_VERNEEDNUM, 0), strings))
    imports, exports = _symbols(elf, sections, strings)
    return replace(
        binary,
        executable=binary.executable or started or bool(tags.get(_DT_FLAGS_1, 0) & _DF_1_PIE),
        soname=strings[tags[_DT_SONAME]] if _DT_SONAME in tags else None,
        needed=tuple(dict.fromkeys(strings[value] for tag, value in entries if tag == _DT_NEEDED)),
        search=() if search is None else tuple(dict.fromkeys(_entries(strings[search]))),
        inherited=_DT_RUNPATH not in tags,
        versions=versions,
        imports=frozenset(imports),
        unversioned=frozenset(name for name, versioned in imports.items() if not versioned),
        exports="\n".join(exports),
    )


def _entries(search: str) -> list[str]:
    """The loader ignores a path that is wholly empty, but not an empty entry in a longer one."""
    return search.split(":") if search else []


def _versions(elf: _Elf, at: int, count: int, strings: Strings) -> Iterator[tuple[str, str]]:
    what = "the table of symbol versions"
    for _ in range(min(count, 256)):
        names, file, first, following = elf.blob.unpack(elf.order + "2xHIII", at, what)
        entry = at + first
        for _ in range(min(names, 256)):
            flags, name, step = elf.blob.unpack(elf.order + "4xH2xII", entry, what)
            if not flags & _VER_FLG_WEAK:
                yield strings[file], strings[name]
            entry += step
        at += following


def _symbols(
    elf: _Elf, sections: list[_Section], strings: Strings
) -> tuple[dict[str, bool], list[str]]:
    """The imports, each with whether it has a version; and the exports."""
    tables = {each.kind: each for each in sections}
    if _SHT_DYNSYM not in tables:
        return {}, []
    layout = elf.order + ("IBxH16x" if elf.wide else "I8xBxH")
    count = tables[_SHT_DYNSYM].size // struct.calcsize(layout)
    if count > 1_000_000:
        raise Damaged("it has over 1,000,000 dynamic symbols, which is the limit")
    versions = b""
    if versym := tables.get(_SHT_VERSYM):
        versions = elf.blob.read(versym.offset, versym.size, "the symbols' versions")
    imports, exports = {}, []
    rows = elf.blob.table(layout, tables[_SHT_DYNSYM].offset, count, "the symbol table")
    for index, (name, info, section) in enumerate(rows):
        if section:
            exports.append(strings[name])
        elif name and info >> 4 != _STB_WEAK:
            version = versions[2 * index : 2 * index + 2]
            imports[strings[name]] = version not in (b"", b"\0\0", b"\1\0", b"\0\1")
    return imports, exports
