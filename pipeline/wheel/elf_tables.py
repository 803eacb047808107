"""The header, segments, sections and symbols of an ELF file: a host library or a cubin.

pyelftools would take longer to import and to walk the symbols than the wheel takes to inflate.
The tests compare this reader with it.
"""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from pipeline.wheel.blob import Blob, Damaged, Strings

MAGIC = b"\x7fELF"
MOST_SYMBOLS = 1_000_000
_SEE_FIRST_SECTION = 0xFFFF


class Segment(NamedTuple):
    kind: int
    flags: int
    offset: int
    address: int
    size: int
    memory_size: int
    align: int


class Section(NamedTuple):
    name_offset: int
    kind: int
    offset: int
    size: int
    link: int


class Note(NamedTuple):
    owner: bytes
    kind: int
    content: bytes


class Elf:
    def __init__(self, blob: Blob) -> None:
        self.blob = blob
        self._header = blob.peek(0, 64)
        if not self._header.startswith(MAGIC) or len(self._header) < 64:
            raise Damaged("it has no whole ELF header")
        width, order = self._header[4:6]
        if width not in (1, 2) or order not in (1, 2):
            raise Damaged("the ELF header names no word size or byte order")
        self.wide = width == 2
        self.order = "<" if order == 1 else ">"
        self.abi_version = self._header[8]
        layout = self.order + ("HHI8xQQ8xH2xHH" if self.wide else "HHI4xII8xH2xHH")
        (
            self.kind,
            self.machine,
            self.version,
            self._segments_at,
            self._sections_at,
            self._segment_count,
            self._section_count,
            self._names_index,
        ) = struct.unpack_from(layout, self._header, 16)
        self._symbol_layout = self.order + ("IBBH16x" if self.wide else "I8xBBH")
        self.symbol_size = struct.calcsize(self._symbol_layout)

    def segments(self) -> list[Segment]:
        layout = self.order + ("IIQQ8xQQQ" if self.wide else "III4xIIII")
        what = "the table of segments"
        rows = self.blob.table(layout, self._segments_at, self._segment_count, what)
        if self.wide:
            return [Segment(*row) for row in rows]
        return [
            Segment(kind, flags, offset, address, size, memory_size, align)
            for kind, offset, address, size, memory_size, flags, align in rows
        ]

    def sections(self) -> list[Section]:
        if not self._sections_at:
            return []
        layout = self.order + ("II16xQQI20x" if self.wide else "II8xIII12x")
        what = "the table of sections"
        # A count too large for the header is in the first section's size.
        count = self._section_count or self.blob.unpack(layout, self._sections_at, what)[3]
        return list(map(Section._make, self.blob.table(layout, self._sections_at, count, what)))

    def named_sections(self) -> list[tuple[str, Section]]:
        sections = self.sections()
        if not sections:
            return []
        index = sections[0].link if self._names_index == _SEE_FIRST_SECTION else self._names_index
        if index >= len(sections):
            raise Damaged("the sections have no table of names")
        names = Strings(self.content(sections[index], "the sections' names"))
        return [(names[section.name_offset], section) for section in sections]

    def content(self, section: Section, what: str) -> bytes:
        return self.blob.read(section.offset, section.size, what)

    def symbols(self, offset: int, count: int) -> Iterator[tuple[int, int, int, int]]:
        """Each symbol's st_name, st_info, st_other and st_shndx."""
        if count > MOST_SYMBOLS:
            raise Damaged(f"it has over {MOST_SYMBOLS:,} symbols, which is the limit")
        return self.blob.table(self._symbol_layout, offset, count, "the symbol table")

    def notes(self, data: bytes, align: int = 4) -> Iterator[Note]:
        at = 0
        while at + 12 <= len(data):
            owner_size, size, kind = struct.unpack_from(self.order + "III", data, at)
            owner = data[at + 12 : at + 12 + owner_size].rstrip(b"\0")
            start = round_up(at + 12 + owner_size, align)
            yield Note(owner, kind, data[start : start + size])
            at = round_up(start + size, align)


def round_up(number: int, step: int) -> int:
    return number + -number % step
