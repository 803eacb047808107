"""Writing a zip archive on all cores, in bounded memory, with the same bytes every time.

zipfile cannot take data that is already compressed, so the container is written here. Each member
is cut into blocks that are deflated apart and joined, each primed with the end of the one before.
"""

import struct
import time
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import BinaryIO

from zlib_ng import zlib_ng

BLOCK = 1 << 20
_WINDOW = 1 << 15
_LEVEL = 7  # as small as zlib's default on CUDA code and within 3% on x86; 9 takes twice as long
_ZIP64_FROM = (1 << 31) - 1  # some readers take the 32-bit fields as signed
_ZIP64_MARK = 0xFFFFFFFF


@dataclass(frozen=True)
class Entry:
    name: str
    size: int
    blocks: Iterable[bytes]
    """The content, best in pieces of BLOCK bytes. It is read when the entry's turn comes."""
    executable: bool = False


@dataclass
class _Header:
    name: bytes
    size: int
    mode: int
    crc: int = 0
    packed: int = 0
    offset: int = -1

    @property
    def is_large(self) -> bool:
        # Settled before the data is deflated, which can make it slightly larger.
        return self.size * 1.05 > _ZIP64_FROM


def write_zip(stream: BinaryIO, entries: Iterable[Entry], epoch: int, threads: int) -> None:
    """Every member gets the time `epoch`. The bytes do not depend on `threads`."""
    stamp = _dos_time(epoch)
    headers: list[_Header] = []
    with ThreadPoolExecutor(threads) as pool:
        for header, block, is_last in _deflated(entries, pool, ahead=4 * threads):
            if header.offset < 0:
                header.offset = stream.tell()
                stream.write(_local_header(header, stamp))
            header.packed += stream.write(block.result())
            if is_last:
                end = stream.tell()
                stream.seek(header.offset)
                stream.write(_local_header(header, stamp))
                stream.seek(end)
                headers.append(header)
    start = stream.tell()
    stream.writelines(_central_header(header, stamp) for header in headers)
    stream.write(_end(len(headers), start, stream.tell()))


def _deflated(
    entries: Iterable[Entry], pool: ThreadPoolExecutor, ahead: int
) -> Iterator[tuple[_Header, Future[bytes], bool]]:
    waiting: deque[tuple[_Header, Future[bytes], bool]] = deque()
    for entry in entries:
        header = _Header(entry.name.encode(), entry.size, 0o755 if entry.executable else 0o644)
        blocks = iter(entry.blocks)
        window = b""
        for block, following in pairwise(chain([next(blocks, b"")], blocks, [None])):
            assert block is not None
            header.crc = zlib_ng.crc32(block, header.crc)
            is_last = following is None
            waiting.append((header, pool.submit(_deflate, block, window, is_last), is_last))
            window = block[-_WINDOW:]
            if len(waiting) > ahead:
                yield waiting.popleft()
    yield from waiting


def _deflate(block: bytes, window: bytes, is_last: bool) -> bytes:
    packer = zlib_ng.compressobj(_LEVEL, zlib_ng.DEFLATED, -15, memLevel=7, zdict=window)
    end = zlib_ng.Z_FINISH if is_last else zlib_ng.Z_SYNC_FLUSH
    return packer.compress(block) + packer.flush(end)


def _dos_time(epoch: int) -> bytes:
    first, last = 315532800, 4354819199  # the format has the years 1980 to 2107
    year, month, day, hour, minute, second = time.gmtime(min(max(epoch, first), last))[:6]
    return struct.pack(
        "<HH", hour << 11 | minute << 5 | second // 2, year - 1980 << 9 | month << 5 | day
    )


def _fields(header: _Header, stamp: bytes, wide: list[int]) -> tuple[bytes, bytes]:
    """What a member's two headers have in common, and the ZIP64 field that holds `wide`."""
    extra = struct.pack(f"<HH{len(wide)}Q", 1, 8 * len(wide), *wide) if wide else b""
    sizes = (_ZIP64_MARK, _ZIP64_MARK) if header.is_large else (header.packed, header.size)
    utf8 = 0 if header.name.isascii() else 0x800
    start = struct.pack("<HHH", 45 if wide else 20, utf8, 8)
    rest = struct.pack("<IIIHH", header.crc, *sizes, len(header.name), len(extra))
    return start + stamp + rest, extra


def _local_header(header: _Header, stamp: bytes) -> bytes:
    fields, extra = _fields(header, stamp, [header.size, header.packed] * header.is_large)
    return b"PK\3\4" + fields + header.name + extra


def _central_header(header: _Header, stamp: bytes) -> bytes:
    is_far = header.offset > _ZIP64_FROM
    wide = [header.size, header.packed] * header.is_large + [header.offset] * is_far
    fields, extra = _fields(header, stamp, wide)
    offset = _ZIP64_MARK if is_far else header.offset
    place = struct.pack("<HHHII", 0, 0, 0, (0o100000 | header.mode) << 16, offset)
    return b"PK\1\2" + bytes([45, 3]) + fields + place + header.name + extra  # 3: made on Unix


def _end(count: int, start: int, end: int) -> bytes:
    wide = b""
    if count >= 0xFFFF or end > _ZIP64_FROM:
        wide = struct.pack(
            "<4sQHHIIQQQQ", b"PK\6\6", 44, 45, 45, 0, 0, count, count, end - start, start
        )
        wide += struct.pack("<4sIQI", b"PK\6\7", 0, end, 1)
    count = min(count, 0xFFFF)
    return wide + struct.pack(
        "<4sHHHHIIH", b"PK\5\6", 0, 0, count, count, end - start, min(start, _ZIP64_MARK), 0
    )
