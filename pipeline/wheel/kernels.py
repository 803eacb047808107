"""The kernels in a cubin or in PTX, from as little of it as will tell."""

import re
import struct
import threading
from collections.abc import Iterator
from typing import IO, cast

from pipeline.cuda.drivers import major_of_isa
from pipeline.wheel.blob import LARGEST_READ, Blob, Damaged
from pipeline.wheel.fatbin import Entry

# Only a kernel has a bank of parameters, and so a section of this name.
_PARAMETERS = re.compile(rb"\0\.nv\.constant0\.([^\0]+)")
_PTX_ENTRY = re.compile(rb"\.entry\s+([\w$%]+)(?=[^\w$%])")
_RELEASE = re.compile(rb"Cuda compilation tools, release (\d\d)\.")
_STEP = 1 << 16
_LARGEST_PTX = 1 << 30
_LARGEST_NAMES = 32 << 20
# An LZ4 block can only be decompressed whole, so threads take turns to keep memory bounded.
_WHOLE = threading.Lock()


def kernel_names(section: Blob, entry: Entry) -> list[str]:
    chunks = _content(section, entry)
    names = _in_ptx(chunks) if entry.code.kind == "ptx" else _in_cubin(chunks)
    return [name.decode(errors="replace") for name in dict.fromkeys(names)]


def cuda_major(section: Blob, entry: Entry) -> int | None:
    """The major version of the toolkit that wrote the entry."""
    if entry.code.kind == "ptx":
        return major_of_isa(entry.code.isa)
    seen = tail = b""
    for count, chunk in enumerate(_content(section, entry)):
        seen = seen or chunk
        # Until the ELF ABI's version 8, e_version held the toolkit's; since, a note names it.
        if seen[8:9] < b"\x08":
            return int.from_bytes(seen[20:24], "little") // 10 or None
        if match := _RELEASE.search(tail + chunk):
            return int(match[1])
        if count * _STEP > 2 * _LARGEST_NAMES:
            break
        tail = chunk[-64:]
    return None


def _in_cubin(chunks: Iterator[bytes]) -> list[bytes]:
    """The sections' names come near the start, so the rest need not be decompressed."""
    head = bytearray()

    def read(offset: int, size: int) -> bytearray:
        while len(head) < offset + size:
            if offset + size > _LARGEST_NAMES or not (chunk := next(chunks, b"")):
                raise Damaged("the names of a cubin's sections cannot be found")
            head.extend(chunk)
        return head[offset : offset + size]

    if read(0, 4) != b"\x7fELF":
        raise Damaged("a cubin is no ELF file")
    if read(64, 11) == b"\0.shstrtab\0":
        # As ptxas and nvlink lay it out: the names first, and the table that locates them last.
        start = searched = 64
        while (end := head.find(b"\0\0", searched)) < 0:
            searched = len(head) - 1
            read(len(head), 1)
    else:
        table, index = struct.unpack("<Q14xH", read(40, 24))
        start, size = struct.unpack("<QQ", read(table + 64 * index + 24, 16))
        end = start + len(read(start, size))
    return [bytes(name) for name in _PARAMETERS.findall(head, start, end)]


def _in_ptx(chunks: Iterator[bytes]) -> list[bytes]:
    names: dict[bytes, None] = {}
    tail, size, is_ptx = b"", 0, False
    for chunk in chunks:
        size += len(chunk)
        if size > _LARGEST_PTX or len(names) > 200_000:
            raise Damaged("its PTX is over the limit of 1 GiB or 200,000 kernels")
        text = tail + chunk
        is_ptx = is_ptx or b".version" in text
        if not is_ptx and size > 16 * _STEP:
            break
        names |= dict.fromkeys(_PTX_ENTRY.findall(text))
        tail = text[text.rfind(b"\n") + 1 :][-_STEP:]
    if not is_ptx:
        raise Damaged("an entry that claims to be PTX is not")
    return list(names)


def _content(section: Blob, entry: Entry) -> Iterator[bytes]:
    payload = section.part(entry.offset, entry.stored, "a fatbin's entry")
    if entry.compression == "zstd":
        return _zstd(payload)
    if entry.compression == "lz4":
        return _lz4(payload, entry)
    return payload.chunks(_STEP)


class _Source:
    """Chunks, as the file that zstandard reads from."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks

    def read(self, _: int) -> bytes:
        return next(self._chunks, b"")


def _zstd(payload: Blob) -> Iterator[bytes]:
    import zstandard

    source = cast(IO[bytes], _Source(payload.chunks(_STEP)))
    try:
        yield from zstandard.ZstdDecompressor().read_to_iter(source, _STEP, _STEP)
    except zstandard.ZstdError as error:
        raise Damaged(f"a fatbin's entry cannot be decompressed: {error}") from None


def _lz4(payload: Blob, entry: Entry) -> Iterator[bytes]:
    import lz4.block

    if entry.size > min(LARGEST_READ, 256 * entry.stored):
        raise Damaged(
            f"an LZ4 entry for {entry.code} claims {entry.size:,} bytes; the limit is"
            f" {LARGEST_READ >> 20} MiB, or 256 times its stored size"
        )
    try:
        with _WHOLE:
            data = lz4.block.decompress(payload.read(0, payload.size, "an entry"), entry.size)
            if entry.code.kind == "cubin":
                data = data[:_LARGEST_NAMES]
    except (lz4.block.LZ4BlockError, ValueError):
        raise Damaged("a fatbin's entry cannot be decompressed") from None
    return (data[at : at + _STEP] for at in range(0, len(data), _STEP))
