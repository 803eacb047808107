"""Read a wheel's zip file, and check each member while it is unpacked."""

import io
import struct
import zipfile
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import IO
from zipfile import ZipInfo

from isal import igzip_lib, isal_zlib

from pipeline.errors import UsageError
from pipeline.wheel.blob import Blob, Damaged
from pipeline.wheel.facts import Fault

_MAX_DIRECTORY_SIZE = 16 << 20
# A wheel counts as a decompression bomb if its unpacked size passes both of these limits.
_BOMB_SIZE = 6 << 30
_BOMB_RATIO = 100
_CHUNK_SIZE = 1 << 20

_LOCAL_HEADER = struct.Struct("<4s2xHH4xIIIHH")
_LOCAL_HEADER_MAGIC = b"PK\3\4"
_SIZE_IS_IN_ZIP64_FIELD = 0xFFFFFFFF
_FLAG_ENCRYPTED = 0x1
_FLAG_DATA_DESCRIPTOR = 0x8
_FLAG_UTF8 = 0x800


class _SizeLimitedFile(io.FileIO):
    """A file that refuses very large reads.

    This limits memory use: zipfile reads the whole directory at once, and makes an object for
    each entry.
    """

    def read(self, size: int | None = -1, /) -> bytes:
        if size and size > _MAX_DIRECTORY_SIZE:
            raise zipfile.BadZipFile(f"its list of members is over {_MAX_DIRECTORY_SIZE >> 20} MiB")
        return super().read(size)


def read_directory(path: Path) -> list[ZipInfo]:
    """List the members. Raise UsageError for a bad zip file or a decompression bomb."""
    try:
        with _SizeLimitedFile(path) as file, zipfile.ZipFile(file) as archive:
            infos = archive.infolist()
    except (zipfile.BadZipFile, NotImplementedError, ValueError, OverflowError) as error:
        cause = _explain_zip_error(path, error)
        raise UsageError(f"{path} is not a wheel: {cause}", "download or build it again") from None
    unpacked = sum(info.file_size for info in infos)
    if unpacked > max(_BOMB_SIZE, _BOMB_RATIO * path.stat().st_size):
        raise UsageError(
            f"{path} looks like a decompression bomb: it would unpack to {unpacked / 1e9:,.0f} GB",
            f"the limit is {_BOMB_SIZE >> 30} GiB, or {_BOMB_RATIO} times the wheel's size"
            " if that is more",
        )
    return infos


def _explain_zip_error(path: Path, error: Exception) -> str:
    with path.open("rb") as file:
        starts_like_zip = file.read(2) == b"PK"
    if starts_like_zip and "not a zip" in str(error):
        return "the zip file is cut short"
    return str(error).lower()


def find_name_faults(infos: Sequence[ZipInfo]) -> Iterator[Fault]:
    """Report members that appear twice, or that would be installed outside the target folder."""
    for name, count in Counter(info.filename for info in infos).items():
        if count > 1 and not name.endswith("/"):
            text = f"is in the archive {count} times; installers differ on which copy they use"
            yield Fault(name, text)
    for info in infos:
        if _is_unsafe_path(info.orig_filename):
            yield Fault(info.filename, "would be written outside the folder it is installed into")


def _is_unsafe_path(name: str) -> bool:
    path = name.replace("\\", "/")
    is_absolute = path.startswith("/") or path[1:2] == ":"
    return is_absolute or ".." in path.split("/") or "\0" in path


def find_overlapping_members(infos: Sequence[ZipInfo]) -> set[ZipInfo]:
    """Return the members whose data runs into the next member. Zip bombs are built this way."""
    overlapping = set()
    in_file_order = sorted(infos, key=lambda info: info.header_offset)
    for info, next_info in pairwise(in_file_order):
        end = info.header_offset + _LOCAL_HEADER.size + info.compress_size
        if end > next_info.header_offset:
            overlapping.add(info)
    return overlapping


def locate_member(file: IO[bytes], file_size: int, info: ZipInfo) -> Blob:
    """Return a member's data as it is stored, which is usually compressed.

    Raise Damaged unless the member's local header agrees with the zip directory.
    """
    archive = Blob(file, 0, file_size)
    header = _LOCAL_HEADER.unpack(
        archive.read(info.header_offset, _LOCAL_HEADER.size, "its header")
    )
    magic, flags, method, crc, compressed_size, size, name_size, extra_size = header
    name_offset = info.header_offset + _LOCAL_HEADER.size
    name = archive.read(name_offset, name_size, "its header")

    if magic != _LOCAL_HEADER_MAGIC:
        raise Damaged("its header is not where the zip directory says")
    encoding = "utf-8" if flags & _FLAG_UTF8 else "cp437"
    if name.decode(encoding, "replace") != info.orig_filename:
        raise Damaged("its header and the zip directory disagree on its name")
    if (flags | info.flag_bits) & _FLAG_ENCRYPTED:
        raise Damaged("it is encrypted")
    if method != info.compress_type or method not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise Damaged("it is neither deflated nor stored, so some installers cannot read it")

    has_descriptor = flags & _FLAG_DATA_DESCRIPTOR
    if not has_descriptor and not _matches_directory(info, crc, compressed_size, size):
        raise Damaged("its header and the zip directory disagree on its CRC or size")
    data_offset = name_offset + name_size + extra_size
    data = archive.part(data_offset, info.compress_size, "its data")
    if has_descriptor:
        _check_data_descriptor(archive, data_offset + info.compress_size, info)
    return data


def _matches_directory(info: ZipInfo, crc: int, compressed_size: int, size: int) -> bool:
    return (
        crc == info.CRC
        and compressed_size in (info.compress_size, _SIZE_IS_IN_ZIP64_FIELD)
        and size in (info.file_size, _SIZE_IS_IN_ZIP64_FIELD)
    )


def _check_data_descriptor(archive: Blob, offset: int, info: ZipInfo) -> None:
    """Check the CRC that follows the data. An installer that streams, such as uv, uses this CRC."""
    descriptor = archive.peek(offset, 8)
    # The CRC comes first, or after an optional signature of four bytes.
    if struct.pack("<I", info.CRC) not in (descriptor[:4], descriptor[4:]):
        raise Damaged("its data descriptor and the zip directory disagree on its CRC")


def unpack_member(stored: Blob, info: ZipInfo) -> Iterator[bytes]:
    """Yield a member's content in chunks, and never more bytes than the directory declares.

    A wrong CRC or too little data raises Damaged only after the last chunk.
    """
    is_compressed = info.compress_type != zipfile.ZIP_STORED and stored.size > 0
    chunks = _inflate(stored) if is_compressed else stored.chunks(_CHUNK_SIZE)
    size = 0
    crc = 0
    for chunk in chunks:
        size += len(chunk)
        if size > info.file_size:
            raise Damaged(f"it unpacks to more than the {info.file_size:,} bytes that it declares")
        crc = isal_zlib.crc32(chunk, crc)
        yield chunk
    if size != info.file_size:
        raise Damaged(f"it unpacks to {size:,} bytes, but declares {info.file_size:,}")
    if crc != info.CRC:
        raise Damaged("its data does not match its CRC")


def _inflate(stored: Blob) -> Iterator[bytes]:
    inflater = igzip_lib.IgzipDecompressor(flag=igzip_lib.DECOMP_DEFLATE)
    source = stored.chunks(_CHUNK_SIZE)
    try:
        while not inflater.eof:
            data = next(source, b"") if inflater.needs_input else b""
            chunk = inflater.decompress(data, _CHUNK_SIZE)
            if chunk:
                yield chunk
            elif not data and not inflater.eof:
                # The inflater made no progress, so it needs input even if it did not ask for any.
                data = next(source, b"")
                if not data:
                    raise Damaged("its compressed data stops short")
                yield inflater.decompress(data, _CHUNK_SIZE)
    except igzip_lib.IsalError:  # type: ignore[misc]  # isal's stub declares it as an instance
        raise Damaged("its compressed data is not valid") from None
