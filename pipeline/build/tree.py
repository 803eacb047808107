"""Telling a changed source from an unchanged one where no commit can."""

import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from pipeline.build.record import file_sha256
from pipeline.cache import cache_dir
from pipeline.plan.job import Plan

STORE_MARKER = ".pipeline-store"
"""Found in each folder that releases or an index are written to."""

_NO_SOURCE = {".git", ".DS_Store", "__pycache__"}
_MARKS_NO_SOURCE = (STORE_MARKER, "pyvenv.cfg", "conda-meta", "CACHEDIR.TAG")


def tree_digest(plan: Plan, ignore: Sequence[Path] = ()) -> str:
    """A digest of the source folder and of the scripts that the recipe names.

    The recipe's whole folder would not do: for a source from PyPI, that may be a home folder.
    """
    root = plan.file.root.resolve()
    skipped = {path.resolve() for path in (*ignore, cache_dir())}
    starts = set(_named_by_recipe(plan, root))
    if plan.recipe.source.path:
        starts.add((root / plan.recipe.source.path).resolve())
    digest = hashlib.sha256()
    for path in sorted({path for start in starts for path in _files(start, skipped)}):
        content = path.readlink() if path.is_symlink() else file_sha256(path)
        digest.update(os.fsencode(f"{os.path.relpath(path, root)}\0{content}\0"))
    return digest.hexdigest()


def _named_by_recipe(plan: Plan, root: Path) -> Iterator[Path]:
    text = plan.file.path.read_text(encoding="utf-8", errors="replace")
    for word in set(re.findall(r"\w[\w./-]{0,200}", text)):
        if (path := root / word).is_file():
            # A script often calls its neighbours.
            yield path if path.parent == root else path.parent


def _files(path: Path, skipped: set[Path]) -> Iterator[Path]:
    if path.is_symlink() or path.is_file():
        yield path
    elif path.is_dir():
        for child in path.iterdir():
            made = child.is_dir() and any((child / mark).exists() for mark in _MARKS_NO_SOURCE)
            if not made and child.name not in _NO_SOURCE and child not in skipped:
                yield from _files(child, skipped)
