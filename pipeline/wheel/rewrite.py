"""Copy a wheel in one pass, and give the copy a new name, version and requirements."""

import csv
import hashlib
import io
import re
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.tags import parse_tag
from packaging.utils import canonicalize_name
from packaging.version import Version

from pipeline.errors import BuildError
from pipeline.wheel.metadata import format_record_hash
from pipeline.wheel.rewrite_text import get_fields, set_fields, set_module_version
from pipeline.wheel.zip_writer import BLOCK_SIZE, ZipMember, write_zip

# A project's `__version__` is in a Python file at most two folders deep, and not in vendored code.
_SHALLOW_MODULE = re.compile(r"(?:[^/]+/){0,2}[^/]+\.py")
_VENDORED = re.compile(r"vendor|third_?party|3rdparty")
# RECORD is written again. The other two are signatures of the old RECORD, which would be invalid.
_DROPPED_FILES = ("RECORD", "RECORD.jws", "RECORD.p7s")


@dataclass(frozen=True)
class Stamp:
    """The changes to make to a wheel."""

    version: Version
    build_tag: str | None
    """The new build tag. With None, the wheel keeps any build tag that it has."""
    requires: tuple[str, ...]
    """The complete new list of Requires-Dist values."""
    in_modules: bool = True
    """Whether to also update `__version__` in the package's Python files."""
    distribution: str | None = None
    """The wheel's new name. With None, it keeps its name."""
    more_metadata: tuple[tuple[str, bytes], ...] = ()
    """The name and the content of each file to add to the .dist-info folder."""


def read_metadata_file(wheel: Path) -> bytes:
    """Return the content of the wheel's METADATA file."""
    with zipfile.ZipFile(wheel) as archive:
        return archive.read(f"{_find_dist_info(archive)}/METADATA")


def rewrite_wheel(wheel: Path, dest: Path, stamp: Stamp, epoch: int, threads: int) -> Path:
    """Write a stamped copy of `wheel` into the folder `dest`, and return the path of the copy.

    The copy gets the tags in the file name of `wheel`, whatever the WHEEL file says.
    """
    # `build` is a list that holds the build tag, or is empty.
    name, _, *build, python, abi, platform = wheel.stem.split("-")
    if stamp.build_tag:
        build = [stamp.build_tag]
    distribution = canonicalize_name(stamp.distribution or name).replace("-", "_")
    name_and_version = f"{distribution}-{stamp.version}"
    tags = f"{python}-{abi}-{platform}"
    stem = "-".join([name_and_version, *build, tags])
    target = dest / f"{stem}.whl"

    wheel_fields = {"Tag": sorted(str(tag) for tag in parse_tag(tags)), "Build": build}
    if platform != "any":
        wheel_fields["Root-Is-Purelib"] = ["false"]

    dest.mkdir(parents=True, exist_ok=True)
    partial = dest / f".{target.name}.partial"
    try:
        with zipfile.ZipFile(wheel) as archive, partial.open("wb") as stream:
            members = _stamp_members(archive, name_and_version, stamp, wheel_fields)
            members = _append_record(members, f"{name_and_version}.dist-info/RECORD")
            write_zip(stream, members, epoch, threads)
        return partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def _find_dist_info(archive: zipfile.ZipFile) -> str:
    """Return the .dist-info folder. Raise BuildError unless there is exactly one, complete."""
    names = set(archive.namelist())
    folders = []
    for name in names:
        if re.fullmatch(r"[^/]+\.dist-info/METADATA", name):
            folders.append(name.removesuffix("/METADATA"))
    if len(folders) != 1 or f"{folders[0]}/WHEEL" not in names:
        wheel_name = Path(archive.filename or "").name
        raise BuildError(
            f"{wheel_name} must hold one .dist-info folder, with a METADATA and a WHEEL file",
            "remove files of earlier builds from the project's source, and check its build backend",
        )
    return folders[0]


def _stamp_members(
    archive: zipfile.ZipFile,
    name_and_version: str,
    stamp: Stamp,
    wheel_fields: dict[str, list[str]],
) -> Iterator[ZipMember]:
    """Yield the members of the new wheel, except RECORD."""
    dist_info = _find_dist_info(archive)
    metadata = archive.read(f"{dist_info}/METADATA")
    old_version = Version(get_fields(metadata, "Version")[0])
    edited = {
        f"{dist_info}/METADATA": _stamp_metadata(metadata, stamp),
        f"{dist_info}/WHEEL": set_fields(archive.read(f"{dist_info}/WHEEL"), wheel_fields),
    }
    for info in _list_files_to_copy(archive, dist_info):
        content = edited.get(info.filename)
        if stamp.in_modules and _may_define_version(info.filename):
            content = set_module_version(archive.read(info), old_version, stamp.version)
        name = _rename_top_folder(info.filename, name_and_version)
        mode = info.external_attr >> 16
        is_executable = bool(mode & 0o111)
        if content is None:
            yield ZipMember(name, info.file_size, read_blocks(archive, info), is_executable)
        else:
            yield ZipMember(name, len(content), [content], is_executable)
    for name, content in stamp.more_metadata:
        yield ZipMember(f"{name_and_version}.dist-info/{name}", len(content), [content])


def _list_files_to_copy(archive: zipfile.ZipFile, dist_info: str) -> list[zipfile.ZipInfo]:
    """List the files in order of name, with the .dist-info folder last."""
    files = {info.filename: info for info in archive.infolist() if not info.is_dir()}
    for name in _DROPPED_FILES:
        files.pop(f"{dist_info}/{name}", None)
    names = sorted(files, key=lambda name: (name.startswith(f"{dist_info}/"), name))
    return [files[name] for name in names]


def _may_define_version(path: str) -> bool:
    return bool(_SHALLOW_MODULE.fullmatch(path)) and not _VENDORED.search(path)


def _rename_top_folder(path: str, name_and_version: str) -> str:
    """Put the new name and version into the name of the .dist-info or .data folder."""
    folder, slash, rest = path.partition("/")
    for suffix in (".dist-info", ".data"):
        if slash and folder.endswith(suffix):
            return f"{name_and_version}{suffix}/{rest}"
    return path


def _stamp_metadata(metadata: bytes, stamp: Stamp) -> bytes:
    fields = {"Version": [str(stamp.version)]}
    if stamp.distribution:
        fields["Name"] = [stamp.distribution]
    old_requires = get_fields(metadata, "Requires-Dist")
    if list(stamp.requires) != old_requires:
        fields["Requires-Dist"] = list(stamp.requires)
        # A new requirement may name a new extra, which must be declared too.
        extras = get_fields(metadata, "Provides-Extra")
        for text in stamp.requires:
            if text not in old_requires:
                extras += re.findall(r'extra == "(.+?)"', str(Requirement(text).marker))
        fields["Provides-Extra"] = list(dict.fromkeys(extras))
    return set_fields(metadata, fields)


def read_blocks(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> Iterator[bytes]:
    with archive.open(info) as stream:
        while block := stream.read(BLOCK_SIZE):
            yield block


def _append_record(members: Iterable[ZipMember], record_name: str) -> Iterator[ZipMember]:
    """Yield the members, and then a RECORD that lists them.

    A member is hashed while its blocks are read. So the caller must read all the blocks of one
    member before it asks for the next member.
    """
    record = io.StringIO()
    writer = csv.writer(record, lineterminator="\n")

    def hash_blocks(member: ZipMember) -> Iterator[bytes]:
        sha256 = hashlib.sha256()
        for block in member.blocks:
            sha256.update(block)
            yield block
        writer.writerow([member.name, format_record_hash("sha256", sha256.digest()), member.size])

    for member in members:
        yield replace(member, blocks=hash_blocks(member))
    writer.writerow([record_name, "", ""])
    content = record.getvalue().encode()
    yield ZipMember(record_name, len(content), [content])
