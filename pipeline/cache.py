"""Locate the cache folder, and create entries in it safely from several processes at once."""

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
    """Return the folder that holds all of this tool's caches."""
    folder = os.environ.get("PIPELINE_CACHE_DIR") or user_cache_path("cuda-wheel-pipeline")
    return expand_home(folder).resolve()


def packages_dir() -> Path:
    """Return the default folder for `cached_folder` entries.

    Build containers mount this folder read-only, at the same path.
    """
    return cache_dir() / "packages"


def fingerprint(value: object) -> str:
    """Return a short hash of JSON-like data. The same data always gives the same hash."""
    text = json.dumps(value, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def cached_folder(
    name: str, key: object, fill: Callable[[Path], object], area: str = "packages"
) -> Path:
    """Return the cache folder for `key`. On first use, call `fill(folder)` to create its contents.

    The folder is filled in place and never renamed, because conda packages record their own path.
    A marker file is written last. If a process is killed before that, the next call starts again.
    """
    folder = cache_dir() / area / f"{name}-{fingerprint(key)}"
    marker = folder / ".complete"
    if marker.exists():
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(_lock_path(folder)):
        # Another process may have filled the folder while we waited for the lock.
        if not marker.exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            fill(folder)
            marker.touch()
    return folder


@contextmanager
def scratch_folder(area: str) -> Iterator[Path]:
    """Yield a new temporary folder in the cache, and remove it when the `with` block ends."""
    parent = cache_dir() / area
    parent.mkdir(parents=True, exist_ok=True)
    _remove_abandoned_folders(parent)
    folder = parent / uuid.uuid4().hex
    with FileLock(_lock_path(folder)):
        folder.mkdir()
        try:
            yield folder
        finally:
            _remove_folder_and_lock(folder)


def _remove_abandoned_folders(parent: Path) -> None:
    """Remove the scratch folders of killed processes. A running process still holds its lock."""
    for folder in parent.glob("*/"):
        with suppress(Timeout), FileLock(_lock_path(folder), timeout=0):
            _remove_folder_and_lock(folder)


def _remove_folder_and_lock(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    _lock_path(folder).unlink(missing_ok=True)


def _lock_path(folder: Path) -> Path:
    return Path(f"{folder}.lock")
