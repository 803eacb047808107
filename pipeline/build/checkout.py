"""A folder as a build sees it: its files, its commit, and a copy that holds no credentials."""

import hashlib
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from pipeline.build.record import Checkout, file_sha256
from pipeline.cache import cache_dir
from pipeline.process import ask, capture

STORE_MARKER = ".pipeline-store"
"""A folder that holds this file is a release's destination, and no part of any source."""

_NOT_SOURCE_MARKERS = ("pyvenv.cfg", "CMakeCache.txt", STORE_MARKER)
_NEVER_SOURCE = {".git", "__pycache__", ".tox", ".nox", ".mypy_cache", ".pytest_cache"}


def describe(root: Path, ignore: Iterable[Path] = ()) -> Checkout | None:
    """The commit that `root` is part of; None outside a repository or before its first commit."""
    commit = ask("git", "rev-parse", "--verify", "HEAD", cwd=root)
    if not commit or _ignored(root):
        return None
    skipped = [f":(exclude,literal){path}" for path in (*_inside(root, ignore), *_generated(root))]
    status = ["git", "--no-optional-locks", "status", "--porcelain", "--untracked-files=normal"]
    listing = ["git", "submodule", "foreach", "--quiet", "--recursive"]
    submodules = ask(*listing, 'echo "$(git rev-parse HEAD) $displaypath"', cwd=root) or ""
    url = ask("git", "config", "remote.origin.url", cwd=root)
    return Checkout(
        commit=commit,
        dirty=bool(capture(*status, "--", ".", *skipped, cwd=root)),
        url=url and re.sub(r"(?<=://)[^/]*@", "", url),
        submodules={line.split(" ", 1)[1]: line.split()[0] for line in submodules.splitlines()},
    )


def commit_time(root: Path) -> int | None:
    seconds = ask("git", "log", "-1", "--no-show-signature", "--format=%ct", cwd=root)
    return int(seconds) if seconds and not _ignored(root) else None


def source_files(root: Path, ignore: Iterable[Path] = ()) -> list[Path]:
    """Relative paths: what git tracks or would add, and outside git all but environments."""
    skipped = set(_inside(root, ignore))
    return sorted(
        path for path in _files(root, skipped) if skipped.isdisjoint((path, *path.parents))
    )


def digest(trees: Iterable[tuple[Path, list[Path]]]) -> str:
    """Changes with any of the files' names, contents or executable bits."""
    total = hashlib.sha256()
    for name, path in ((name, root / name) for root, files in trees for name in files):
        if path.is_symlink() and not path.is_file():
            content = str(path.readlink())
        else:
            content = f"{file_sha256(path)} {path.stat().st_mode & 0o100}"
        total.update(os.fsencode(f"{name}\0{content}\0"))
    return total.hexdigest()


def copy(root: Path, files: Iterable[Path], to: Path) -> None:
    """Copy the files, with enough of git for a backend that takes its version from there."""
    _clone(root, to)
    to.mkdir(parents=True, exist_ok=True)
    for name in files:
        path, target = root / name, to / name
        target.parent.mkdir(parents=True, exist_ok=True)
        if not path.is_symlink() or (path.is_file() and not path.resolve().is_relative_to(root)):
            shutil.copy2(path, target)
        elif path.is_dir() and not path.resolve().is_relative_to(root):
            target.symlink_to(path.resolve())
        else:
            target.symlink_to(os.path.relpath(path.resolve(), path.parent))


def drop_tags(copied: Path, pattern: str) -> None:
    """setuptools-scm and its kin would take a dated release's tag for the project's version."""
    if (copied / ".git").exists() and (tags := ask("git", "tag", "--list", pattern, cwd=copied)):
        capture("git", "tag", "--delete", *tags.split(), cwd=copied)


def _clone(root: Path, to: Path) -> None:
    # A clone, and not a copy of .git, whose config may hold the token that checked it out.
    commit = (root / ".git").exists() and ask("git", "rev-parse", "--verify", "HEAD", cwd=root)
    if not commit:
        return
    capture("git", "clone", "--quiet", "--no-checkout", "--", root, to)
    capture("git", "update-ref", "--no-deref", "HEAD", commit, cwd=to)
    capture("git", "read-tree", "HEAD", cwd=to)
    for entry in capture("git", "ls-files", "-z", "--stage", cwd=root).split("\0"):
        if entry.startswith("160000"):
            submodule = entry.partition("\t")[2]
            (to / submodule).mkdir(parents=True, exist_ok=True)
            _clone(root / submodule, to / submodule)


def _files(root: Path, skipped: set[Path]) -> Iterator[Path]:
    if not ask("git", "rev-parse", "--show-toplevel", cwd=root) or _ignored(root):
        yield from _walk(root, skipped)
        return
    skipped = skipped | _generated(root)
    for name in _listed(root, "--cached", "--others"):
        path = root / name
        if skipped.intersection(name.parents):
            continue
        if path.is_symlink() or path.is_file():
            yield name
        elif (path / ".git").exists():
            yield from (name / inner for inner in _files(path, set()))


def _listed(root: Path, *kinds: str) -> set[Path]:
    names = capture("git", "ls-files", "-z", "--exclude-standard", *kinds, cwd=root)
    return {Path(name) for name in names.split("\0") if name}


def _generated(root: Path) -> set[Path]:
    """Environments, build trees and release folders that git has not been told to ignore."""
    markers = (name for name in _listed(root, "--others") if name.name in _NOT_SOURCE_MARKERS)
    return {marker.parent for marker in markers if marker.parent.name}


def _walk(root: Path, skipped: set[Path]) -> Iterator[Path]:
    for top, folders, files in os.walk(root):
        here = Path(top)
        links = [name for name in folders if (here / name).is_symlink()]
        folders[:] = [
            name
            for name in folders
            if name not in _NEVER_SOURCE
            and (here / name).relative_to(root) not in skipped
            and not any((here / name / marker).exists() for marker in _NOT_SOURCE_MARKERS)
        ]
        for path in (here / name for name in files + links if name not in _NEVER_SOURCE):
            if path.is_symlink() or path.is_file():
                yield path.relative_to(root)


def _ignored(root: Path) -> bool:
    """Whether `root` only happens to lie in a repository, which ignores it."""
    if (root / ".git").exists():
        return False
    return ask("git", "check-ignore", "--", root.name, cwd=root.parent) is not None


def _inside(root: Path, folders: Iterable[Path]) -> list[Path]:
    real = root.resolve()
    resolved = (folder.resolve() for folder in (*folders, cache_dir()))
    return [folder.relative_to(real) for folder in resolved if real in folder.parents]
