"""Read an ELF file's dynamic section, and the tables that it points to.

The dynamic loader never looks at section headers, so this module does not use them either.
"""

import struct
import sys
from array import array
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from pipeline.wheel.blob import Damaged, StringTable
from pipeline.wheel.elf_tables import MAX_SYMBOLS, Elf, Segment, round_up

# These names and values are those of elf.h.
_DT_NULL = 0
_DT_NEEDED = 1
_DT_PLTRELSZ = 2
_DT_HASH = 4
_DT_STRTAB = 5
_DT_SYMTAB = 6
_DT_RELA = 7
_DT_RELASZ = 8
_DT_STRSZ = 10
_DT_SONAME = 14
_DT_RPATH = 15
_DT_REL = 17
_DT_RELSZ = 18
_DT_PLTREL = 20
_DT_JMPREL = 23
_DT_RUNPATH = 29
_DT_GNU_HASH = 0x6FFFFEF5
_DT_VERSYM = 0x6FFFFFF0
_DT_FLAGS_1 = 0x6FFFFFFB
_DT_VERDEF = 0x6FFFFFFC
_DT_VERNEED = 0x6FFFFFFE
_DF_1_PIE = 0x08000000
_STB_LOCAL = 0
_STB_WEAK = 2
_VER_FLG_WEAK = 2

# For each ELF machine, the relocation type that needs static (initial-exec) thread-local storage.
_STATIC_TLS_RELOCATIONS = {
    3: 14,  # i686
    21: 73,  # ppc64
    22: 56,  # s390x
    40: 19,  # armv7l
    62: 18,  # x86_64
    183: 1030,  # aarch64
    243: 11,  # riscv64
    258: 11,  # loongarch64
}
_VERSION_INDEX_MASK = 0x7FFF
_PAGE_SIZE = 1 << 12
_MAX_ENTRIES = 1 << 14
_MAX_VERSIONS = 1024
_RELOCATIONS_PER_READ = 1 << 16


class VersionNeed(NamedTuple):
    """A symbol version that the file needs from a library, such as GLIBC_2.17 from libc.so.6."""

    file: str
    version: str
    is_weak: bool


@dataclass
class Symbols:
    """The dynamic symbols of a file."""

    imports: dict[str, str | None] = field(default_factory=dict)
    """The symbols that the loader must find. A versioned symbol maps to its version's library."""
    exports: list[str] = field(default_factory=list)
    has_static_tls: bool = False
    """Whether the thread-local variables that this file defines need static storage."""
    static_tls_imports: list[str] = field(default_factory=list)
    """The thread-local variables of other libraries that this file needs in static storage."""


class DynamicSection:
    """The part of an ELF file that tells the loader what the file needs and provides."""

    def __init__(self, elf: Elf, segment: Segment, load_segments: list[Segment]) -> None:
        self._elf = elf
        self._load_segments = load_segments
        self._entries = self._read_entries(segment)
        self._tags = dict(self._entries)
        if _DT_STRTAB not in self._tags:
            raise Damaged("the dynamic section has no string table")
        offset = self._table_offset(_DT_STRTAB)
        size = self._tags.get(_DT_STRSZ, 0)
        self._strings = StringTable(elf.blob.read(offset, size, "the string table"))

    def _read_entries(self, segment: Segment) -> list[tuple[int, int]]:
        """List the tag and the value of each entry. A tag such as DT_NEEDED can repeat."""
        layout = self._elf.choose_layout(elf64="qQ", elf32="iI")
        count = min(segment.size // struct.calcsize(layout), _MAX_ENTRIES)
        offset = self._file_offset(segment.address)
        entries = []
        for tag, value in self._elf.blob.unpack_table(layout, offset, count, "the dynamic section"):
            if tag == _DT_NULL:
                break
            entries.append((tag, value))
        return entries

    @property
    def soname(self) -> str | None:
        if _DT_SONAME not in self._tags:
            return None
        return self._strings[self._tags[_DT_SONAME]]

    @property
    def is_pie_program(self) -> bool:
        return bool(self._tags.get(_DT_FLAGS_1, 0) & _DF_1_PIE)

    @property
    def needed(self) -> tuple[str, ...]:
        names = [self._strings[value] for tag, value in self._entries if tag == _DT_NEEDED]
        return tuple(dict.fromkeys(names))

    @property
    def has_runpath(self) -> bool:
        return _DT_RUNPATH in self._tags

    @property
    def search_path(self) -> tuple[str, ...]:
        """The entries of RUNPATH, or of RPATH if the file has no RUNPATH."""
        tag = _DT_RUNPATH if self.has_runpath else _DT_RPATH
        if tag not in self._tags:
            return ()
        path = self._strings[self._tags[tag]]
        # The loader ignores an empty path. It does not ignore an empty entry in a longer path.
        if not path:
            return ()
        return tuple(dict.fromkeys(path.split(":")))

    @cached_property
    def version_needs(self) -> dict[int, VersionNeed]:
        """The needed versions, by the index that symbols use to refer to them."""
        if _DT_VERNEED not in self._tags:
            return {}
        needs = {}
        files = self._walk_version_list(self._table_offset(_DT_VERNEED), "4xIII")
        for record_offset, (file_name, distance_to_versions) in files:
            versions = self._walk_version_list(record_offset + distance_to_versions, "4xHHII")
            for _, (flags, index, version_name) in versions:
                needs[index & _VERSION_INDEX_MASK] = VersionNeed(
                    file=self._strings[file_name],
                    version=self._strings[version_name],
                    is_weak=bool(flags & _VER_FLG_WEAK),
                )
        return needs

    @property
    def defined_versions(self) -> frozenset[str]:
        if _DT_VERDEF not in self._tags:
            return frozenset()
        names = set()
        definitions = self._walk_version_list(self._table_offset(_DT_VERDEF), "12xII")
        for record_offset, (distance_to_name,) in definitions:
            (name_offset,) = self._unpack("I", record_offset + distance_to_name, "a version")
            names.add(self._strings[name_offset])
        return frozenset(names)

    def read_symbols(self) -> Symbols:
        if _DT_SYMTAB not in self._tags:
            return Symbols()
        relocated, static_tls = self._find_relocated_symbols()
        count = max(self._count_hashed_symbols(), max(relocated, default=0) + 1)
        rows = self._elf.symbols(self._table_offset(_DT_SYMTAB), count)
        version_indexes = self._read_version_indexes(count)

        # A relocation with symbol 0 refers to a variable in this file.
        symbols = Symbols(has_static_tls=0 in static_tls)
        for index, (name_offset, info, _, section_index) in enumerate(rows):
            binding = info >> 4
            if section_index:  # the symbol is defined in this file
                if index in static_tls:
                    symbols.has_static_tls = True
                if binding != _STB_LOCAL:
                    symbols.exports.append(self._strings[name_offset])
            # The loader looks up only the symbols that a relocation uses.
            elif name_offset and binding != _STB_WEAK and index in relocated:
                need = self.version_needs.get(version_indexes[index] & _VERSION_INDEX_MASK)
                name = self._strings[name_offset]
                symbols.imports[name] = need.file if need else None
                if index in static_tls:
                    symbols.static_tls_imports.append(name)
        return symbols

    def _read_version_indexes(self, count: int) -> "array[int]":
        """Return the version index of each symbol. All are 0 if the file has no versions."""
        if _DT_VERSYM not in self._tags:
            return array("H", bytes(2 * count))
        offset = self._table_offset(_DT_VERSYM)
        return self._read_array("H", offset, count, "the table of symbol versions")

    def _walk_version_list(self, offset: int, layout: str) -> Iterator[tuple[int, list[int]]]:
        """Yield the offset and the fields of each record in a linked list.

        The last field in `layout` is the distance to the next record, and is not yielded.
        """
        for _ in range(_MAX_VERSIONS):
            *fields, distance_to_next = self._unpack(layout, offset, "a symbol version")
            yield offset, fields
            if not distance_to_next:
                return
            offset += distance_to_next
        raise Damaged(f"it lists over {_MAX_VERSIONS:,} symbol versions, which is the limit")

    def _count_hashed_symbols(self) -> int:
        """Count the symbols from the hash table, because no entry gives the symbol table's size."""
        if _DT_GNU_HASH in self._tags:
            return self._count_gnu_hash_symbols()
        if _DT_HASH in self._tags:
            (count,) = self._unpack("4xI", self._table_offset(_DT_HASH), "the hash table")
            return count
        return 0

    def _count_gnu_hash_symbols(self) -> int:
        """Find the chain that starts last, and follow it to the last symbol."""
        what = "the hash table"
        offset = self._table_offset(_DT_GNU_HASH)
        bucket_count, first_hashed, bloom_words = self._unpack("III", offset, what)
        word_size = 8 if self._elf.is_64_bit else 4
        buckets_offset = offset + 16 + bloom_words * word_size
        last = max(self._read_array("I", buckets_offset, bucket_count, what), default=0)
        if last < first_hashed:
            return first_hashed
        chains_offset = buckets_offset + 4 * bucket_count
        while last < MAX_SYMBOLS:
            (link,) = self._unpack("I", chains_offset + 4 * (last - first_hashed), what)
            if link & 1:  # the lowest bit marks the end of a chain
                break
            last += 1
        return last + 1

    def _find_relocated_symbols(self) -> tuple[set[int], set[int]]:
        """Return two sets of symbol indexes: all that are relocated, and those in static TLS."""
        relocated: set[int] = set()
        static_tls: set[int] = set()
        static_tls_type = _STATIC_TLS_RELOCATIONS.get(self._elf.machine)
        # r_info has the symbol index in its high bits, and the relocation type in its low bits.
        type_bits = 32 if self._elf.is_64_bit else 8
        for infos in self._read_relocation_infos():
            # Most rows are equal, because relative relocations name no symbol.
            for info in set(infos):
                symbol, relocation_type = divmod(info, 1 << type_bits)
                relocated.add(symbol)
                if relocation_type == static_tls_type:
                    static_tls.add(symbol)
        return relocated, static_tls

    def _read_relocation_infos(self) -> Iterator["array[int]"]:
        """Yield the r_info column of every relocation table, in pieces of bounded size."""
        typecode, word_size = ("Q", 8) if self._elf.is_64_bit else ("I", 4)
        plt_columns = 3 if self._tags.get(_DT_PLTREL) == _DT_RELA else 2
        tables = (
            (_DT_RELA, _DT_RELASZ, 3),
            (_DT_REL, _DT_RELSZ, 2),
            (_DT_JMPREL, _DT_PLTRELSZ, plt_columns),
        )
        for address_tag, size_tag, columns in tables:
            if address_tag not in self._tags:
                continue
            row_size = columns * word_size
            row_count = self._tags.get(size_tag, 0) // row_size
            for first_row in range(0, row_count, _RELOCATIONS_PER_READ):
                offset = self._table_offset(address_tag) + first_row * row_size
                rows = min(row_count - first_row, _RELOCATIONS_PER_READ)
                words = self._read_array(typecode, offset, rows * columns, "a relocation table")
                yield words[1::columns]

    def _unpack(self, layout: str, offset: int, what: str) -> tuple[int, ...]:
        return self._elf.blob.unpack(self._elf.byte_order + layout, offset, what)

    def _read_array(self, typecode: str, offset: int, count: int, what: str) -> "array[int]":
        numbers: array[int] = array(typecode)
        numbers.frombytes(self._elf.blob.read(offset, count * numbers.itemsize, what))
        native_order = "<" if sys.byteorder == "little" else ">"
        if self._elf.byte_order != native_order:
            numbers.byteswap()
        return numbers

    def _table_offset(self, tag: int) -> int:
        """Return the file offset of the table that `tag` points to."""
        return self._file_offset(self._tags[tag])

    def _file_offset(self, address: int) -> int:
        # Where segments overlap, the loader sees the segment that it mapped last.
        for segment in reversed(self._load_segments):
            end = segment.address + segment.size
            if segment.memory_size == segment.size:
                # The loader maps whole pages, and patchelf can leave tables in the rest of the
                # last page.
                end = round_up(end, _PAGE_SIZE)
            if segment.address <= address < end:
                return address - segment.address + segment.offset
        raise Damaged("the dynamic section points outside every segment")
