"""A folder as a build sees it: its files, its commit, and a copy that holds no credentials."""

import hashlib
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path

from pipeline.build.record import Checkout, file_sha256
from pipeline.cache import cache_dir
from pipeline.errors import BuildError
from pipeline.process import ask, capture

STORE_MARKER = ".pipeline-store"
"""A folder that holds this file is a release's destination, and no part of any source."""

_SETUPTOOLS_TREE = re.compile(r"lib|(lib|temp|bdist|scripts)[.-].+")
_NEVER_SOURCE = {".git", "__pycache__", ".tox", ".nox", ".mypy_cache", ".pytest_cache"}


def describe(root: Path, ignore: Iterable[Path] = ()) -> Checkout | None:
    """The commit that `root` is part of; None outside a repository or before its first commit."""
    commit = _in_git(root) and ask("git", "rev-parse", "--verify", "HEAD", cwd=root)
    if not commit:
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
    return int(seconds) if seconds and _in_git(root) else None


def tags(root: Path, dropped: str) -> list[str]:
    """Those that a copy keeps, each with what it points to."""
    listing = ("git", "for-each-ref", "--format=%(refname:strip=2) %(objectname)", "refs/tags")
    lines = (ask(*listing, cwd=root) or "").splitlines() if (root / ".git").exists() else []
    return [line for line in lines if not fnmatchcase(line.split()[0], dropped)]


def leads_outside(root: Path, files: Iterable[Path]) -> bool:
    """Whether a link among the files leads to a folder whose contents `digest` does not see."""
    return any(_is_link_out(root, root / name) and (root / name).is_dir() for name in files)


def source_files(root: Path, ignore: Iterable[Path] = ()) -> list[Path]:
    """Relative paths: what git tracks or would add, and outside git all but environments."""
    skipped = set(_inside(root, ignore))
    names = (name for name in _files(root, skipped) if skipped.isdisjoint((name, *name.parents)))
    return sorted(each for name in names for each in _through_link(root, name))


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
        if not path.is_symlink() or (_is_link_out(root, path) and path.is_file()):
            shutil.copy2(path, target)
        elif _is_link_out(root, path):
            target.symlink_to(path.resolve())
        elif path.readlink().is_absolute():
            target.symlink_to(os.path.relpath(path.resolve(), path.parent))
        else:  # to the letter, or git would call the copy dirty
            shutil.copy2(path, target, follow_symlinks=False)


def drop_tags(copied: Path, pattern: str) -> None:
    """setuptools-scm and its kin would take a dated release's tag for the project's version."""
    if (copied / ".git").exists() and (found := ask("git", "tag", "--list", pattern, cwd=copied)):
        capture("git", "tag", "--delete", *found.split(), cwd=copied)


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


def _is_link_out(root: Path, path: Path) -> bool:
    return path.is_symlink() and path.exists() and not path.resolve().is_relative_to(root)


def _through_link(root: Path, name: Path) -> list[Path]:
    """A relative link such as `csrc -> ../csrc` stands for that folder's files."""
    path = root / name
    if _is_link_out(root, path) and path.is_dir() and not path.readlink().is_absolute():
        folder = path.resolve()
        if not root.is_relative_to(folder):
            return [name / inner for inner in _files(folder, set())]
    return [name]


def _files(root: Path, skipped: set[Path]) -> Iterator[Path]:
    if not _in_git(root):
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
    untracked, tracked = (
        {folder for name in _listed(root, kind) for folder in name.parents[:-1]}
        for kind in ("--others", "--cached")
    )
    return {folder for folder in untracked - tracked if _is_generated(root / folder)}


def _is_generated(folder: Path) -> bool:
    def has(name: str, place: Path = folder) -> bool:
        return (place / name).exists()

    # setuptools would take the binaries in an old one of these as up to date, and pack them.
    if folder.parent.name == "build" and _SETUPTOOLS_TREE.fullmatch(folder.name):
        return any(has(name, folder.parents[1]) for name in ("setup.py", "pyproject.toml"))
    cmake_tree = has("CMakeCache.txt") and not has("CMakeLists.txt")
    return cmake_tree or has("pyvenv.cfg") or has(STORE_MARKER)


def _walk(root: Path, skipped: set[Path]) -> Iterator[Path]:
    for top, folders, files in os.walk(root):
        here = Path(top)
        links = [name for name in folders if (here / name).is_symlink()]
        folders[:] = [
            name
            for name in folders
            if name not in _NEVER_SOURCE
            and (here / name).relative_to(root) not in skipped
            and not _is_generated(here / name)
        ]
        for path in (here / name for name in files + links if name not in _NEVER_SOURCE):
            if path.is_symlink() or path.is_file():
                yield path.relative_to(root)


def _in_git(root: Path) -> bool:
    """False too where `root` only happens to lie in a repository, which ignores it."""
    if not any((folder / ".git").exists() for folder in (root, *root.parents)):
        return False
    try:
        capture("git", "rev-parse", "--git-dir", cwd=root, env=os.environ | {"LC_ALL": "C"})
    except BuildError as error:
        # Any other refusal, as of another user's checkout, must not pass for having no commit.
        if "not a git repository" not in error.message:
            raise
        return False
    if (root / ".git").exists():
        return True
    return ask("git", "check-ignore", "--", root.name, cwd=root.parent) is None


def _inside(root: Path, folders: Iterable[Path]) -> list[Path]:
    real = root.resolve()
    resolved = (folder.resolve() for folder in (*folders, cache_dir()))
    return [folder.relative_to(real) for folder in resolved if real in folder.parents]
