"""The one folder that holds every cache, and entries that two processes may ask for at once."""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout
from platformdirs import user_cache_path

from pipeline.paths import expand_home


def cache_dir() -> Path:
    chosen = os.environ.get("PIPELINE_CACHE_DIR")
    return expand_home(chosen or user_cache_path("cuda-wheel-pipeline")).resolve()


def fingerprint(value: object) -> str:
    """A short stable name for JSON-like data."""
    text = json.dumps(value, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def packages_dir() -> Path:
    """Where `cached` entries live by default. A container sees it read-only, at this path."""
    return cache_dir() / "packages"


def cached(name: str, key: object, fill: Callable[[Path], object], area: str = "packages") -> Path:
    """The folder for `key`, which `fill` fills the first time that anyone asks for it.

    It is filled in place, because conda packages record their own location. A marker is written
    last, so that what a killed process left is filled again.
    """
    folder = cache_dir() / area / f"{name}-{fingerprint(key)}"
    complete = folder / ".complete"
    if not complete.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{folder}.lock"):
            if not complete.exists():
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                fill(folder)
                complete.touch()
    return folder


@contextmanager
def scratch_folder(area: str) -> Iterator[Path]:
    """A new folder that is removed afterwards, as are those that killed processes have left."""
    parent = cache_dir() / area
    parent.mkdir(parents=True, exist_ok=True)
    for left in parent.glob("*/"):
        with suppress(Timeout), FileLock(f"{left}.lock", timeout=0):
            _remove_with_lock(left)
    folder = parent / uuid.uuid4().hex
    with FileLock(f"{folder}.lock"):
        folder.mkdir()
        try:
            yield folder
        finally:
            _remove_with_lock(folder)


def _remove_with_lock(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    Path(f"{folder}.lock").unlink(missing_ok=True)
