"""A wheel's facts, in one pass over its members."""

import base64
import hashlib
import io
import re
import tempfile
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, NamedTuple
from zipfile import ZipInfo

from packaging.tags import Tag
from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import Version

from pipeline.errors import UsageError
from pipeline.wheel import archive, elf, elf_tables, macho, pe
from pipeline.wheel.blob import Blob, Damaged
from pipeline.wheel.device import DeviceSections, read_device_code
from pipeline.wheel.facts import Binary, Fault, ManualLoading, Member, WheelFacts
from pipeline.wheel.metadata import read_metadata

LARGEST_METADATA = 32 << 20
# A binary's tables are at its end and point back, so it is kept until it has been parsed: in
# memory up to this size, else in a temporary file.
_IN_MEMORY = 32 << 20
# Smaller members would spend more time in handing over the interpreter's lock than in inflating.
_WORTH_A_THREAD = 1 << 18
_THREADS = 2  # each may hold a binary in memory
_LIBRARY = re.compile(r"\.(so[.0-9]*|dylib)$")
_EXTENSION = re.compile(r"\.(cpython-[^/]+|abi3)\.so$|\.pyd$")
_LOADING_CALLS = (b"CDLL(", b"LoadLibrary(", b"load_library(", b"RTLD_GLOBAL")


class _Read(NamedTuple):
    member: Member
    binaries: Iterable[Binary] = ()
    archive_fault: str | None = None
    binary_fault: str | None = None


def read_wheel(path: Path, *, every_entry: bool = False) -> WheelFacts:
    """With `every_entry`, all cubins and PTX are opened. Raises UsageError for what is no wheel."""
    if not path.is_file():
        raise UsageError(f"{path} is {'no file' if path.exists() else 'not there'}")
    name, version, build, tags = _parse_name(path)
    infos = archive.read_directory(path)
    folder = _dist_info(path, name, infos)
    reader = _Reader(path, path.stat().st_size, archive.overlapping(infos), every_entry)
    files = [info for info in infos if not info.filename.endswith("/")]
    by_name = {info.filename: info for info in files}
    with path.open("rb") as file, ThreadPoolExecutor(_THREADS) as pool:
        try:
            metadata = read_metadata(folder, tags, lambda at: reader.text(file, by_name.get(at)))
            for member, (digest, _) in (metadata.record or {}).items():
                if digest.startswith(("sha384=", "sha512=", "blake2b=", "blake2s=", "sha3_256=")):
                    reader.algorithms[member] = digest.partition("=")[0]
            large = [info for info in files if info.file_size >= _WORTH_A_THREAD]
            large.sort(key=lambda info: -info.file_size)
            futures = {info: pool.submit(reader.member_alone, info) for info in large}
            done = {info: reader.member(file, info) for info in files if info not in futures}
            sha256 = reader.sha256()
            results = [done.get(info) or futures[info].result() for info in files]
        finally:
            reader.stopped.set()
            pool.shutdown(cancel_futures=True)
    return WheelFacts(
        path.name,
        sha256,
        reader.size,
        name,
        version,
        build,
        tags,
        metadata,
        members=tuple(each.member for each in results),
        binaries=tuple(binary for each in results for binary in each.binaries),
        archive_faults=(
            *archive.layout_faults(infos),
            *(Fault(each.member.path, text) for each in results if (text := each.archive_fault)),
        ),
        binary_faults=tuple(
            Fault(each.member.path, text) for each in results if (text := each.binary_fault)
        ),
    )


def _parse_name(path: Path) -> tuple[str, Version, str | None, frozenset[Tag]]:
    fix = "a wheel's name is NAME-VERSION-PYTHON-ABI-PLATFORM.whl"
    if re.search(r"%2B| ", path.name, re.IGNORECASE):
        fix = "the download changed its name: put + for %2B, and remove any ' (1)'"
    else:
        try:
            name, version, build, tags = parse_wheel_filename(path.name)
            return name, version, path.name.split("-")[2] if build else None, tags
        except ValueError:
            pass
    raise UsageError(f"{path} is no wheel: installers would refuse its name", fix)


def _dist_info(path: Path, name: str, infos: list[ZipInfo]) -> str:
    tops = dict.fromkeys(info.filename.partition("/")[0] for info in infos)
    folders = [top for top in tops if top.endswith(".dist-info")]
    if not folders:
        raise UsageError(f"{path} is no wheel: it has no .dist-info folder")
    own = [top for top in folders if canonicalize_name(top).startswith(f"{name}-")]
    return (own or folders)[0]


@dataclass(frozen=True)
class _Reader:
    path: Path
    size: int
    overlapping: set[ZipInfo]
    every_entry: bool
    algorithms: dict[str, str] = field(default_factory=dict)
    stopped: threading.Event = field(default_factory=threading.Event)

    def sha256(self) -> str:
        with self.path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    def text(self, file: IO[bytes], info: ZipInfo | None) -> str | None:
        if info is None or info.file_size > LARGEST_METADATA:
            return None
        try:
            data = b"".join(archive.content(self._stored(file, info), info))
        except Damaged:
            return None
        return data.decode("utf-8", "replace")

    def member_alone(self, info: ZipInfo) -> _Read:
        with self.path.open("rb") as file:
            return self.member(file, info)

    def member(self, file: IO[bytes], info: ZipInfo) -> _Read:
        member = Member(info.filename, info.file_size, info.compress_size, None)
        sha256 = hashlib.sha256()
        algorithm = self.algorithms.get(member.path)
        recorded = hashlib.new(algorithm) if algorithm else sha256
        with ExitStack() as stack:
            try:
                stored = self._stored(file, info)
                kept: Blob | None = None
                head = b""
                chunks = archive.content(stored, info)
                for chunk in _ahead(chunks, stack) if info.file_size > _IN_MEMORY else chunks:
                    if self.stopped.is_set():
                        break
                    if not head and _is_binary(head := chunk):
                        kept = _room_for(info, stack) if info.compress_type else stored
                    sha256.update(chunk)
                    if algorithm:
                        recorded.update(chunk)
                    if kept and kept is not stored:
                        kept.file.write(chunk)
            except Damaged as error:
                return _Read(member, archive_fault=f"cannot be unpacked: {error}")
            spelt = base64.urlsafe_b64encode(recorded.digest()).rstrip(b"=").decode()
            member = member._replace(
                sha256=sha256.hexdigest(),
                recorded_hash=f"{algorithm or 'sha256'}={spelt}",
                loads=_manual_loading(head) if member.path.endswith(".py") else None,
            )
            if kept is None or self.stopped.is_set():
                broken = _should_be_binary(member.path, head)
                return _Read(member, binary_fault="it is no library at all" if broken else None)
            binaries: list[Binary] = []
            try:
                for binary, sections in _parse(member.path, kept):
                    binaries.append(binary)
                    device = read_device_code(sections, every_entry=self.every_entry)
                    binaries[-1] = replace(binary, device=device)
            except Damaged as error:
                return _Read(member, binaries, binary_fault=str(error))
            return _Read(member, binaries)

    def _stored(self, file: IO[bytes], info: ZipInfo) -> Blob:
        if info in self.overlapping:
            raise Damaged("it overlaps the next member")
        return archive.stored_bytes(file, self.size, info)


def _ahead(chunks: Iterator[bytes], stack: ExitStack) -> Iterator[bytes]:
    """Inflate the next chunk while this one is hashed: many wheels are one large library."""
    pool = stack.enter_context(ThreadPoolExecutor(1))
    coming = pool.submit(next, chunks, None)
    while (chunk := coming.result()) is not None:
        coming = pool.submit(next, chunks, None)
        yield chunk


def _is_binary(head: bytes) -> bool:
    return head.startswith((elf_tables.MAGIC, pe.MAGIC)) or macho.is_macho(head)


def _should_be_binary(path: str, head: bytes) -> bool:
    """A library's name may also be on a linker script, a flattened link or WebAssembly."""
    if head.startswith((b"\0asm", b"!<arch>")):
        return False
    return bool(_EXTENSION.search(path) or (_LIBRARY.search(path) and b"\0" in head))


def _manual_loading(source: bytes) -> ManualLoading | None:
    if not any(call in source for call in _LOADING_CALLS):
        return None
    words = set(re.findall(rb"[\w+-]+", source.lower()))
    return ManualLoading(frozenset(map(bytes.decode, words)), b"RTLD_GLOBAL" in source)


def _room_for(info: ZipInfo, stack: ExitStack) -> Blob:
    if info.file_size <= _IN_MEMORY:
        return Blob(io.BytesIO(), 0, info.file_size)
    return Blob(stack.enter_context(tempfile.TemporaryFile()), 0, info.file_size)


def _parse(path: str, blob: Blob) -> Iterator[tuple[Binary, DeviceSections]]:
    head = blob.peek(0, 8)
    if macho.is_macho(head):
        yield from ((binary, DeviceSections()) for binary in macho.read_macho(path, blob))
    elif found := (elf.read_elf if head.startswith(elf_tables.MAGIC) else pe.read_pe)(path, blob):
        yield found
