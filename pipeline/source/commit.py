"""Check whether a tree's files are exactly those of its commit.

`git status` cannot tell, because it obeys `ignore = dirty`, assume-unchanged and skip-worktree.
So this module compares the files with a fresh index, and checks each submodule separately.
"""

import os
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path

from pipeline.process import capture, try_capture
from pipeline.record import Checkout
from pipeline.source.checkout import SUBMODULE_MODE, Tree, in_git, list_tree

_SETTINGS_TO_TURN_OFF = (
    "core.fsmonitor",
    "core.ignoreStat",
    "core.sparseCheckout",
    "core.splitIndex",
)


@dataclass(frozen=True)
class _Entry:
    """This is a file or a submodule, as a commit records it."""

    mode: str
    object_id: str


def describe_checkout(tree: Tree, copy: Path | None = None) -> Checkout | None:
    """Describe the tree's commit for the build record. Return None if the tree has no commit.

    If `copy` is given, look for uncommitted changes there instead of in the tree.
    """
    if not tree.commits:
        return None
    url = try_capture("git", "config", "remote.origin.url", cwd=tree.root)
    if url:
        url = re.sub(r"(?<=://)[^/]*@", "", url)  # Remove the credentials.
    return Checkout(
        commit=tree.commits[Path()],
        dirty=_is_dirty(tree, copy or tree.root),
        url=url,
        submodules={str(name): commit for name, commit in tree.commits.items() if name != Path()},
    )


def links_to_changes(tree: Tree, from_outside: list[Path]) -> bool:
    """Return whether a link out of the tree leads to uncommitted changes in any repository.

    `from_outside` lists the files that were copied through such links.
    """
    files_and_parents: set[Path] = set()
    for name in from_outside:
        files_and_parents.update((name, *name.parents))
    links = files_and_parents.intersection(tree.files)
    return any(_has_uncommitted_changes((tree.root / link).resolve()) for link in links)


def _has_uncommitted_changes(path: Path) -> bool:
    if not in_git(path if path.is_dir() else path.parent):
        return False
    if path.is_dir():
        tree = list_tree(path)
        return bool(tree.commits) and _is_dirty(tree, path)

    folder = path.parent
    name = Path(path.name)
    row = try_capture("git", "--literal-pathspecs", "ls-tree", "HEAD", "--", name, cwd=folder)
    if not row:
        # The file is not in the commit. That is a change, unless git ignores the file.
        return try_capture("git", "check-ignore", "--", name, cwd=folder) is None
    mode, _, object_id = row.split()[:3]
    return not _matches_commit(folder, name, path, _Entry(mode, object_id))


def _is_dirty(tree: Tree, folder: Path) -> bool:
    """Return whether `folder`, which is the tree or its copy, differs from the tree's commits."""
    committed: dict[Path, _Entry] = {}
    # A repository comes before its submodules, so its entries for them are known in time.
    for prefix, commit in tree.commits.items():
        is_submodule = prefix != Path()
        if is_submodule and committed.get(prefix) != _Entry(SUBMODULE_MODE, commit):
            return True
        repository = tree.root / prefix
        entries, changed = _compare_with_commit(repository, commit, folder / prefix)
        committed |= {prefix / name: entry for name, entry in entries.items()}
        for name in changed:
            if tree.skips(prefix / name):
                continue
            if not _matches_commit(repository, name, folder / prefix / name, entries[name]):
                return True
    return any(name not in committed for name in tree.files)


def _compare_with_commit(
    repository: Path, commit: str, folder: Path
) -> tuple[dict[Path, _Entry], list[Path]]:
    """Return the commit's entries, and the names that git finds changed or missing in `folder`."""
    prefix = capture("git", "rev-parse", "--show-prefix", cwd=repository).removesuffix("\n")
    tree_id = try_capture("git", "rev-parse", "--verify", f"{commit}:{prefix}", cwd=repository)
    git_dir = capture("git", "rev-parse", "--absolute-git-dir", cwd=repository).removesuffix("\n")
    settings = []
    for setting in _SETTINGS_TO_TURN_OFF:
        settings += ["-c", f"{setting}=false"]

    with tempfile.TemporaryDirectory() as temporary:
        env = os.environ | {
            "GIT_DIR": git_dir,
            "GIT_WORK_TREE": str(folder),
            "GIT_INDEX_FILE": f"{temporary}/index",
        }

        def git(*arguments: str) -> list[str]:
            return capture("git", *settings, *arguments, cwd=folder, env=env).split("\0")[:-1]

        git("read-tree", tree_id or "--empty")
        git("update-index", "-q", "--ignore-submodules", "--refresh")
        changed = git("diff-files", "-z", "--name-only", "--ignore-submodules")
        rows = git("ls-files", "-z", "--stage")

    entries = {}
    for row in rows:
        fields, name = row.split("\t", 1)
        mode, object_id = fields.split()[:2]
        entries[Path(name)] = _Entry(mode, object_id)
    left_out = _left_out_by_sparse_checkout(repository) if changed else set()
    return entries, [Path(name) for name in changed if name not in left_out]


def _left_out_by_sparse_checkout(repository: Path) -> set[str]:
    if try_capture("git", "config", "--type=bool", "core.sparseCheckout", cwd=repository) != "true":
        return set()
    rows = capture("git", "ls-files", "-z", "-t", cwd=repository).split("\0")
    skip_worktree = [row.removeprefix("S ") for row in rows if row.startswith("S ")]
    return {name for name in skip_worktree if not os.path.lexists(repository / name)}


def _matches_commit(repository: Path, name: Path, file: Path, entry: _Entry) -> bool:
    """Return whether a file matches its entry, either as it is or after git's filters.

    git can report an unchanged file as changed. The file may have been committed before its `eol`
    rule was added, or the rule may be in a folder above the one that was copied.
    """
    if file.is_symlink() or not file.is_file():
        return False
    mode = "100755" if file.stat().st_mode & 0o100 else "100644"
    for filter_flag in ("--no-filters", f"--path={name}"):
        object_id = try_capture("git", "hash-object", filter_flag, "--", file, cwd=repository)
        if mode == entry.mode and object_id == entry.object_id:
            return True
    return False
