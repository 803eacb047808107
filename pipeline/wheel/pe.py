"""Windows libraries and programs: their machine, the DLLs that they import, and their fatbins."""

from pipeline.wheel.blob import Blob, Damaged, Strings
from pipeline.wheel.device import DeviceSections
from pipeline.wheel.facts import Binary

MAGIC = b"MZ"

_MACHINES = {0x14C: "i686", 0x8664: "x86_64", 0xAA64: "arm64"}
_MOST_SECTIONS = 4096
_DLL, _PE32_PLUS, _DOTNET = 0x2000, 0x20B, 14


def read_pe(path: str, blob: Blob) -> tuple[Binary, DeviceSections] | None:
    """The facts and the fatbin sections; None for .NET code, and for data that starts with MZ."""
    header = int.from_bytes(blob.peek(0, 64)[60:], "little")
    if header > blob.size or blob.peek(header, 4) != b"PE\0\0":
        if path.lower().endswith((".dll", ".pyd")):
            raise Damaged("it has no PE header")
        return None
    machine, count, size, flags, kind = blob.unpack("<4xHH12xHHH", header, "the PE header")
    if count > _MOST_SECTIONS:
        raise Damaged(f"it has over {_MOST_SECTIONS:,} sections, which is the limit")
    optional = blob.read(header + 24, size, "the PE header")
    directories = optional[112 if kind == _PE32_PLUS else 96 :]
    if any(directories[8 * _DOTNET : 8 * _DOTNET + 4]):
        return None
    sections = list(blob.table("<8sIIII16x", header + 24 + size, count, "the table of sections"))
    for _, _, _, stored, offset in sections:
        blob.part(offset, stored, "a section")

    def at(address: int, size: int) -> bytes:
        for _, _, start, stored, offset in sections:
            if start <= address < start + stored:
                return blob.peek(offset + address - start, size)
        raise Damaged("the table of imports points outside every section")

    needed = []
    imports = int.from_bytes(directories[8:12], "little")
    for entry in range(imports, imports + 20 * 1024 if imports else 0, 20):
        name = int.from_bytes(at(entry, 20)[12:16], "little")
        if not name:
            break
        needed.append(Strings(at(name, 260))[0])
    binary = Binary(
        path,
        "pe",
        _MACHINES.get(machine, f"PE machine {machine:#x}"),
        blob.size,
        executable=not flags & _DLL,
        needed=tuple(needed),
    )

    def named(wanted: bytes) -> list[Blob]:
        """A section's name is cut to eight characters."""
        return [
            blob.part(offset, min(used, stored), "a section")
            for name, used, _, stored, offset in sections
            if name.rstrip(b"\0") == wanted[:8]
        ]

    linked, relocatable = named(b".nv_fatbin"), named(b"__nv_relfatbin")
    return binary, DeviceSections(
        linked,
        relocatable,
        constants=next(iter(named(b".rdata")), None),
        hidden=bool(named(b".nvFatBinSegment")) and not linked and not relocatable,
    )
