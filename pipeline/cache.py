"""The one folder that holds every cache, and entries that two processes may ask for at once."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path


def cache_dir() -> Path:
    chosen = os.environ.get("PIPELINE_CACHE_DIR")
    return Path(chosen or user_cache_path("cuda-wheel-pipeline")).expanduser().resolve()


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
