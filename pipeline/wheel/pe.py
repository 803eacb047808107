"""Read a Windows library or program: its machine, the DLLs that it imports, and its fatbins."""

from typing import NamedTuple

from pipeline.wheel.blob import Blob, Damaged, StringTable
from pipeline.wheel.device import DeviceSections
from pipeline.wheel.facts import Binary

MAGIC = b"MZ"

_MACHINES = {0x14C: "i686", 0x8664: "x86_64", 0xAA64: "arm64"}
_FLAG_DLL = 0x2000
_PE32_PLUS = 0x20B
_FILE_HEADER_SIZE = 24
_IMPORT_ENTRY_SIZE = 20
# These are indexes into the data directories, which end the optional header.
_IMPORT_DIRECTORY = 1
_DOTNET_DIRECTORY = 14

_MAX_SECTIONS = 4096
_MAX_IMPORTED_DLLS = 1024
_MAX_PATH = 260


class _Section(NamedTuple):
    name: bytes
    """The first eight characters of the name, padded with NULs."""
    memory_size: int
    address: int
    size: int
    """The size in the file."""
    offset: int


def read_pe(path: str, blob: Blob) -> tuple[Binary, DeviceSections] | None:
    """Read a PE file. Return None for .NET code, and for data that happens to start with MZ."""
    header_offset = int.from_bytes(blob.peek(0, 64)[60:], "little")
    if header_offset > blob.size or blob.peek(header_offset, 4) != b"PE\0\0":
        if path.lower().endswith((".dll", ".pyd")):
            raise Damaged("it has no PE header")
        return None
    header = blob.unpack("<4xHH12xHHH", header_offset, "the PE header")
    machine, section_count, optional_size, flags, optional_magic = header
    if section_count > _MAX_SECTIONS:
        raise Damaged(f"it has over {_MAX_SECTIONS:,} sections, which is the limit")

    optional_offset = header_offset + _FILE_HEADER_SIZE
    optional_header = blob.read(optional_offset, optional_size, "the PE header")
    directories_offset = 112 if optional_magic == _PE32_PLUS else 96
    directories = optional_header[directories_offset:]
    if _directory_address(directories, _DOTNET_DIRECTORY):
        return None

    sections = _read_sections(blob, optional_offset + optional_size, section_count)
    imports_address = _directory_address(directories, _IMPORT_DIRECTORY)
    binary = Binary(
        path,
        "pe",
        _MACHINES.get(machine, f"PE machine {machine:#x}"),
        blob.size,
        executable=not flags & _FLAG_DLL,
        needed=_read_imported_dlls(blob, sections, imports_address),
    )
    return binary, _find_device_sections(blob, sections)


def _directory_address(directories: bytes, index: int) -> int:
    """Return the address of a data directory, or 0 if the file does not have that directory."""
    offset = 8 * index
    return int.from_bytes(directories[offset : offset + 4], "little")


def _read_sections(blob: Blob, offset: int, count: int) -> list[_Section]:
    rows = blob.unpack_table("<8sIIII16x", offset, count, "the table of sections")
    sections = [_Section(*row) for row in rows]
    for section in sections:
        blob.check_range(section.offset, section.size, "a section")
    return sections


def _read_imported_dlls(blob: Blob, sections: list[_Section], address: int) -> tuple[str, ...]:
    if not address:
        return ()
    names = []
    for index in range(_MAX_IMPORTED_DLLS):
        entry_address = address + index * _IMPORT_ENTRY_SIZE
        entry = _read_at_address(blob, sections, entry_address, _IMPORT_ENTRY_SIZE)
        name_address = int.from_bytes(entry[12:16], "little")
        if not name_address:
            break
        name = _read_at_address(blob, sections, name_address, _MAX_PATH)
        names.append(StringTable(name)[0])
    return tuple(names)


def _read_at_address(blob: Blob, sections: list[_Section], address: int, size: int) -> bytes:
    for section in sections:
        if section.address <= address < section.address + section.size:
            return blob.peek(section.offset + address - section.address, size)
    raise Damaged("the table of imports points outside every section")


def _find_device_sections(blob: Blob, sections: list[_Section]) -> DeviceSections:
    def sections_named(wanted: bytes) -> list[Blob]:
        parts = []
        for section in sections:
            if section.name.rstrip(b"\0") == wanted[:8]:
                size = min(section.memory_size, section.size)
                parts.append(blob.part(section.offset, size, "a section"))
        return parts

    linked = sections_named(b".nv_fatbin")
    relocatable = sections_named(b"__nv_relfatbin")
    registers_fatbins = bool(sections_named(b".nvFatBinSegment"))
    has_fatbins = bool(linked or relocatable)
    rdata = sections_named(b".rdata")
    return DeviceSections(
        linked,
        relocatable,
        constants=rdata[0] if rdata else None,
        may_hide_fatbins=registers_fatbins and not has_fatbins,
    )
