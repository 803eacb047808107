"""Windows libraries and programs: their machine, the DLLs that they import, and their fatbins."""

from pipeline.wheel.blob import Blob, Damaged, Strings
from pipeline.wheel.facts import Binary

MAGIC = b"MZ"

_MACHINES = {0x14C: "i686", 0x8664: "x86_64", 0xAA64: "arm64"}
# A section's name has room for eight characters.
_FATBINS = {b".nv_fatb": ".nv_fatbin", b"__nv_rel": "__nv_relfatbin"}
_DLL, _PE32_PLUS, _DOTNET = 0x2000, 0x20B, 14


def read_pe(path: str, blob: Blob) -> tuple[Binary, dict[str, Blob]] | None:
    """The facts and the fatbin sections; None for .NET code, and for data that starts with MZ."""
    header = int.from_bytes(blob.peek(0, 64)[60:], "little")
    if header > blob.size or blob.peek(header, 4) != b"PE\0\0":
        if path.lower().endswith((".dll", ".pyd")):
            raise Damaged("it has no PE header")
        return None
    machine, count, size, flags, kind = blob.unpack("<4xHH12xHHH", header, "the PE header")
    optional = blob.read(header + 24, size, "the PE header")
    directories = optional[112 if kind == _PE32_PLUS else 96 :]
    if any(directories[8 * _DOTNET : 8 * _DOTNET + 4]):
        return None
    sections = list(blob.table("<8sIIII16x", header + 24 + size, count, "the table of sections"))
    for _, _, _, stored, offset in sections:
        blob.part(offset, stored, "a section")

    def at(address: int, size: int) -> bytes:
        for _, _, start, stored, offset in sections[:96]:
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
    return binary, {
        _FATBINS[name]: blob.part(offset, min(used, stored), "a section")
        for name, used, _, stored, offset in sections
        if name in _FATBINS
    }
