"""Mach-O files: each slice's libraries, oldest macOS and signature.

macholib loads every section into memory, and does not check signatures.
"""

import hashlib
import struct
from collections.abc import Iterator
from typing import Literal

from pipeline.wheel.blob import Blob, Damaged, Strings
from pipeline.wheel.facts import Binary

_THIN = {b"\xcf\xfa\xed\xfe": 32, b"\xce\xfa\xed\xfe": 28}
_FAT = {b"\xca\xfe\xba\xbe": ">8xII4x", b"\xca\xfe\xba\xbf": ">8xQQ8x"}
_MACHINES = {7: "i686", 0x1000007: "x86_64", 0x100000C: "arm64"}
_EXECUTE, _DYLIB, _BUNDLE = 2, 6, 8
_LC_SYMTAB, _LC_ID, _LC_SIGNATURE, _LC_MIN_MACOS, _LC_BUILD = 0x2, 0xD, 0x1D, 0x24, 0x32
_LC_WEAK, _LC_RPATH = 0x80000018, 0x8000001C
_LC_LOADS = (0xC, 0x20, _LC_WEAK, 0x8000001F, 0x80000023)
_MACOS = 1
_CODE_DIRECTORY = 0xFADE0C02
_HASHES = {1: "sha1", 2: "sha256", 3: "sha256", 4: "sha384"}


def is_macho(head: bytes) -> bool:
    # A Java class has the same magic, and its version where the count of slices would be.
    return head[:4] in _THIN or (head[:4] in _FAT and 0 < int.from_bytes(head[4:8]) < 20)


def read_macho(path: str, blob: Blob) -> list[Binary]:
    slices = [blob]
    if layout := _FAT.get(blob.peek(0, 4)):
        (count,) = blob.unpack(">I", 4, "the universal header")
        rows = blob.table(layout, 8, count, "the table of slices")
        slices = [blob.part(offset, size, "a slice") for offset, size in rows]
    return [binary for each in slices if (binary := _slice(path, each))]


def _slice(path: str, blob: Blob) -> Binary | None:
    magic = blob.peek(0, 4)
    if magic in (b"!<ar", b"\xfe\xed\xfa\xce", b"\xfe\xed\xfa\xcf"):
        return None  # a static library, or PowerPC code
    if magic not in _THIN:
        raise Damaged("a slice is no Mach-O file")
    cpu, kind, count, size = blob.unpack("<4xI4xIII", 0, "the Mach-O header")
    if kind not in (_EXECUTE, _DYLIB, _BUNDLE):
        return None
    commands = list(_commands(blob.part(_THIN[magic], size, "the load commands"), count))
    last = dict(commands)
    imports, exports = _symbols(blob, last.get(_LC_SYMTAB), wide=_THIN[magic] == 32)
    return Binary(
        path,
        "macho",
        _MACHINES.get(cpu, f"Mach-O machine {cpu}"),
        blob.size,
        executable=kind == _EXECUTE,
        soname=_text(last[_LC_ID]) if _LC_ID in last else None,
        needed=tuple(dict.fromkeys(_text(body) for code, body in commands if code in _LC_LOADS)),
        optional=frozenset(_text(body) for code, body in commands if code == _LC_WEAK),
        search=tuple(_text(body) for code, body in commands if code == _LC_RPATH),
        inherited=True,
        imports=frozenset(imports),
        exports="\n".join(exports),
        min_os=_oldest_macos(commands),
        signature=_signature(blob, last.get(_LC_SIGNATURE)),
    )


def _oldest_macos(commands: list[tuple[int, Blob]]) -> tuple[int, int] | None:
    """A library that also serves Mac Catalyst has a second command, with a version of iOS."""
    for code, body in commands:
        if code == _LC_MIN_MACOS:
            minor, major = body.unpack("<xBH", 8, "the OS version")
            return major, minor
        if code == _LC_BUILD:
            system, minor, major = body.unpack("<IxBH", 8, "the OS version")
            if system == _MACOS:
                return major, minor
    return None


def _commands(table: Blob, count: int) -> Iterator[tuple[int, Blob]]:
    if count > 1 << 14:
        raise Damaged("it has over 16,384 load commands, which is the limit")
    at = 0
    for _ in range(count):
        code, size = table.unpack("<II", at, "a load command")
        if size < 8:
            raise Damaged("a load command is shorter than its header")
        yield code, table.part(at, size, "a load command")
        at += size


def _text(command: Blob) -> str:
    (offset,) = command.unpack("<I", 8, "a load command")
    return Strings(command.peek(0, 4096) + b"\0")[offset]


def _symbols(blob: Blob, command: Blob | None, *, wide: bool) -> tuple[list[str], list[str]]:
    imports: list[str] = []
    exports: list[str] = []
    if command:
        offset, count, names, size = command.unpack("<IIII", 8, "the symbol table")
        strings = Strings(blob.read(names, size, "the string table") + b"\0")
        layout = "<IB11x" if wide else "<IB7x"
        for name, kind in blob.table(layout, offset, count, "the symbol table"):
            if kind & 0xE1 == 1:  # external, and no debugging entry
                (exports if kind & 0xE else imports).append(strings[name].removeprefix("_"))
    return imports, exports


def _signature(blob: Blob, command: Blob | None) -> Literal["valid", "missing", "stale"]:
    """Whether the pages still have the hashes that were signed. Who signed is not checked."""
    if not command:
        return "missing"
    offset, size = command.unpack("<II", 8, "the signature")
    try:
        signature = blob.part(offset, size, "the signature")
        (count,) = signature.unpack(">I", 8, "the signature")
        for (at,) in signature.table(">4xI", 12, min(count, 64), "the signature"):
            if signature.peek(at, 4) == struct.pack(">I", _CODE_DIRECTORY):
                directory = signature.part(at, signature.size - at, "the signature")
                return "valid" if _pages_match(blob, directory, offset) else "stale"
    except Damaged:
        pass  # an edit moved the signature, or cut it
    return "stale"


def _pages_match(blob: Blob, directory: Blob, signed_size: int) -> bool:
    first, count, limit, width, algorithm, shift = directory.unpack(">I8xIIBBxB", 16, "signature")
    page = 1 << shift
    if algorithm not in _HASHES or not 9 <= shift <= 24 or width < 20:
        return False
    if limit != signed_size or count != -(-limit // page):
        return False
    hashes = directory.read(first, count * width, "the signature")
    return all(
        hashlib.new(_HASHES[algorithm], data).digest()[:width] == hashes[at : at + width]
        for at, data in zip(
            range(0, len(hashes), width), blob.part(0, limit, "code").chunks(page), strict=True
        )
    )
