"""Give the backend's sdist a standard form, and find the source files that it lacks."""

import gzip
import hashlib
import posixpath
import tarfile
from collections.abc import Mapping
from email.parser import BytesHeaderParser
from pathlib import Path, PurePosixPath

from packaging.utils import canonicalize_name
from packaging.version import Version

_MAX_LINKS = 40
_LONGEST_PKG_INFO = 16 << 20


def normalize_sdist(sdist: Path, folder: Path, epoch: int) -> Path:
    """Copy the sdist into `folder`, under the name that PyPI requires. Raise ValueError if broken.

    The copy has no owners or build times, so the same source always gives the same bytes.
    """
    with tarfile.open(sdist) as archive:
        members = _list_members(archive)
        stem = _name_and_version(archive, members)
        target = folder / f"{stem}.tar.gz"
        with (
            target.open("wb") as stream,
            gzip.GzipFile("", "wb", compresslevel=6, fileobj=stream, mtime=0) as compressed,
            tarfile.open(fileobj=compressed, mode="w", format=tarfile.PAX_FORMAT) as copy,
        ):
            # The backend's order stays. Any other would decompress the archive again and again.
            for name, member in members.items():
                entry = tarfile.TarInfo(f"{stem}/{name}")
                entry.mtime = epoch
                entry.mode = 0o755 if member.mode & 0o111 else 0o644
                if member.issym():
                    entry.type, entry.linkname = tarfile.SYMTYPE, member.linkname
                    copy.addfile(entry)
                else:
                    content = archive.extractfile(member)
                    assert content
                    is_hard_link = member.islnk()
                    entry.size = (
                        archive.getmember(member.linkname) if is_hard_link else member
                    ).size
                    copy.addfile(entry, content)
    return target


def _list_members(archive: tarfile.TarFile) -> dict[str, tarfile.TarInfo]:
    """Return the files and links, by their path inside the top folder."""
    members = {}
    top_folders = set()
    for member in archive:
        if member.isfile() or member.issym() or member.islnk():
            top, *parts = PurePosixPath(member.name).parts
            if ".." in parts or not parts:
                raise ValueError(f"it has {member.name}, which is outside its top folder")
            top_folders.add(top)
            members["/".join(parts)] = member
    if len(top_folders) != 1:
        raise ValueError(f"it has {len(top_folders)} top folders, and must have one")
    return members


def _name_and_version(archive: tarfile.TarFile, members: Mapping[str, tarfile.TarInfo]) -> str:
    content = archive.extractfile(members["PKG-INFO"]) if "PKG-INFO" in members else None
    if content is None:
        raise ValueError("it has no PKG-INFO")
    metadata = BytesHeaderParser().parsebytes(content.read(_LONGEST_PKG_INFO))
    name = canonicalize_name(metadata.get("Name", ""), validate=True)
    return f"{name.replace('-', '_')}-{Version(metadata.get('Version', ''))}"


def find_missing_files(sdist: Path, compiled: Mapping[str, str]) -> list[str]:
    """List the compiled files that the sdist lacks. `compiled` has each one's SHA-256 by its path.

    A file from outside the package's folder cannot keep its path, so a copy anywhere counts.
    """
    outside_names = {posixpath.basename(path) for path in compiled if path.startswith("../")}
    copies = set()
    with tarfile.open(sdist) as archive:
        members = _list_members(archive)
        for name, member in members.items():
            if member.isfile() and posixpath.basename(name) in outside_names:
                content = archive.extractfile(member)
                assert content
                copies.add((posixpath.basename(name), hashlib.sha256(content.read()).hexdigest()))

    missing = []
    for path, sha256 in sorted(compiled.items()):
        if (posixpath.basename(path), sha256) in copies and path.startswith("../"):
            continue
        if not _leads_to_file(path, members):
            missing.append(path)
    return missing


def _leads_to_file(path: str, members: Mapping[str, tarfile.TarInfo]) -> bool:
    """Follow the sdist's own links. One that points outside leads nowhere for a user."""
    for _ in range(_MAX_LINKS):
        parts = path.split("/")
        prefixes = ["/".join(parts[:length]) for length in range(1, len(parts) + 1)]
        link = next((name for name in prefixes if name in members and members[name].issym()), None)
        if link is None:
            return path in members
        target = posixpath.join(posixpath.dirname(link), members[link].linkname)
        path = posixpath.normpath(target + path.removeprefix(link))
    return False
