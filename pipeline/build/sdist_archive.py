"""Give the backend's sdist a standard form, and find the source files that it lacks."""

import gzip
import hashlib
import posixpath
import tarfile
from collections.abc import Callable, Mapping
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


def hash_files(sdist: Path, wanted: Callable[[str], bool]) -> dict[str, str]:
    """Return the SHA-256 of each of the sdist's files whose path is wanted."""
    digests = {}
    with tarfile.open(sdist) as archive:
        for name, member in _list_members(archive).items():
            content = archive.extractfile(member) if member.isfile() and wanted(name) else None
            if content:
                digests[name] = hashlib.sha256(content.read()).hexdigest()
    return digests


def find_missing_files(sdist: Path, compiled: Mapping[str, str]) -> list[str]:
    """List the compiled files that the sdist lacks, or has with another content.

    `compiled` has each one's SHA-256 by its path. A file from outside the package's folder cannot
    keep its path, so a copy anywhere counts.
    """
    with tarfile.open(sdist) as archive:
        links = {
            name: each.linkname for name, each in _list_members(archive).items() if each.issym()
        }
    targets = {path: _follow_links(path, links) for path in compiled}
    names = {posixpath.basename(path) for path in targets.values()}
    digests = hash_files(sdist, lambda path: posixpath.basename(path) in names)
    copies = {(posixpath.basename(path), sha256) for path, sha256 in digests.items()}

    missing = []
    for path, sha256 in sorted(compiled.items()):
        is_copied = path.startswith("../") and (posixpath.basename(path), sha256) in copies
        if not is_copied and digests.get(targets[path]) != sha256:
            missing.append(path)
    return missing


def _follow_links(path: str, links: Mapping[str, str]) -> str:
    """Follow the sdist's own links. One that points outside leads to no file of the sdist."""
    for _ in range(_MAX_LINKS):
        parts = path.split("/")
        prefixes = ["/".join(parts[:length]) for length in range(1, len(parts) + 1)]
        link = next((name for name in prefixes if name in links), None)
        if link is None:
            break
        target = posixpath.join(posixpath.dirname(link), links[link])
        path = posixpath.normpath(target + path.removeprefix(link))
    return path
