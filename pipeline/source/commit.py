"""Tell whether a tree's files are exactly those of its commit.

`git status` cannot: it believes `ignore = dirty`, assume-unchanged and skip-worktree. So the files
are compared with a fresh index, and each submodule by itself.
"""

import os
import re
import tempfile
from pathlib import Path
from typing import NamedTuple

from pipeline.process import capture, try_capture
from pipeline.record import Checkout
from pipeline.source.checkout import GITLINK, Tree, in_git, list_tree

_TRUST_NOTHING = ("core.fsmonitor", "core.ignoreStat", "core.sparseCheckout", "core.splitIndex")


class _Entry(NamedTuple):
    mode: str
    id: str


def describe(tree: Tree, copy: Path | None = None) -> Checkout | None:
    """Describe the tree's copy, or else the tree itself. None for a tree with no commit."""
    if not tree.commits:
        return None
    url = try_capture("git", "config", "remote.origin.url", cwd=tree.root)
    return Checkout(
        commit=tree.commits[Path()],
        dirty=_is_dirty(tree, copy or tree.root),
        url=url and re.sub(r"(?<=://)[^/]*@", "", url),
        submodules={str(name): commit for name, commit in tree.commits.items() if name.parts},
    )


def links_to_changes(tree: Tree, from_outside: list[Path]) -> bool:
    """Whether a file that a link brought in has uncommitted changes in its own repository."""
    places = {place for name in from_outside for place in (name, *name.parents)}
    return any(
        _has_changes((tree.root / link).resolve()) for link in places.intersection(tree.files)
    )


def _has_changes(path: Path) -> bool:
    if not in_git(path if path.is_dir() else path.parent):
        return False
    if path.is_dir():
        tree = list_tree(path)
        return bool(tree.commits) and _is_dirty(tree, path)
    folder, name = path.parent, Path(path.name)
    listed = try_capture("git", "--literal-pathspecs", "ls-tree", "HEAD", "--", name, cwd=folder)
    if not listed:
        return try_capture("git", "check-ignore", "--", name, cwd=folder) is None
    mode, _, blob = listed.split()[:3]
    return not _is_as_committed(folder, name, path, _Entry(mode, blob))


def _is_dirty(tree: Tree, folder: Path) -> bool:
    committed: dict[Path, _Entry] = {}
    for place, commit in tree.commits.items():
        if place.parts and committed.get(place) != (GITLINK, commit):
            return True
        entries, changed = _compare(tree.root / place, commit, folder / place)
        committed |= {place / name: entry for name, entry in entries.items()}
        for name in changed:
            if tree.skips(place / name):
                continue
            if not _is_as_committed(tree.root / place, name, folder / place / name, entries[name]):
                return True
    return not committed.keys() >= set(tree.files)


def _compare(repository: Path, commit: str, folder: Path) -> tuple[dict[Path, _Entry], list[Path]]:
    """Return the commit's files, and those of them that git finds changed or gone in `folder`."""
    prefix = capture("git", "rev-parse", "--show-prefix", cwd=repository).removesuffix("\n")
    committed_tree = try_capture(
        "git", "rev-parse", "--verify", f"{commit}:{prefix}", cwd=repository
    )
    git_dir = capture("git", "rev-parse", "--absolute-git-dir", cwd=repository).removesuffix("\n")
    with tempfile.TemporaryDirectory() as work:
        env = {"GIT_DIR": git_dir, "GIT_WORK_TREE": str(folder), "GIT_INDEX_FILE": f"{work}/index"}
        settings = [word for name in _TRUST_NOTHING for word in ("-c", f"{name}=false")]

        def git(*words: str) -> list[str]:
            output = capture("git", *settings, *words, cwd=folder, env=os.environ | env)
            return output.split("\0")[:-1]

        git("read-tree", committed_tree or "--empty")
        git("update-index", "-q", "--ignore-submodules", "--refresh")
        changed = git("diff-files", "-z", "--name-only", "--ignore-submodules")
        rows = [row.split("\t", 1) for row in git("ls-files", "-z", "--stage")]
    entries = {Path(name): _Entry(*fields.split()[:2]) for fields, name in rows}
    left_out = _left_out_by_sparse_checkout(repository) if changed else set()
    return entries, [Path(name) for name in changed if name not in left_out]


def _left_out_by_sparse_checkout(repository: Path) -> set[str]:
    if try_capture("git", "config", "--type=bool", "core.sparseCheckout", cwd=repository) != "true":
        return set()
    rows = capture("git", "ls-files", "-z", "-t", cwd=repository).split("\0")
    names = (row.removeprefix("S ") for row in rows if row.startswith("S "))
    return {name for name in names if not os.path.lexists(repository / name)}


def _is_as_committed(repository: Path, name: Path, file: Path, entry: _Entry) -> bool:
    """Look again at a file that git finds changed.

    It may have been committed before its `eol` rule, or its rule may be in a folder above the copy.
    """
    if file.is_symlink() or not file.is_file():
        return False
    mode = "100755" if file.stat().st_mode & 0o100 else "100644"
    return any(
        entry == (mode, try_capture("git", "hash-object", filters, "--", file, cwd=repository))
        for filters in ("--no-filters", f"--path={name}")
    )
