"""List a folder's source files and commits, and copy them with no credentials."""

import hashlib
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from pipeline.cache import cache_dir
from pipeline.errors import BuildError
from pipeline.process import capture, try_capture
from pipeline.record import file_sha256

STORE_MARKER = ".pipeline-store"
"""A folder that holds this file is a release's destination, and no part of any source."""
GITLINK = "160000"
"""The mode that git gives a submodule."""

_SETUPTOOLS_TREE = re.compile(r"lib|(lib|temp|bdist|scripts)[.-].+")
_NEVER_SOURCE = {".git", "__pycache__", ".tox", ".nox", ".mypy_cache", ".pytest_cache"}


@dataclass(frozen=True)
class Tree:
    """A folder at one moment. Every path but `root` is relative to it."""

    root: Path
    files: list[Path]
    """What git tracks or would add; outside git, all but environments. Links are not followed."""
    commits: dict[Path, str]
    """Of the folder itself and of each submodule. Empty outside git, or before a first commit."""
    skipped: set[Path]
    """What is no part of the source, even if git tracks it."""

    def skips(self, name: Path) -> bool:
        return not self.skipped.isdisjoint((name, *name.parents))


def list_tree(root: Path, ignore: Iterable[Path] = ()) -> Tree:
    skipped = set(_inside(root, ignore))
    commits = dict(_commits(root)) if in_git(root) else {}
    names = (name for name in _files(root, skipped) if skipped.isdisjoint((name, *name.parents)))
    return Tree(root, sorted(names), commits, skipped)


def commit_time(tree: Tree) -> int | None:
    if not tree.commits:
        return None
    log = ("git", "log", "-1", "--no-show-signature", "--format=%ct", tree.commits[Path()], "--")
    return int(capture(*log, cwd=tree.root))


def copy(tree: Tree, to: Path) -> None:
    """Copy the files as they are, with enough of git for a backend that takes its version there."""
    to.mkdir(parents=True, exist_ok=True)
    for name, commit in tree.commits.items():
        if (tree.root / name / ".git").exists():
            _clone(tree.root / name, commit, to / name)
    for name in tree.files:
        (to / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(tree.root / name, to / name, follow_symlinks=False)


def take_in_links(tree: Tree, copied: Path, within: tuple[Path, ...] = ()) -> list[Path]:
    """Make the copy's links independent of the original. Return the files taken from outside.

    `within` holds the folders whose links led to this one, so that a loop ends.
    """
    within, taken = (*within, tree.root), []
    for name in tree.files:
        original, link = tree.root / name, copied / name
        if not link.is_symlink():
            continue
        is_absolute, target = link.readlink().is_absolute(), original.resolve()
        leads_out = target.exists() and not target.is_relative_to(tree.root)
        if not leads_out and not is_absolute:
            continue
        link.unlink()
        if not leads_out:
            link.symlink_to(os.path.relpath(target, original.parent))
        elif target.is_file():
            shutil.copy2(target, link)
            taken.append(name)
        elif is_absolute or any(folder.is_relative_to(target) for folder in within):
            link.symlink_to(target)  # a folder of the machine's, such as a toolkit
        else:  # such as csrc -> ../csrc
            inner = Tree(target, sorted(_files(target, set())), {}, set())
            copy(inner, link)
            inner_taken = take_in_links(inner, link, within)
            taken += [name / each for each in (*inner.files, *inner_taken)]
    return taken


def digest(trees: Iterable[tuple[Path, Iterable[Path]]]) -> str:
    """Changes with any of the files' names, contents or executable bits."""
    total = hashlib.sha256()
    for root, files in trees:
        for name in sorted(set(files)):
            path = root / name
            if path.is_file():
                content = f"{file_sha256(path)} {path.stat().st_mode & 0o100}"
            elif path.is_symlink():
                content = str(path.readlink())
            else:
                continue  # a link to a folder, which its files have replaced
            total.update(os.fsencode(f"{name}\0{content}\0"))
    return total.hexdigest()


def drop_tags(copied: Path, pattern: str) -> None:
    """setuptools-scm and its kin would take a dated release's tag for the project's version."""
    if (copied / ".git").exists() and (
        found := try_capture("git", "tag", "--list", pattern, cwd=copied)
    ):
        capture("git", "tag", "--delete", *found.split(), cwd=copied)


def _commits(root: Path) -> Iterator[tuple[Path, str]]:
    commit = try_capture("git", "rev-parse", "--verify", "HEAD", cwd=root)
    if not commit:
        return
    yield Path(), commit
    for submodule in _submodules(root):
        if (root / submodule / ".git").exists():
            yield from ((submodule / name, each) for name, each in _commits(root / submodule))


def _submodules(root: Path) -> list[Path]:
    entries = capture("git", "ls-files", "-z", "--stage", cwd=root).split("\0")
    return [Path(entry.partition("\t")[2]) for entry in entries if entry.startswith(GITLINK)]


def _clone(root: Path, commit: str, to: Path) -> None:
    # A clone, and not a copy of .git, whose config may hold the token that checked it out.
    flags = ["--quiet", "--no-checkout"]
    is_partial = try_capture("git", "config", "--get-regexp", r"^remote\..*\.promisor$", cwd=root)
    if is_partial and (root / ".git" / "shallow").exists():
        # git would ask it for the contents that it lacks. So this copy takes none.
        upload_pack = "git -c uploadpack.allowFilter=true upload-pack"
        flags += ["--no-local", "--filter=blob:none", f"--upload-pack={upload_pack}"]
    capture("git", "clone", *flags, "--", root, to)
    capture("git", "update-ref", "--no-deref", "HEAD", commit, cwd=to)
    capture("git", "read-tree", "HEAD", cwd=to)
    for submodule in _submodules(root):
        (to / submodule).mkdir(parents=True, exist_ok=True)


def _files(root: Path, skipped: set[Path]) -> Iterator[Path]:
    if not in_git(root):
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


def in_git(root: Path) -> bool:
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
    return try_capture("git", "check-ignore", "--", root.name, cwd=root.parent) is None


def _inside(root: Path, folders: Iterable[Path]) -> list[Path]:
    real = root.resolve()
    resolved = (folder.resolve() for folder in (*folders, cache_dir()))
    return [folder.relative_to(real) for folder in resolved if real in folder.parents]
