"""Check and lock the folder that holds a store or a site, and write files in it safely."""

import os
from pathlib import Path

from filelock import FileLock

from pipeline.errors import UsageError
from pipeline.release.manifest import CATALOG
from pipeline.source.checkout import STORE_MARKER

FRONT_PAGE = "index.html"
UNFINISHED_FOLDER = ".unfinished"
"""The folder for unfinished work. It is inside the site, so that a rename can publish its files."""


def nearest_existing_path(path: Path) -> Path:
    """Return `path` if it exists, or else its nearest parent that exists."""
    return next(candidate for candidate in (path, *path.parents) if candidate.exists())


def check_site(root: Path) -> None:
    """Raise UsageError unless a site can be written to `root` without replacing other files."""
    existing = nearest_existing_path(root)
    if not existing.is_dir():
        raise UsageError(f"{existing} is a file, not a folder", "choose another folder")
    if not os.access(existing, os.W_OK):
        raise UsageError(f"{existing} is not writable", "choose another folder")
    is_our_site = (root / STORE_MARKER).exists() or (root / CATALOG).exists()
    if (root / FRONT_PAGE).exists() and not is_our_site:
        raise UsageError(
            f"{root / FRONT_PAGE} is not ours: pipeline did not write it, and would replace it",
            "choose a folder that holds only releases",
        )


def lock_site(root: Path) -> FileLock:
    """Create the site's folder and return its lock. The lock is freed if its process dies."""
    check_site(root)
    root.mkdir(parents=True, exist_ok=True)
    if not (root / STORE_MARKER).exists():
        (root / STORE_MARKER).touch()
    return FileLock(root / UNFINISHED_FOLDER / "lock")


def write_durably(path: Path, data: bytes) -> None:
    """Write the file, and wait until its data is on the disk."""
    with path.open("wb") as stream:
        stream.write(data)
        stream.flush()
        os.fsync(stream.fileno())
