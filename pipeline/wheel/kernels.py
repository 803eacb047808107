"""List the kernel names in a cubin or in PTX."""

import io
import re
import threading
from typing import IO, NamedTuple, cast

from pipeline.cuda.drivers import cuda_major_for_isa
from pipeline.wheel.blob import MAX_READ_SIZE, Blob, Damaged, StringTable
from pipeline.wheel.elf_tables import Elf, Section
from pipeline.wheel.fatbin import Entry

_SHT_SYMTAB = 2
_SHT_NOTE = 7
_STT_FUNC = 2
_STO_CUDA_ENTRY = 0x10
_TOOLKIT_RELEASE = re.compile(rb"Cuda compilation tools, release (\d\d)\.")
_MAX_NOTE_SECTIONS = 4

_PTX_ENTRY = re.compile(rb"\.entry\s+([\w$%]+)")
# Only this may come before `.entry` on a line that defines a kernel. It rules out `.extern`
# declarations, comments and file names.
_PTX_DEFINITION_PREFIX = re.compile(rb"\s*(\.(visible|weak)\s+)?")
_MAX_PREFIX_LENGTH = 200
_MAX_PTX_KERNELS = 200_000
_CHUNK_SIZE = 1 << 20

# An LZ4 block can only be decompressed whole. To limit memory use, one thread does so at a time.
_LZ4_LOCK = threading.Lock()


class Kernels(NamedTuple):
    """The kernels in one entry of a fatbin."""

    names: list[str]
    """The mangled names."""
    cuda_major: int | None
    """The major version of the toolkit that compiled the entry."""


def read_kernels(section: Blob, entry: Entry) -> Kernels | None:
    """List an entry's kernels. Return None if the entry is obfuscated or too large to open."""
    if entry.is_obfuscated or entry.stored_size > MAX_READ_SIZE:
        return None
    stored = section.part(entry.offset, entry.stored_size, "a fatbin's entry")
    parse = _parse_ptx if entry.code.kind == "ptx" else _parse_cubin
    if entry.compression == "zstd":
        return parse(_open_zstd(stored, entry.size), entry)
    if entry.compression == "lz4":
        if entry.size > MAX_READ_SIZE:
            return None
        with _LZ4_LOCK:
            return parse(_decompress_lz4(stored, entry.size), entry)
    return parse(stored, entry)


def _parse_cubin(cubin: Blob, entry: Entry) -> Kernels:
    """List a cubin's kernels. A cubin is an ELF file, and its symbol table marks each kernel."""
    elf = Elf(cubin)
    sections = elf.sections()
    symtab = next((section for section in sections if section.kind == _SHT_SYMTAB), None)
    if symtab is None or symtab.link >= len(sections):
        raise Damaged(f"a cubin for {entry.code} has no symbol table")
    strings = StringTable(elf.read_section(sections[symtab.link], "a cubin's names"))
    symbols = elf.symbols(symtab.offset, symtab.size // elf.symbol_size)
    names: dict[str, None] = {}  # an ordered set
    for name_offset, info, other, section_index in symbols:
        # A kernel is a function that is marked as an entry point. Section 0 means "undefined".
        if other & _STO_CUDA_ENTRY and info & 0xF == _STT_FUNC and section_index != 0:
            names[strings[name_offset]] = None
    return Kernels(list(names), _read_cuda_major(elf, sections))


def _read_cuda_major(elf: Elf, sections: list[Section]) -> int | None:
    # Before version 8 of the cubin ABI, e_version holds the toolkit's version, such as 124.
    if elf.abi_version < 8:
        return int(elf.version // 10) or None
    # From version 8 on, a note names the toolkit.
    notes = [section for section in sections if section.kind == _SHT_NOTE]
    for note in notes[:_MAX_NOTE_SECTIONS]:
        release = _TOOLKIT_RELEASE.search(elf.read_section(note, "a cubin's note"))
        if release:
            return int(release[1])
    return None


def _parse_ptx(ptx: Blob, entry: Entry) -> Kernels:
    names: dict[str, None] = {}  # an ordered set
    has_version = False
    unfinished_line = b""
    for chunk in ptx.chunks(_CHUNK_SIZE):
        text = unfinished_line + chunk
        end_of_last_line = text.rfind(b"\n") + 1
        if not has_version:
            has_version = b".version" in text
        for match in _PTX_ENTRY.finditer(text, 0, end_of_last_line):
            if _is_definition(text, match.start()):
                names[match[1].decode()] = None
        if len(names) > _MAX_PTX_KERNELS:
            raise Damaged(f"its PTX has over {_MAX_PTX_KERNELS:,} kernels, which is the limit")
        unfinished_line = text[end_of_last_line:][-_CHUNK_SIZE:]
    if not has_version:
        raise Damaged("an entry is marked as PTX, but does not hold PTX")
    return Kernels(list(names), cuda_major_for_isa(entry.code.isa))


def _is_definition(ptx: bytes, position: int) -> bool:
    """Check whether the `.entry` at `position` defines a kernel."""
    search_start = max(position - _MAX_PREFIX_LENGTH, 0)
    line_start = ptx.rfind(b"\n", search_start, position) + 1
    return _PTX_DEFINITION_PREFIX.fullmatch(ptx, line_start, position) is not None


def _open_zstd(stored: Blob, size: int) -> Blob:
    file = _ZstdFile(stored.read(0, stored.size, "an entry"))
    return Blob(cast(IO[bytes], file), 0, size)


class _ZstdFile:
    """A file that decompresses zstd data as it is read, in constant memory.

    To seek backwards, it decompresses again from the start.
    """

    def __init__(self, compressed: bytes) -> None:
        self._compressed = compressed
        self._position = 0
        self._restart()

    def _restart(self) -> None:
        import zstandard

        self._stream = zstandard.ZstdDecompressor().stream_reader(self._compressed)

    def seek(self, position: int) -> None:
        self._position = position

    def read(self, size: int) -> bytes:
        import zstandard

        if self._position < self._stream.tell():
            self._restart()
        try:
            self._stream.seek(self._position)
            data = self._stream.read(size)
        except zstandard.ZstdError as error:
            raise Damaged(f"a fatbin's entry cannot be decompressed: {error}") from None
        if len(data) < size:
            raise Damaged("a fatbin's entry unpacks to less than it declares")
        return data


def _decompress_lz4(stored: Blob, size: int) -> Blob:
    import lz4.block

    try:
        data = lz4.block.decompress(stored.read(0, stored.size, "an entry"), size)
    except (lz4.block.LZ4BlockError, ValueError):
        raise Damaged("a fatbin's entry cannot be decompressed") from None
    return Blob(io.BytesIO(data), 0, len(data))
