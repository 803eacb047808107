"""An ELF file's dynamic section, and the tables that it points to.

The loader never looks at section headers, so nothing here does.
"""

import struct
import sys
from array import array
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from pipeline.wheel.blob import Damaged, Strings
from pipeline.wheel.elf_tables import MOST_SYMBOLS, Elf, Segment, round_up

_DT_NEEDED, _DT_PLTRELSZ, _DT_HASH, _DT_STRTAB, _DT_SYMTAB = 1, 2, 4, 5, 6
_DT_RELA, _DT_RELASZ, _DT_STRSZ, _DT_SONAME, _DT_RPATH = 7, 8, 10, 14, 15
_DT_REL, _DT_RELSZ, _DT_PLTREL, _DT_JMPREL, _DT_RUNPATH = 17, 18, 20, 23, 29
_DT_GNU_HASH, _DT_VERSYM, _DT_FLAGS_1, _DT_VERNEED = 0x6FFFFEF5, 0x6FFFFFF0, 0x6FFFFFFB, 0x6FFFFFFE
_DT_VERDEF = 0x6FFFFFFC
_DF_1_PIE = 0x08000000
_STB_LOCAL, _STB_WEAK, _VER_FLG_WEAK = 0, 2, 2
_MOST_ENTRIES = 1 << 14
_MOST_VERSIONS = 1024
_ROWS_AT_ONCE = 1 << 16
_PAGE = 1 << 12
# By ELF machine: the relocation that gives a thread's variable a fixed place (initial-exec TLS).
_FIXED_TLS_RELOCATION = {3: 14, 21: 73, 22: 56, 40: 19, 62: 18, 183: 1030, 243: 11, 258: 11}


class VersionNeed(NamedTuple):
    file: str
    version: str
    weak: bool


class Symbols(NamedTuple):
    imports: dict[str, str | None]
    """Those that must be found, each with the library that its version names, if it has one."""
    exports: list[str]
    has_static_tls: bool
    """Whether its own thread-local variables need a fixed place."""
    static_tls_imports: list[str]
    """The thread-local variables of other libraries for which it needs a fixed place."""


class Dynamic:
    def __init__(self, elf: Elf, segment: Segment, loads: list[Segment]) -> None:
        self._elf = elf
        self._loads = loads
        layout = elf.order + ("qQ" if elf.wide else "iI")
        count = min(segment.size // struct.calcsize(layout), _MOST_ENTRIES)
        start = self._offset(segment.address)
        self._entries = []
        for tag, value in elf.blob.table(layout, start, count, "the dynamic section"):
            if tag == 0:
                break
            self._entries.append((tag, value))
        self._tags: dict[int, int] = dict(self._entries)
        if _DT_STRTAB not in self._tags:
            raise Damaged("the dynamic section has no string table")
        size = self._tags.get(_DT_STRSZ, 0)
        self._strings = Strings(elf.blob.read(self._table(_DT_STRTAB), size, "the string table"))

    @property
    def soname(self) -> str | None:
        return self._strings[self._tags[_DT_SONAME]] if _DT_SONAME in self._tags else None

    @property
    def is_program(self) -> bool:
        return bool(self._tags.get(_DT_FLAGS_1, 0) & _DF_1_PIE)

    @property
    def needed(self) -> tuple[str, ...]:
        names = (self._strings[value] for tag, value in self._entries if tag == _DT_NEEDED)
        return tuple(dict.fromkeys(names))

    @property
    def has_runpath(self) -> bool:
        return _DT_RUNPATH in self._tags

    @property
    def search(self) -> tuple[str, ...]:
        """The loader ignores a wholly empty path, but not an empty entry in a longer one."""
        offset = self._tags.get(_DT_RUNPATH, self._tags.get(_DT_RPATH))
        path = "" if offset is None else self._strings[offset]
        return tuple(dict.fromkeys(path.split(":"))) if path else ()

    @cached_property
    def version_needs(self) -> dict[int, VersionNeed]:
        """By the index with which symbols refer to them."""
        if _DT_VERNEED not in self._tags:
            return {}
        needs = {}
        for at, (file, first_version) in self._linked_list(self._table(_DT_VERNEED), "4xIII"):
            for _, (flags, index, name) in self._linked_list(at + first_version, "4xHHII"):
                weak = bool(flags & _VER_FLG_WEAK)
                needs[index & 0x7FFF] = VersionNeed(self._strings[file], self._strings[name], weak)
        return needs

    @property
    def defined_versions(self) -> frozenset[str]:
        if _DT_VERDEF not in self._tags:
            return frozenset()
        names = set()
        for at, (first_name,) in self._linked_list(self._table(_DT_VERDEF), "12xII"):
            (name,) = self._elf.blob.unpack(self._elf.order + "I", at + first_name, "a version")
            names.add(self._strings[name])
        return frozenset(names)

    def symbols(self) -> Symbols:
        if _DT_SYMTAB not in self._tags:
            return Symbols({}, [], False, [])
        used, thread_local = self._relocated_symbols()
        count = max(self._hashed_symbol_count(), max(used, default=0) + 1)
        rows = self._elf.symbols(self._table(_DT_SYMTAB), count)
        versions = array("H", bytes(2 * count))
        if _DT_VERSYM in self._tags:
            versions = self._numbers("H", self._table(_DT_VERSYM), count, "the symbols' versions")
        imports, exports, static_tls_imports = {}, [], []
        has_static_tls = 0 in thread_local
        for index, (name, info, _, section) in enumerate(rows):
            binding = info >> 4
            if section:
                has_static_tls = has_static_tls or index in thread_local
                if binding != _STB_LOCAL:
                    exports.append(self._strings[name])
            # The loader looks up only the symbols that a relocation uses.
            elif name and binding != _STB_WEAK and index in used:
                need = self.version_needs.get(versions[index] & 0x7FFF)
                imports[self._strings[name]] = need.file if need else None
                if index in thread_local:
                    static_tls_imports.append(self._strings[name])
        return Symbols(imports, exports, has_static_tls, static_tls_imports)

    def _linked_list(self, at: int, layout: str) -> Iterator[tuple[int, list[int]]]:
        """Each record's offset and fields. Its last field is the distance to the next."""
        for _ in range(_MOST_VERSIONS):
            *fields, step = self._elf.blob.unpack(self._elf.order + layout, at, "a symbol version")
            yield at, fields
            if not step:
                return
            at += step
        raise Damaged(
            f"it has a list of over {_MOST_VERSIONS:,} symbol versions, which is the limit"
        )

    def _hashed_symbol_count(self) -> int:
        """The symbol table has no stated size: it ends with its hash table's last symbol."""
        blob, order, what = self._elf.blob, self._elf.order, "the hash table"
        if _DT_GNU_HASH not in self._tags:
            if _DT_HASH not in self._tags:
                return 0
            return int(blob.unpack(order + "4xI", self._table(_DT_HASH), what)[0])
        at = self._table(_DT_GNU_HASH)
        bucket_count, first_hashed, filter_words = blob.unpack(order + "III", at, what)
        buckets_at = at + 16 + filter_words * (8 if self._elf.wide else 4)
        last = max(self._numbers("I", buckets_at, bucket_count, what), default=0)
        if last < first_hashed:
            return int(first_hashed)
        chains_at = buckets_at + 4 * (bucket_count - first_hashed)
        while last < MOST_SYMBOLS:
            (link,) = blob.unpack(order + "I", chains_at + 4 * last, what)
            if link & 1:  # the end of the chain
                break
            last += 1
        return last + 1

    def _relocated_symbols(self) -> tuple[set[int], set[int]]:
        """The indexes of all symbols that relocations use, and of those used as static TLS."""
        used: set[int] = set()
        thread_local: set[int] = set()
        tls_kind = _FIXED_TLS_RELOCATION.get(self._elf.machine, -1)
        shift = 32 if self._elf.wide else 8
        for infos in self._relocation_infos():
            # Most rows are alike: relative relocations, which name no symbol.
            for info in set(infos):
                symbol, kind = divmod(info, 1 << shift)
                used.add(symbol)
                if kind == tls_kind:
                    thread_local.add(symbol)
        return used, thread_local

    def _relocation_infos(self) -> Iterator["array[int]"]:
        """The r_info column of each relocation table, a piece at a time."""
        word, word_size = ("Q", 8) if self._elf.wide else ("I", 4)
        plt_columns = 3 if self._tags.get(_DT_PLTREL) == _DT_RELA else 2
        tables = (
            (_DT_RELA, _DT_RELASZ, 3),
            (_DT_REL, _DT_RELSZ, 2),
            (_DT_JMPREL, _DT_PLTRELSZ, plt_columns),
        )
        for address_tag, size_tag, columns in tables:
            row_size = columns * word_size
            rows = self._tags.get(size_tag, 0) // row_size if address_tag in self._tags else 0
            for first in range(0, rows, _ROWS_AT_ONCE):
                at = self._table(address_tag) + first * row_size
                count = min(rows - first, _ROWS_AT_ONCE) * columns
                yield self._numbers(word, at, count, "the relocations")[1::columns]

    def _numbers(self, kind: str, offset: int, count: int, what: str) -> "array[int]":
        numbers: array[int] = array(kind)
        numbers.frombytes(self._elf.blob.read(offset, count * numbers.itemsize, what))
        if (self._elf.order == "<") != (sys.byteorder == "little"):
            numbers.byteswap()
        return numbers

    def _table(self, tag: int) -> int:
        return self._offset(self._tags[tag])

    def _offset(self, address: int) -> int:
        # Where segments overlap, the last one mapped is the one that the loader sees.
        for load in reversed(self._loads):
            end = load.address + load.size
            if load.memory_size == load.size:
                # Whole pages are mapped, and patchelf has left tables in the rest of the last one.
                end = round_up(end, _PAGE)
            if load.address <= address < end:
                return address - load.address + load.offset
        raise Damaged("the dynamic section points outside every segment")
