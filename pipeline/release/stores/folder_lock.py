"""Check and lock the folder that holds a store or a site, and write files in it safely."""

import os
from pathlib import Path

from filelock import FileLock

from pipeline.errors import UsageError
from pipeline.release.manifest import CATALOG
from pipeline.source.checkout import STORE_MARKER

FRONT_PAGE = "index.html"
WORK = ".unfinished"
"""Inside the site, so that a rename can move things out of it."""


def check_site(root: Path) -> None:
    """Raise unless the site can be written to `root` without harm to what is there."""
    existing = next(each for each in (root, *root.parents) if each.exists())
    if not existing.is_dir():
        raise UsageError(f"{existing} is a file, not a folder", "name another folder")
    if not os.access(existing, os.W_OK):
        raise UsageError(f"{existing} cannot be written to", "name another folder")
    ours = (root / STORE_MARKER).exists() or (root / CATALOG).exists()
    if (root / FRONT_PAGE).exists() and not ours:
        raise UsageError(
            f"{root / FRONT_PAGE} is not ours, and the index would replace it",
            "name a folder that holds only releases",
        )


def lock_site(root: Path) -> FileLock:
    """The kernel frees this lock when its holder dies."""
    check_site(root)
    root.mkdir(parents=True, exist_ok=True)
    if not (root / STORE_MARKER).exists():
        (root / STORE_MARKER).touch()
    return FileLock(root / WORK / "lock")


def write_durably(path: Path, data: bytes) -> None:
    with path.open("wb") as stream:
        stream.write(data)
        stream.flush()
        os.fsync(stream.fileno())
