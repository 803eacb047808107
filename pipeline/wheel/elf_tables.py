"""Read the header, segments, sections and symbols of an ELF file: a host binary or a cubin.

pyelftools is not used because it is too slow. Importing it and walking the symbols would take
longer than unpacking the wheel. The tests compare this reader with pyelftools.
"""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from pipeline.wheel.blob import Blob, Damaged, StringTable

MAGIC = b"\x7fELF"
MAX_SYMBOLS = 1_000_000

_HEADER_SIZE = 64
_NOTE_HEADER_SIZE = 12
_ELFCLASS32 = 1
_ELFCLASS64 = 2
_ELFDATA2LSB = 1
_ELFDATA2MSB = 2
_SHN_XINDEX = 0xFFFF


class Segment(NamedTuple):
    kind: int
    flags: int
    offset: int
    address: int
    size: int
    """The size in the file."""
    memory_size: int
    align: int


class Section(NamedTuple):
    name_offset: int
    kind: int
    offset: int
    size: int
    link: int
    """The index of a related section. For a symbol table, this is its string table."""


class Note(NamedTuple):
    owner: bytes
    kind: int
    content: bytes


class Elf:
    """An ELF file. The header is read at once, and each table when it is asked for."""

    def __init__(self, blob: Blob) -> None:
        self.blob = blob
        header = blob.peek(0, _HEADER_SIZE)
        if not header.startswith(MAGIC) or len(header) < _HEADER_SIZE:
            raise Damaged("its ELF header is missing or incomplete")
        elf_class, encoding = header[4:6]
        if elf_class not in (_ELFCLASS32, _ELFCLASS64):
            raise Damaged("its ELF header has an unknown word size")
        if encoding not in (_ELFDATA2LSB, _ELFDATA2MSB):
            raise Damaged("its ELF header has an unknown byte order")
        self.is_64_bit = elf_class == _ELFCLASS64
        self.byte_order = "<" if encoding == _ELFDATA2LSB else ">"
        self.abi_version = header[8]
        layout = self.choose_layout(elf64="HHI8xQQ8xH2xHH", elf32="HHI4xII8xH2xHH")
        (
            self.kind,
            self.machine,
            self.version,
            self._segments_offset,
            self._sections_offset,
            self._segment_count,
            self._section_count,
            self._section_names_index,
        ) = struct.unpack_from(layout, header, 16)
        self._symbol_layout = self.choose_layout(elf64="IBBH16x", elf32="I8xBBH")
        self.symbol_size = struct.calcsize(self._symbol_layout)

    def choose_layout(self, *, elf64: str, elf32: str) -> str:
        """Return the `struct` format for this file's word size and byte order."""
        return self.byte_order + (elf64 if self.is_64_bit else elf32)

    def segments(self) -> list[Segment]:
        layout = self.choose_layout(elf64="IIQQ8xQQQ", elf32="III4xIIII")
        what = "the table of segments"
        rows = self.blob.unpack_table(layout, self._segments_offset, self._segment_count, what)
        if self.is_64_bit:
            return [Segment(*row) for row in rows]
        # A 32-bit file has the flags in a different place.
        return [
            Segment(kind, flags, offset, address, size, memory_size, align)
            for kind, offset, address, size, memory_size, flags, align in rows
        ]

    def sections(self) -> list[Section]:
        if not self._sections_offset:
            return []
        layout = self.choose_layout(elf64="II16xQQI20x", elf32="II8xIII12x")
        what = "the table of sections"
        count = self._section_count
        if count == 0:
            # A count that is too large for the header is stored as the size of the first section.
            first = Section(*self.blob.unpack(layout, self._sections_offset, what))
            count = first.size
        rows = self.blob.unpack_table(layout, self._sections_offset, count, what)
        return list(map(Section._make, rows))

    def named_sections(self) -> list[tuple[str, Section]]:
        """List each section with its name. Several sections can have the same name."""
        sections = self.sections()
        if not sections:
            return []
        index = self._section_names_index
        if index == _SHN_XINDEX:
            # An index that is too large for the header is stored as the link of the first section.
            index = sections[0].link
        if index >= len(sections):
            raise Damaged("the table of section names is missing")
        names = StringTable(self.read_section(sections[index], "the table of section names"))
        return [(names[section.name_offset], section) for section in sections]

    def read_section(self, section: Section, what: str) -> bytes:
        return self.blob.read(section.offset, section.size, what)

    def symbols(self, offset: int, count: int) -> Iterator[tuple[int, int, int, int]]:
        """Yield st_name, st_info, st_other and st_shndx for each symbol.

        These are plain tuples for speed: a library can have 100,000 symbols.
        """
        if count > MAX_SYMBOLS:
            raise Damaged(f"it has over {MAX_SYMBOLS:,} symbols, which is the limit")
        return self.blob.unpack_table(self._symbol_layout, offset, count, "the symbol table")

    def parse_notes(self, data: bytes, align: int) -> Iterator[Note]:
        offset = 0
        while offset + _NOTE_HEADER_SIZE <= len(data):
            owner_size, size, kind = struct.unpack_from(self.byte_order + "III", data, offset)
            owner_start = offset + _NOTE_HEADER_SIZE
            owner = data[owner_start : owner_start + owner_size].rstrip(b"\0")
            content_start = round_up(owner_start + owner_size, align)
            yield Note(owner, kind, data[content_start : content_start + size])
            offset = round_up(content_start + size, align)


def round_up(number: int, multiple: int) -> int:
    return (number + multiple - 1) // multiple * multiple
