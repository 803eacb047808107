"""Read the recipe's `patches`, and apply them to a snapshot."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pipeline.process import capture
from pipeline.progress import Progress
from pipeline.recipe.load import RecipeFile
from pipeline.source.checkout import Tree
from pipeline.source.git_apply import apply_patch
from pipeline.source.patch_text import PatchError


@dataclass(frozen=True)
class Patch:
    name: str
    """The path relative to the recipe's repository."""
    data: bytes
    """The file is read only once, so that the digest is that of the text which is applied."""

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.data).hexdigest()

    def is_in(self, tree: Tree) -> bool:
        """Return whether the tree lists this patch. It does not list a file that git ignores."""
        real_name = (tree.root / self.name).resolve().relative_to(tree.root)
        return Path(self.name) in tree.files and real_name in tree.files


def read_patches(file: RecipeFile) -> list[Patch]:
    root = file.root.resolve()
    patches = []
    for index, name in enumerate(file.patch_paths):
        path = Path(os.path.realpath(root / name))
        if not path.is_relative_to(root):
            message = f"{name} is a link that leads outside {root}"
            raise file.error(["patches", index], message, "copy the patch into the repository")
        try:
            patches.append(Patch(name, path.read_bytes()))
        except OSError as error:
            message = f"cannot read {name}: {error.strerror}"
            fix = f"list each patch file by its path from {root}"
            raise file.error(["patches", index], message, fix) from None
    return patches


def apply_patches(
    file: RecipeFile,
    patches: Sequence[Patch],
    folder: Path,
    repositories: Sequence[Path],
    progress: Progress,
) -> None:
    """Patch the source's copy in `folder`. `repositories` are the git clones in the snapshot."""
    changed_before = {repository: _list_changed_files(repository) for repository in repositories}
    path_in_repository = Path(os.path.normpath(file.recipe.source.path or "."))
    for index, patch in enumerate(patches):
        progress.step(f"applying {patch.name}")
        try:
            apply_patch(patch.data, folder, path_in_repository)
        except PatchError as error:
            message = f"{patch.name} does not apply: {error.message}"
            raise file.error(["patches", index], message, error.fix) from None

    # Hide the changes from git, or setuptools-scm would turn version 1.2 into 1.3.dev0.
    for repository in sorted(repositories, reverse=True):  # Submodules come first.
        patched = _list_changed_files(repository) - changed_before[repository]
        capture("git", "update-index", "--assume-unchanged", "--", *patched, cwd=repository)


def _list_changed_files(repository: Path) -> set[str]:
    return set(capture("git", "ls-files", "-z", "--modified", cwd=repository).split("\0")[:-1])


def hash_with_patches(tree_sha256: str, patches: Sequence[Patch]) -> str:
    """Return the digest of a source and its patches. With no patches, it is the source's own."""
    if not patches:
        return tree_sha256
    digests = [tree_sha256, *(patch.sha256 for patch in patches)]
    return hashlib.sha256(" ".join(digests).encode()).hexdigest()
