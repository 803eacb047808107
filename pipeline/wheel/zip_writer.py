"""Write a zip archive on several threads, in bounded memory, with the same bytes every time.

zipfile cannot take data that is already compressed, so this module writes the zip format itself.
Each member is cut into blocks, which are deflated in parallel and then joined. Each block uses
the end of the previous block as its dictionary, so the cuts cost almost no space.
"""

import stat
import struct
import time
import zipfile
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import BinaryIO, NamedTuple

from zlib_ng import zlib_ng

BLOCK_SIZE = 1 << 20
_DICTIONARY_SIZE = 1 << 15
# Level 7 matches the size of zlib's default on CUDA code, and is within 3% on x86 code.
# Level 9 takes twice as long.
_LEVEL = 7
_RAW_DEFLATE = -15

# Some readers treat the 32-bit fields as signed, so ZIP64 starts at 2 GiB instead of 4 GiB.
_MAX_WITHOUT_ZIP64 = (1 << 31) - 1
_SEE_ZIP64_FIELD = 0xFFFFFFFF
_SEE_ZIP64_COUNT = 0xFFFF
_ZIP64_FIELD_ID = 1
_VERSION_DEFLATE = 20
_VERSION_ZIP64 = 45
_MADE_ON_UNIX = 3
_FLAG_UTF8 = 0x800

# A zip file can only store times in the years 1980 to 2107.
_EARLIEST_TIME = 315532800
_LATEST_TIME = 4354819199


@dataclass(frozen=True)
class ZipMember:
    """A file to write into the archive."""

    name: str
    size: int
    blocks: Iterable[bytes]
    """The content, ideally in pieces of BLOCK_SIZE. It is read only when the member is written."""
    executable: bool = False


@dataclass
class _Header:
    """The values in a member's headers. The last three are filled in as the member is written."""

    name: bytes
    size: int
    mode: int
    crc: int = 0
    compressed_size: int = 0
    offset: int = -1

    @property
    def needs_zip64_sizes(self) -> bool:
        # This is decided before the data is deflated, and deflating can make data slightly larger.
        return self.size * 1.05 > _MAX_WITHOUT_ZIP64


class _PendingBlock(NamedTuple):
    header: _Header
    compressed: Future[bytes]
    is_last: bool
    """Whether this block ends its member."""


def write_zip(stream: BinaryIO, members: Iterable[ZipMember], epoch: int, threads: int) -> None:
    """Write the members, all with the time `epoch`. The output does not depend on `threads`."""
    dos_time = _dos_time(epoch)
    headers: list[_Header] = []
    with ThreadPoolExecutor(threads) as pool:
        for header, compressed, is_last in _deflate_members(members, pool, 4 * threads):
            if header.offset < 0:
                header.offset = stream.tell()
                stream.write(_local_header(header, dos_time))
            header.compressed_size += stream.write(compressed.result())
            if is_last:
                # The CRC and the compressed size are known only here, so write the header again.
                end = stream.tell()
                stream.seek(header.offset)
                stream.write(_local_header(header, dos_time))
                stream.seek(end)
                headers.append(header)
    directory_start = stream.tell()
    for header in headers:
        stream.write(_central_header(header, dos_time))
    stream.write(_end_records(len(headers), directory_start, stream.tell()))


def _deflate_members(
    members: Iterable[ZipMember], pool: ThreadPoolExecutor, max_pending: int
) -> Iterator[_PendingBlock]:
    """Yield every block in order, while the pool deflates up to `max_pending` later blocks."""
    pending: deque[_PendingBlock] = deque()
    for member in members:
        mode = 0o755 if member.executable else 0o644
        header = _Header(member.name.encode(), member.size, mode)
        dictionary = b""
        for block, is_last in _mark_last_block(member.blocks):
            header.crc = zlib_ng.crc32(block, header.crc)
            compressed = pool.submit(_deflate_block, block, dictionary, is_last)
            pending.append(_PendingBlock(header, compressed, is_last))
            dictionary = block[-_DICTIONARY_SIZE:]
            if len(pending) > max_pending:
                yield pending.popleft()
    yield from pending


def _mark_last_block(blocks: Iterable[bytes]) -> Iterator[tuple[bytes, bool]]:
    """Yield each block, and whether it is the last. An empty member gets one empty block."""
    remaining = iter(blocks)
    block = next(remaining, b"")
    for next_block in remaining:
        yield block, False
        block = next_block
    yield block, True


def _deflate_block(block: bytes, dictionary: bytes, is_last: bool) -> bytes:
    compressor = zlib_ng.compressobj(
        _LEVEL, zlib_ng.DEFLATED, _RAW_DEFLATE, memLevel=7, zdict=dictionary
    )
    flush_mode = zlib_ng.Z_FINISH if is_last else zlib_ng.Z_SYNC_FLUSH
    return compressor.compress(block) + compressor.flush(flush_mode)


def _dos_time(epoch: int) -> bytes:
    epoch = min(max(epoch, _EARLIEST_TIME), _LATEST_TIME)
    year, month, day, hour, minute, second = time.gmtime(epoch)[:6]
    time_field = (hour << 11) | (minute << 5) | (second // 2)
    date_field = ((year - 1980) << 9) | (month << 5) | day
    return struct.pack("<HH", time_field, date_field)


def _local_header(header: _Header, dos_time: bytes) -> bytes:
    extra = _zip64_field(header, with_offset=False)
    return b"PK\3\4" + _shared_fields(header, dos_time, extra) + header.name + extra


def _central_header(header: _Header, dos_time: bytes) -> bytes:
    needs_zip64_offset = header.offset > _MAX_WITHOUT_ZIP64
    extra = _zip64_field(header, with_offset=needs_zip64_offset)
    offset = _SEE_ZIP64_FIELD if needs_zip64_offset else header.offset
    attributes = (stat.S_IFREG | header.mode) << 16
    made_by = bytes([_VERSION_ZIP64, _MADE_ON_UNIX])
    shared = _shared_fields(header, dos_time, extra)
    central_only = struct.pack("<HHHII", 0, 0, 0, attributes, offset)
    return b"PK\1\2" + made_by + shared + central_only + header.name + extra


def _zip64_field(header: _Header, *, with_offset: bool) -> bytes:
    """Return the extra field for values that need 64 bits, or no bytes if there are none."""
    values = []
    if header.needs_zip64_sizes:
        values += [header.size, header.compressed_size]
    if with_offset:
        values.append(header.offset)
    if not values:
        return b""
    return struct.pack(f"<HH{len(values)}Q", _ZIP64_FIELD_ID, 8 * len(values), *values)


def _shared_fields(header: _Header, dos_time: bytes, zip64_field: bytes) -> bytes:
    """Return the fields that a member's local header and central header both have."""
    version = _VERSION_ZIP64 if zip64_field else _VERSION_DEFLATE
    flags = 0 if header.name.isascii() else _FLAG_UTF8
    sizes = (header.compressed_size, header.size)
    if header.needs_zip64_sizes:
        sizes = (_SEE_ZIP64_FIELD, _SEE_ZIP64_FIELD)
    before_time = struct.pack("<HHH", version, flags, zipfile.ZIP_DEFLATED)
    after_time = struct.pack("<IIIHH", header.crc, *sizes, len(header.name), len(zip64_field))
    return before_time + dos_time + after_time


def _end_records(count: int, start: int, end: int) -> bytes:
    """Return the records that end the archive. The directory lies from `start` to `end`."""
    size = end - start
    zip64_records = b""
    if count >= _SEE_ZIP64_COUNT or end > _MAX_WITHOUT_ZIP64:
        # 44 is the size of the rest of the record. The zeros are disk numbers.
        head = struct.pack("<4sQHHII", b"PK\6\6", 44, _VERSION_ZIP64, _VERSION_ZIP64, 0, 0)
        directory = struct.pack("<QQQQ", count, count, size, start)
        locator = struct.pack("<4sIQI", b"PK\6\7", 0, end, 1)
        zip64_records = head + directory + locator
    count = min(count, _SEE_ZIP64_COUNT)
    start = min(start, _SEE_ZIP64_FIELD)
    return zip64_records + struct.pack("<4sHHHHIIH", b"PK\5\6", 0, 0, count, count, size, start, 0)
