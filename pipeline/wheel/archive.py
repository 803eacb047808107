"""A wheel's zip file: its directory, and each member's bytes, checked as they go by."""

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

LARGEST_DIRECTORY = 16 << 20
BOMB_SIZE, BOMB_RATIO = 6 << 30, 100
_STEP = 1 << 20
_LOCAL = struct.Struct("<4s2xHH4xIIIHH")
_ENCRYPTED, _SIZES_FOLLOW, _UTF8 = 0x1, 0x8, 0x800


class _Limited(io.FileIO):
    """zipfile reads the whole directory at once, and makes an object of each entry."""

    def read(self, size: int | None = -1, /) -> bytes:
        if size and size > LARGEST_DIRECTORY:
            raise zipfile.BadZipFile(f"its list of members is over {LARGEST_DIRECTORY >> 20} MiB")
        return super().read(size)


def read_directory(path: Path) -> list[ZipInfo]:
    try:
        with _Limited(path) as file, zipfile.ZipFile(file) as archive:
            infos = archive.infolist()
    except (zipfile.BadZipFile, NotImplementedError, ValueError, OverflowError) as error:
        with path.open("rb") as stream:
            cut = stream.read(2) == b"PK" and "not a zip" in str(error)
        cause = "the zip file is cut short" if cut else str(error).lower()
        raise UsageError(f"{path} is no wheel: {cause}", "download or build it again") from None
    total = sum(info.file_size for info in infos)
    if total > max(BOMB_SIZE, BOMB_RATIO * path.stat().st_size):
        raise UsageError(
            f"{path} looks like a decompression bomb: it would unpack to {total / 1e9:,.0f} GB",
            f"past {BOMB_SIZE >> 30} GiB, a wheel may unpack to {BOMB_RATIO} times its size",
        )
    return infos


def layout_faults(infos: Sequence[ZipInfo]) -> Iterator[Fault]:
    for name, count in Counter(info.filename for info in infos).items():
        if count > 1 and not name.endswith("/"):
            yield Fault(name, f"is in the archive {count} times; installers differ on which counts")
    for info in infos:
        name = info.orig_filename.replace("\\", "/")
        if name.startswith("/") or name[1:2] == ":" or ".." in name.split("/") or "\0" in name:
            yield Fault(info.filename, "would be written outside the folder it is installed into")


def overlapping(infos: Sequence[ZipInfo]) -> set[ZipInfo]:
    """The members that share bytes with the next, as in a bomb."""
    ordered = sorted(infos, key=lambda info: info.header_offset)
    return {
        info
        for info, following in pairwise(ordered)
        if info.header_offset + _LOCAL.size + info.compress_size > following.header_offset
    }


def stored_bytes(file: IO[bytes], size: int, info: ZipInfo) -> Blob:
    """The member as it lies in the archive, once its two headers are seen to agree."""
    archive = Blob(file, 0, size)
    header = _LOCAL.unpack(archive.read(info.header_offset, _LOCAL.size, "its header"))
    magic, flags, method, crc, packed, unpacked, name_size, extra_size = header
    name = archive.read(info.header_offset + _LOCAL.size, name_size, "its header")
    if magic != b"PK\3\4":
        raise Damaged("the zip directory points to no header for it")
    if name.decode("utf-8" if flags & _UTF8 else "cp437", "replace") != info.orig_filename:
        raise Damaged("its header and the zip directory disagree on its name")
    if (flags | info.flag_bits) & _ENCRYPTED:
        raise Damaged("it is encrypted")
    if method != info.compress_type or method not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise Damaged("it is neither deflated nor stored, which not every installer can read")
    agree = (
        crc == info.CRC
        and packed in (info.compress_size, 0xFFFFFFFF)
        and unpacked in (info.file_size, 0xFFFFFFFF)
    )
    if not agree and not flags & _SIZES_FOLLOW:
        raise Damaged("its header and the zip directory disagree on its CRC or size")
    start = info.header_offset + _LOCAL.size + name_size + extra_size
    data = archive.part(start, info.compress_size, "its data")
    if flags & _SIZES_FOLLOW:
        # An installer that streams the wheel, as uv does, reads the CRC from after the data.
        after = archive.peek(start + info.compress_size, 8)
        if struct.pack("<I", info.CRC) not in (after[:4], after[4:]):
            raise Damaged("its data descriptor and the zip directory disagree on its CRC")
    return data


def content(stored: Blob, info: ZipInfo) -> Iterator[bytes]:
    """The member's bytes, never more than the directory declares. Raises Damaged at the end."""
    size = crc = 0
    for chunk in _inflate(stored) if info.compress_type and stored.size else stored.chunks(_STEP):
        size += len(chunk)
        if size > info.file_size:
            raise Damaged(f"it unpacks to more than the {info.file_size:,} bytes that it declares")
        crc = isal_zlib.crc32(chunk, crc)
        yield chunk
    if size != info.file_size:
        raise Damaged(f"it unpacks to {size:,} bytes, and declares {info.file_size:,}")
    if crc != info.CRC:
        raise Damaged("its data does not match its CRC")


def _inflate(stored: Blob) -> Iterator[bytes]:
    inflater = igzip_lib.IgzipDecompressor(flag=igzip_lib.DECOMP_DEFLATE)
    source = stored.chunks(_STEP)
    try:
        while not inflater.eof:
            data = next(source, b"") if inflater.needs_input else b""
            chunk = inflater.decompress(data, _STEP)
            if chunk:
                yield chunk
            elif not data and not inflater.eof:
                if not (data := next(source, b"")):
                    raise Damaged("its compressed data stops short")
                yield inflater.decompress(data, _STEP)
    except igzip_lib.IsalError:  # type: ignore[misc]  # its stub calls it an instance
        raise Damaged("its compressed data is not valid") from None
