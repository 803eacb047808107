"""List the kernels in a cubin or in PTX."""

import io
import re
import threading
from typing import IO, NamedTuple, cast

from pipeline.cuda.drivers import major_of_isa
from pipeline.wheel.blob import LARGEST_READ, Blob, Damaged, Strings
from pipeline.wheel.elf_tables import Elf, Section
from pipeline.wheel.fatbin import Entry

_SHT_SYMTAB, _SHT_NOTE = 2, 7
_STT_FUNC, _STO_CUDA_ENTRY = 2, 0x10
_RELEASE = re.compile(rb"Cuda compilation tools, release (\d\d)\.")
_PTX_ENTRY = re.compile(rb"\.entry\s+([\w$%]+)")
# What stands before a kernel's definition on its line: not `.extern`, a comment or a file's name.
_PTX_DEFINITION = re.compile(rb"\s*(\.(visible|weak)\s+)?")
_STEP = 1 << 20
_MOST_PTX_KERNELS = 200_000
# An LZ4 block can only be decompressed whole, so threads take turns to keep memory bounded.
_WHOLE_BLOCK = threading.Lock()


class Kernels(NamedTuple):
    names: list[str]
    """Mangled."""
    cuda_major: int | None
    """The major version of the toolkit that compiled them."""


def read_kernels(section: Blob, entry: Entry) -> Kernels | None:
    """Return None for an entry that may be sound, but that cannot be opened."""
    if entry.obfuscated or entry.stored > LARGEST_READ:
        return None
    payload = section.part(entry.offset, entry.stored, "a fatbin's entry")
    read = _read_ptx if entry.code.kind == "ptx" else _read_cubin
    if entry.compression == "zstd":
        unpacked = cast(IO[bytes], _ZstdFile(payload.read(0, payload.size, "an entry")))
        return read(Blob(unpacked, 0, entry.size), entry)
    if entry.compression == "lz4":
        if entry.size > LARGEST_READ:
            return None
        with _WHOLE_BLOCK:
            return read(_lz4(payload, entry.size), entry)
    return read(payload, entry)


def _read_cubin(cubin: Blob, entry: Entry) -> Kernels:
    """A cubin is an ELF file, and its symbol table marks each kernel as an entry point."""
    elf = Elf(cubin)
    sections = elf.sections()
    table = next((each for each in sections if each.kind == _SHT_SYMTAB), None)
    if table is None or table.link >= len(sections):
        raise Damaged(f"a cubin for {entry.code} has no symbol table")
    strings = Strings(elf.content(sections[table.link], "a cubin's names"))
    names = [
        strings[name]
        for name, info, other, section in elf.symbols(table.offset, table.size // elf.symbol_size)
        if other & _STO_CUDA_ENTRY and info & 0xF == _STT_FUNC and section
    ]
    return Kernels(list(dict.fromkeys(names)), _cuda_major(elf, sections))


def _cuda_major(elf: Elf, sections: list[Section]) -> int | None:
    # Until the ELF ABI's version 8, e_version held the toolkit's version. Now a note names it.
    if elf.abi_version < 8:
        return int(elf.version // 10) or None
    for section in [each for each in sections if each.kind == _SHT_NOTE][:4]:
        if release := _RELEASE.search(elf.content(section, "a cubin's note")):
            return int(release[1])
    return None


def _read_ptx(ptx: Blob, entry: Entry) -> Kernels:
    names: dict[str, None] = {}
    has_version = False
    unfinished_line = b""
    for chunk in ptx.chunks(_STEP):
        text = unfinished_line + chunk
        end = text.rfind(b"\n") + 1
        has_version = has_version or b".version" in text
        for match in _PTX_ENTRY.finditer(text, 0, end):
            line = text.rfind(b"\n", max(match.start() - 200, 0), match.start()) + 1
            if _PTX_DEFINITION.fullmatch(text, line, match.start()):
                names[match[1].decode()] = None
        if len(names) > _MOST_PTX_KERNELS:
            raise Damaged(f"its PTX has over {_MOST_PTX_KERNELS:,} kernels, which is the limit")
        unfinished_line = text[end:][-_STEP:]
    if not has_version:
        raise Damaged("an entry that claims to be PTX is not")
    return Kernels(list(names), major_of_isa(entry.code.isa))


class _ZstdFile:
    """Compressed data, read as a file in constant memory. Seeking back starts over."""

    def __init__(self, compressed: bytes) -> None:
        self._compressed = compressed
        self._position = 0
        self._start_over()

    def _start_over(self) -> None:
        import zstandard

        self._stream = zstandard.ZstdDecompressor().stream_reader(self._compressed)

    def seek(self, position: int) -> None:
        self._position = position

    def read(self, size: int) -> bytes:
        import zstandard

        if self._position < self._stream.tell():
            self._start_over()
        try:
            self._stream.seek(self._position)
            data = self._stream.read(size)
        except zstandard.ZstdError as error:
            raise Damaged(f"a fatbin's entry cannot be decompressed: {error}") from None
        if len(data) < size:
            raise Damaged("a fatbin's entry unpacks to less than it declares")
        return data


def _lz4(payload: Blob, size: int) -> Blob:
    import lz4.block

    try:
        data = lz4.block.decompress(payload.read(0, payload.size, "an entry"), size)
    except (lz4.block.LZ4BlockError, ValueError):
        raise Damaged("a fatbin's entry cannot be decompressed") from None
    return Blob(io.BytesIO(data), 0, len(data))
