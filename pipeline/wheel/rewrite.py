"""Writing a wheel again with a new version and requirements, in one pass."""

import base64
import csv
import hashlib
import io
import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement
from packaging.tags import parse_tag
from packaging.utils import canonicalize_name
from packaging.version import Version

from pipeline.errors import BuildError
from pipeline.wheel.deflate import BLOCK, Entry, write_zip
from pipeline.wheel.rewrite_text import get_fields, set_fields, set_module_version

_OWN_MODULE = re.compile(r"(?!.*(?:vendor|third_?party|3rdparty))(?:[^/]+/){0,2}[^/]+\.py")


@dataclass(frozen=True)
class Stamp:
    version: Version
    build_tag: str | None
    """None keeps the wheel's own, if it has one."""
    requires: tuple[str, ...]
    """Every Requires-Dist."""
    in_modules: bool = True
    """Whether the package's own `__version__` follows."""


def read_metadata(wheel: Path) -> bytes:
    with zipfile.ZipFile(wheel) as archive:
        return archive.read(f"{_dist_info(archive)}/METADATA")


def rewrite(wheel: Path, dest: Path, stamp: Stamp, epoch: int, threads: int) -> Path:
    """Write the stamped wheel into the folder `dest`. Its tags are those of `wheel`'s name."""
    name, _, *build, python, abi, platform = wheel.stem.split("-")
    build = [stamp.build_tag] if stamp.build_tag else build
    stem = f"{canonicalize_name(name).replace('-', '_')}-{stamp.version}"
    tags = f"{python}-{abi}-{platform}"
    target = dest / f"{'-'.join([stem, *build, tags])}.whl"
    fields = {"Tag": sorted(map(str, parse_tag(tags))), "Build": build}
    if platform != "any":
        fields["Root-Is-Purelib"] = ["false"]

    dest.mkdir(parents=True, exist_ok=True)
    partial = dest / f".{target.name}.partial"
    try:
        with zipfile.ZipFile(wheel) as archive, partial.open("wb") as stream:
            entries = _stamped(archive, stem, stamp, fields)
            write_zip(stream, _recorded(entries, f"{stem}.dist-info/RECORD"), epoch, threads)
        return partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def _dist_info(archive: zipfile.ZipFile) -> str:
    names = set(archive.namelist())
    found = [name for name in names if re.fullmatch(r"[^/]+\.dist-info/METADATA", name)]
    if len(found) != 1 or f"{found[0].partition('/')[0]}/WHEEL" not in names:
        raise BuildError(
            f"{Path(archive.filename or '').name} must hold one .dist-info folder, with a METADATA"
            " and a WHEEL file",
            "remove what earlier builds left in the project's source, and check its backend",
        )
    return found[0].partition("/")[0]


def _stamped(
    archive: zipfile.ZipFile, stem: str, stamp: Stamp, wheel_fields: dict[str, list[str]]
) -> Iterator[Entry]:
    info = _dist_info(archive)
    metadata = archive.read(f"{info}/METADATA")
    old = Version(get_fields(metadata, "Version")[0])
    edited = {
        f"{info}/METADATA": _stamped_metadata(metadata, stamp),
        f"{info}/WHEEL": set_fields(archive.read(f"{info}/WHEEL"), wheel_fields),
    }
    # A signature of the old RECORD would be wrong for the new one.
    dropped = {f"{info}/RECORD{suffix}" for suffix in ("", ".jws", ".p7s")}
    members = {each.filename: each for each in archive.infolist() if not each.is_dir()}
    for name in sorted(members.keys() - dropped, key=lambda n: (n.startswith(f"{info}/"), n)):
        member = members[name]
        content = edited.get(name)
        if stamp.in_modules and _OWN_MODULE.fullmatch(name):
            content = set_module_version(archive.read(member), old, stamp.version)
        top, slash, rest = name.partition("/")
        if slash and top.endswith((".dist-info", ".data")):
            top = f"{stem}.{top.rpartition('.')[2]}"
        yield Entry(
            name=top + slash + rest,
            size=member.file_size if content is None else len(content),
            blocks=_blocks(archive, member) if content is None else [content],
            executable=bool(member.external_attr >> 16 & 0o111),
        )


def _stamped_metadata(metadata: bytes, stamp: Stamp) -> bytes:
    fields = {"Version": [str(stamp.version)]}
    if list(stamp.requires) != (old := get_fields(metadata, "Requires-Dist")):
        fields["Requires-Dist"] = list(stamp.requires)
        markers = " ".join(str(Requirement(t).marker) for t in stamp.requires if t not in old)
        extras = get_fields(metadata, "Provides-Extra") + re.findall(r'extra == "(.+?)"', markers)
        fields["Provides-Extra"] = list(dict.fromkeys(extras))
    return set_fields(metadata, fields)


def _blocks(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Iterator[bytes]:
    with archive.open(member) as stream:
        while block := stream.read(BLOCK):
            yield block


def _recorded(entries: Iterator[Entry], record_name: str) -> Iterator[Entry]:
    """The entries, hashed as they are read, and then their RECORD."""
    record = io.StringIO()
    rows = csv.writer(record, lineterminator="\n")

    def hashed(entry: Entry) -> Iterator[bytes]:
        digest = hashlib.sha256()
        for block in entry.blocks:
            digest.update(block)
            yield block
        text = base64.urlsafe_b64encode(digest.digest()).decode().rstrip("=")
        rows.writerow([entry.name, f"sha256={text}", entry.size])

    for entry in entries:
        yield Entry(entry.name, entry.size, hashed(entry), entry.executable)
    rows.writerow([record_name, "", ""])
    content = record.getvalue().encode()
    yield Entry(record_name, len(content), [content])
