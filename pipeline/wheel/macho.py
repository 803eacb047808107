"""Read a Mach-O file: the libraries, symbols, minimum macOS and signature of each slice.

macholib is not used because it loads every section into memory, and does not check signatures.
"""

import hashlib
import struct
from typing import Literal, NamedTuple

from pipeline.wheel.blob import Blob, Damaged, StringTable
from pipeline.wheel.facts import Binary

_MAGIC_64 = b"\xcf\xfa\xed\xfe"
_MAGIC_32 = b"\xce\xfa\xed\xfe"
_HEADER_SIZES = {_MAGIC_64: 32, _MAGIC_32: 28}
# For each magic of a universal file, the layout that gives a slice's offset and size.
_SLICE_LAYOUTS = {b"\xca\xfe\xba\xbe": ">8xII4x", b"\xca\xfe\xba\xbf": ">8xQQ8x"}
# These slices are skipped: a static library, and 32-bit or 64-bit PowerPC code.
_SKIPPED_MAGICS = (b"!<ar", b"\xfe\xed\xfa\xce", b"\xfe\xed\xfa\xcf")
_MACHINES = {7: "i686", 0x1000007: "x86_64", 0x100000C: "arm64"}
_MAX_COMMANDS = 1 << 14
_MAX_SIGNATURE_PARTS = 64

# These names and values are those of Apple's headers.
_MH_EXECUTE = 2
_MH_DYLIB = 6
_MH_BUNDLE = 8
_LC_SYMTAB = 0x2
_LC_LOAD_DYLIB = 0xC
_LC_ID_DYLIB = 0xD
_LC_CODE_SIGNATURE = 0x1D
_LC_LAZY_LOAD_DYLIB = 0x20
_LC_VERSION_MIN_MACOSX = 0x24
_LC_BUILD_VERSION = 0x32
_LC_LOAD_WEAK_DYLIB = 0x80000018
_LC_RPATH = 0x8000001C
_LC_REEXPORT_DYLIB = 0x8000001F
_LC_LOAD_UPWARD_DYLIB = 0x80000023
_PLATFORM_MACOS = 1
_N_STAB = 0xE0
_N_TYPE = 0x0E
_N_EXT = 0x01
_CSMAGIC_CODEDIRECTORY = struct.pack(">I", 0xFADE0C02)

_LIBRARY_COMMANDS = (
    _LC_LOAD_DYLIB,
    _LC_LAZY_LOAD_DYLIB,
    _LC_LOAD_WEAK_DYLIB,
    _LC_REEXPORT_DYLIB,
    _LC_LOAD_UPWARD_DYLIB,
)
_HASH_ALGORITHMS = {1: "sha1", 2: "sha256", 3: "sha256", 4: "sha384"}


class _LoadCommand(NamedTuple):
    kind: int
    data: Blob
    """The whole command, including its header of 8 bytes."""


def is_macho(head: bytes) -> bool:
    """Check whether a file that starts with these bytes is a Mach-O file."""
    magic = head[:4]
    if magic in _SLICE_LAYOUTS:
        # A Java class has the same magic. Its version, a larger number, is in place of this count.
        slice_count = int.from_bytes(head[4:8])
        return 0 < slice_count < 20
    return magic in _HEADER_SIZES


def read_macho(path: str, blob: Blob) -> list[Binary]:
    """Return a Binary for each slice that is a library or a program."""
    binaries = []
    for slice_blob in _list_slices(blob):
        binary = _read_slice(path, slice_blob)
        if binary:
            binaries.append(binary)
    return binaries


def _list_slices(blob: Blob) -> list[Blob]:
    layout = _SLICE_LAYOUTS.get(blob.peek(0, 4))
    if layout is None:
        return [blob]
    (count,) = blob.unpack(">I", 4, "the universal header")
    rows = blob.unpack_table(layout, 8, count, "the table of slices")
    return [blob.part(offset, size, "a slice") for offset, size in rows]


def _read_slice(path: str, blob: Blob) -> Binary | None:
    magic = blob.peek(0, 4)
    if magic in _SKIPPED_MAGICS:
        return None
    if magic not in _HEADER_SIZES:
        raise Damaged("a slice is not a Mach-O file")
    cpu, file_type, command_count, commands_size = blob.unpack("<4xI4xIII", 0, "the Mach-O header")
    if file_type not in (_MH_EXECUTE, _MH_DYLIB, _MH_BUNDLE):
        return None
    command_table = blob.part(_HEADER_SIZES[magic], commands_size, "the table of load commands")
    commands = _list_commands(command_table, command_count)
    last_by_kind = {command.kind: command.data for command in commands}
    id_command = last_by_kind.get(_LC_ID_DYLIB)
    imports, exports = _read_symbols(blob, last_by_kind.get(_LC_SYMTAB), magic == _MAGIC_64)
    return Binary(
        path,
        "macho",
        _MACHINES.get(cpu, f"Mach-O machine {cpu}"),
        blob.size,
        executable=file_type == _MH_EXECUTE,
        soname=_read_path(id_command) if id_command else None,
        needed=tuple(dict.fromkeys(_read_paths(commands, *_LIBRARY_COMMANDS))),
        optional=frozenset(_read_paths(commands, _LC_LOAD_WEAK_DYLIB)),
        search=tuple(_read_paths(commands, _LC_RPATH)),
        inherited=True,
        imports=frozenset(imports),
        exports="\n".join(exports),
        min_os=_read_minimum_macos(commands),
        signature=_check_signature(blob, last_by_kind.get(_LC_CODE_SIGNATURE)),
    )


def _list_commands(table: Blob, count: int) -> list[_LoadCommand]:
    if count > _MAX_COMMANDS:
        raise Damaged(f"it has over {_MAX_COMMANDS:,} load commands, which is the limit")
    commands = []
    offset = 0
    for _ in range(count):
        kind, size = table.unpack("<II", offset, "a load command")
        if size < 8:
            raise Damaged("a load command is shorter than its header")
        commands.append(_LoadCommand(kind, table.part(offset, size, "a load command")))
        offset += size
    return commands


def _read_paths(commands: list[_LoadCommand], *kinds: int) -> list[str]:
    return [_read_path(command.data) for command in commands if command.kind in kinds]


def _read_path(command: Blob) -> str:
    """Return the path in a load command that names a library or an rpath."""
    (offset,) = command.unpack("<I", 8, "a load command")
    return StringTable(command.peek(0, 4096) + b"\0")[offset]


def _read_minimum_macos(commands: list[_LoadCommand]) -> tuple[int, int] | None:
    for command in commands:
        if command.kind == _LC_VERSION_MIN_MACOSX:
            minor, major = command.data.unpack("<xBH", 8, "the OS version")
            return major, minor
        if command.kind == _LC_BUILD_VERSION:
            platform, minor, major = command.data.unpack("<IxBH", 8, "the OS version")
            # A library that also supports Mac Catalyst has a second command, with an iOS version.
            if platform == _PLATFORM_MACOS:
                return major, minor
    return None


def _read_symbols(blob: Blob, command: Blob | None, is_64_bit: bool) -> tuple[list[str], list[str]]:
    """Return the imported symbols and the exported symbols."""
    if command is None:
        return [], []
    offset, count, strings_offset, strings_size = command.unpack("<IIII", 8, "the symbol table")
    strings = StringTable(blob.read(strings_offset, strings_size, "the string table") + b"\0")
    layout = "<IB11x" if is_64_bit else "<IB7x"
    imports = []
    exports = []
    for name_offset, flags in blob.unpack_table(layout, offset, count, "the symbol table"):
        if not flags & _N_EXT or flags & _N_STAB:
            continue  # a local symbol, or a debugging entry
        name = strings[name_offset].removeprefix("_")
        if flags & _N_TYPE:  # the symbol is defined in this file
            exports.append(name)
        else:
            imports.append(name)
    return imports, exports


def _check_signature(blob: Blob, command: Blob | None) -> Literal["valid", "missing", "stale"]:
    """Check that the file still has the hashes that were signed. The signer is not checked."""
    if command is None:
        return "missing"
    offset, size = command.unpack("<II", 8, "the signature")
    try:
        directory = _find_code_directory(blob.part(offset, size, "the signature"))
        if directory and _page_hashes_match(blob, directory, signed_size=offset):
            return "valid"
    except Damaged:
        pass  # an edit has moved the signature, or cut it short
    return "stale"


def _find_code_directory(signature: Blob) -> Blob | None:
    """Return the part of the signature that lists the hash of each page."""
    what = "the signature"
    (count,) = signature.unpack(">I", 8, what)
    for (offset,) in signature.unpack_table(">4xI", 12, min(count, _MAX_SIGNATURE_PARTS), what):
        if signature.peek(offset, 4) == _CSMAGIC_CODEDIRECTORY:
            return signature.part(offset, signature.size - offset, what)
    return None


def _page_hashes_match(blob: Blob, directory: Blob, signed_size: int) -> bool:
    fields = directory.unpack(">I8xIIBBxB", 16, "the signature")
    hashes_offset, page_count, code_size, hash_size, hash_type, page_size_log2 = fields
    algorithm = _HASH_ALGORITHMS.get(hash_type)
    if algorithm is None or hash_size < 20 or not 9 <= page_size_log2 <= 24:
        return False
    page_size = 1 << page_size_log2
    if code_size != signed_size or page_count != (code_size + page_size - 1) // page_size:
        return False
    hashes = directory.read(hashes_offset, page_count * hash_size, "the signature")
    pages = blob.part(0, code_size, "the signed code").chunks(page_size)
    for index, page in enumerate(pages):
        signed_hash = hashes[index * hash_size : (index + 1) * hash_size]
        if hashlib.new(algorithm, page).digest()[:hash_size] != signed_hash:
            return False
    return True
