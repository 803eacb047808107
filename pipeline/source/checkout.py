"""List a folder's source files, and the commits of the folder and its submodules."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from pipeline.cache import cache_dir
from pipeline.errors import BuildError
from pipeline.process import capture, try_capture

STORE_MARKER = ".pipeline-store"
"""A folder with this file is a release destination. It is never part of a source."""
SUBMODULE_MODE = "160000"
"""git gives this file mode to a submodule."""

_SETUPTOOLS_BUILD_FOLDER = re.compile(r"lib|(lib|temp|bdist|scripts)[.-].+")
_NEVER_SOURCE = {".git", "__pycache__", ".tox", ".nox", ".mypy_cache", ".pytest_cache"}


@dataclass(frozen=True)
class Tree:
    """This lists a folder at one moment. All the other paths are relative to `root`."""

    root: Path
    files: list[Path]
    """In git, these are the files that git tracks or would add. Outside git, they are all files.

    Environments and build folders are left out. Links are listed, but not followed.
    """
    commits: dict[Path, str]
    """These are the commits of the folder, under `Path()`, and of each submodule.

    There are none outside git, or before the first commit.
    """
    skipped: set[Path]
    """These paths are not part of the source, even if git tracks them."""

    def skips(self, name: Path) -> bool:
        return _is_within(name, self.skipped)


def list_tree(root: Path, ignore: Iterable[Path] = ()) -> Tree:
    """List the source in `root`, without the `ignore` folders and the tool's cache."""
    skipped = _folders_inside(root, [*ignore, cache_dir()])
    commits = _list_commits(root) if in_git(root) else {}
    files = [name for name in list_files(root, skipped) if not _is_within(name, skipped)]
    return Tree(root, sorted(files), commits, skipped)


def commit_time(tree: Tree) -> int | None:
    """Return the Unix time of the tree's commit, or None if it has no commit."""
    if not tree.commits:
        return None
    commit = tree.commits[Path()]
    command = ("git", "log", "-1", "--no-show-signature", "--format=%ct", commit, "--")
    return int(capture(*command, cwd=tree.root))


def in_git(root: Path) -> bool:
    """Return whether `root` is in a git repository that does not ignore it."""
    if not any((folder / ".git").exists() for folder in (root, *root.parents)):
        return False
    try:
        capture("git", "rev-parse", "--git-dir", cwd=root, env=os.environ | {"LC_ALL": "C"})
    except BuildError as error:
        # git may also refuse another user's checkout. Do not treat that as a folder with no commit.
        if "not a git repository" not in error.message:
            raise
        return False
    if (root / ".git").exists():
        return True
    return try_capture("git", "check-ignore", "--", root.name, cwd=root.parent) is None


def list_submodules(root: Path) -> list[Path]:
    entries = capture("git", "ls-files", "-z", "--stage", cwd=root).split("\0")
    return [Path(entry.partition("\t")[2]) for entry in entries if entry.startswith(SUBMODULE_MODE)]


def list_files(root: Path, skipped: set[Path]) -> Iterator[Path]:
    """Yield the source files in `root`, without looking into the `skipped` folders."""
    if in_git(root):
        return _list_files_in_git(root, skipped)
    return _list_files_outside_git(root, skipped)


def _list_commits(root: Path) -> dict[Path, str]:
    commit = try_capture("git", "rev-parse", "--verify", "HEAD", cwd=root)
    if not commit:
        return {}
    commits = {Path(): commit}
    for submodule in list_submodules(root):
        if (root / submodule / ".git").exists():
            for name, inner_commit in _list_commits(root / submodule).items():
                commits[submodule / name] = inner_commit
    return commits


def _list_files_in_git(root: Path, skipped: set[Path]) -> Iterator[Path]:
    skipped = skipped | _untracked_generated_folders(root)
    for name in _git_ls_files(root, "--cached", "--others"):
        if skipped.intersection(name.parents):
            continue
        path = root / name
        if path.is_symlink() or path.is_file():
            yield name
        elif (path / ".git").exists():  # This is a submodule or a nested repository.
            for inner_name in list_files(path, set()):
                yield name / inner_name


def _list_files_outside_git(root: Path, skipped: set[Path]) -> Iterator[Path]:
    def is_source_folder(folder: Path) -> bool:
        if folder.name in _NEVER_SOURCE or folder.relative_to(root) in skipped:
            return False
        return not _is_generated(folder)

    for top, folders, files in os.walk(root):
        parent = Path(top)
        links_to_folders = [name for name in folders if (parent / name).is_symlink()]
        folders[:] = [name for name in folders if is_source_folder(parent / name)]
        for name in files + links_to_folders:
            path = parent / name
            if name not in _NEVER_SOURCE and (path.is_symlink() or path.is_file()):
                yield path.relative_to(root)


def _git_ls_files(root: Path, *flags: str) -> set[Path]:
    output = capture("git", "ls-files", "-z", "--exclude-standard", *flags, cwd=root)
    return {Path(name) for name in output.split("\0") if name}


def _untracked_generated_folders(root: Path) -> set[Path]:
    """Find the generated folders that git does not ignore, and that hold no tracked file."""
    with_untracked_files = _parent_folders(_git_ls_files(root, "--others"))
    with_tracked_files = _parent_folders(_git_ls_files(root, "--cached"))
    untracked = with_untracked_files - with_tracked_files
    return {folder for folder in untracked if _is_generated(root / folder)}


def _parent_folders(names: set[Path]) -> set[Path]:
    """Return every folder above these relative paths, except `.`."""
    folders: set[Path] = set()
    for name in names:
        folders.update(name.parents[:-1])
    return folders


def _is_generated(folder: Path) -> bool:
    """Return whether the folder is a build folder, an environment or a release destination."""
    # setuptools would treat the binaries in an old build folder as up to date, and pack them.
    if folder.parent.name == "build" and _SETUPTOOLS_BUILD_FOLDER.fullmatch(folder.name):
        project = folder.parents[1]
        return (project / "setup.py").exists() or (project / "pyproject.toml").exists()
    if (folder / "CMakeCache.txt").exists() and not (folder / "CMakeLists.txt").exists():
        return True
    return (folder / "pyvenv.cfg").exists() or (folder / STORE_MARKER).exists()


def _is_within(name: Path, folders: set[Path]) -> bool:
    return not folders.isdisjoint((name, *name.parents))


def _folders_inside(root: Path, folders: list[Path]) -> set[Path]:
    """Return the folders that are inside `root`, as paths relative to `root`."""
    real_root = root.resolve()
    real_folders = [folder.resolve() for folder in folders]
    return {folder.relative_to(real_root) for folder in real_folders if real_root in folder.parents}
