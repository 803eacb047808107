"""The fatbin container: a run of fatbins, each a run of cubins and PTX."""

import struct
from collections.abc import Iterator
from functools import lru_cache
from typing import Literal, NamedTuple

from pipeline.cuda.arch import Arch, Capability
from pipeline.wheel.blob import Blob, Damaged
from pipeline.wheel.facts import Code

_MAGIC = 0xBA55ED50
_ENTRY = struct.Struct("<H2xIQI4xHHI8xQ8xQ")
_PTX, _CUBIN, _LINK_TIME_IR = 1, 2, 8
_ONLY_THIS_GPU, _THIS_FAMILY = 0x100000, 0x200000
_LZ4, _ZSTD, _OBFUSCATED = 0x2000, 0x8000, 0x10000
MOST_ENTRIES = 200_000


class Entry(NamedTuple):
    code: Code
    offset: int
    """Of its payload, in the section."""
    stored: int
    size: int
    """Once decompressed."""
    compression: Literal["zstd", "lz4"] | None
    obfuscated: bool = False
    link_time: bool = False
    """It is input to the device linker (-dlto). Its `code` says PTX, whose GPUs it can serve."""


def read_fatbins(section: Blob) -> Iterator[list[Entry]]:
    """Yield each fatbin's entries. Only headers are read."""
    at = total = 0
    while (at := _after_padding(section, at)) < section.size:
        magic, header, size = section.unpack("<I2xHQ", at, "a fatbin's header")
        if magic != _MAGIC or header < 16:
            raise Damaged(f"its device code has no fatbin at offset {at:#x}")
        end = at + header + size
        section.part(at, header + size, "a fatbin")
        at += header
        entries = []
        while True:
            total += 1
            if total > MOST_ENTRIES:
                raise Damaged(f"its fatbins have over {MOST_ENTRIES:,} entries, which is the limit")
            if at == end:
                break
            entry, at = _entry(section, at, end)
            entries.append(entry)
        yield entries


def _after_padding(section: Blob, at: int) -> int:
    step = 64
    while at < section.size:
        data = section.peek(at, step)
        if rest := data.lstrip(b"\0"):
            return at + len(data) - len(rest)
        at += len(data)
        step = 1 << 16
    return at


def _entry(section: Blob, at: int, end: int) -> tuple[Entry, int]:
    fields = _ENTRY.unpack(section.read(at, _ENTRY.size, "a fatbin's entry"))
    kind, header, padded, packed, minor, major, number, flags, size = fields
    start = at + header
    if header < 48 or start + padded > end:
        raise Damaged("an entry runs past the end of its fatbin")
    if kind not in (_PTX, _CUBIN, _LINK_TIME_IR):
        raise Damaged(f"a fatbin has an entry of kind {kind}, which this tool does not know")
    if not 10 <= number < 1000:
        raise Damaged(f"a fatbin has an entry for sm_{number}, which cannot be an arch")
    code = _code(kind, number, flags & (_ONLY_THIS_GPU | _THIS_FAMILY | _ZSTD), major, minor)
    obfuscated, link_time = bool(flags & _OBFUSCATED), kind == _LINK_TIME_IR
    if obfuscated or link_time:
        return Entry(code, start, padded, padded, None, obfuscated, link_time), start + padded
    if not flags & (_ZSTD | _LZ4):
        entry = Entry(code, start, padded, padded, None)
    elif 0 < packed <= padded:
        entry = Entry(code, start, packed, size, "zstd" if flags & _ZSTD else "lz4")
    else:
        raise Damaged(f"the compressed size of an entry for {code} does not fit it")
    if not _starts_well(entry, section.peek(start, min(entry.stored, 8))):
        raise Damaged(f"an entry for {code} does not hold what its header says")
    return entry, start + padded


@lru_cache(maxsize=1024)
def _code(kind: int, number: int, flags: int, major: int, minor: int) -> Code:
    suffix = "a" if flags & _ONLY_THIS_GPU else "f" if flags & _THIS_FAMILY else ""
    arch = Arch(Capability.from_number(number), suffix)
    return Code("cubin" if kind == _CUBIN else "ptx", arch, (major, minor), bool(flags & _ZSTD))


def _starts_well(entry: Entry, head: bytes) -> bool:
    if entry.compression == "zstd":
        return head.startswith(b"\x28\xb5\x2f\xfd")
    # An LZ4 block starts with a length and then the first bytes as they are.
    return entry.code.kind == "ptx" or b"\x7fELF" in head
