"""Measure what the cache holds, by kind, and remove it."""

import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from pipeline.cache import cache_dir
from pipeline.errors import PipelineError


class Kind(NamedTuple):
    holds: str
    patterns: list[str]


_HASH = "[0-9a-f]" * 16
_JOBS = ("*/linux-c*", "*/macos*")
_TRASH = "pipeline-trash"
# A path belongs to the first kind that matches it. The patterns are narrow, since the cache may be
# in a folder that has a `work` or `logs` of the user's own.
KINDS = {
    "torch": Kind("each torch, with its NVIDIA libraries", [f"packages/torch*-{_HASH}*"]),
    "cuda": Kind("CUDA toolkits and libraries", [f"packages/cuda*-{_HASH}*"]),
    "tools": Kind(
        "compilers, Pythons and other libraries", [f"packages/*-{_HASH}*", "cibuildwheel"]
    ),
    "downloads": Kind(
        "packages from PyPI and conda-forge", ["uv", "uv-container", "conda/pkgs", "conda/repodata"]
    ),
    "compile": Kind("each job's compiled objects", [f"compile/{job}" for job in _JOBS]),
    "sources": Kind("fetched sdists and repositories", [f"sources/*-{_HASH}*"]),
    "manifests": Kind("copies of the manifests of GitHub releases", [f"manifests/{_HASH}.json"]),
    "logs": Kind("each job's last log", [f"logs/{job}.log" for job in _JOBS]),
    "work": Kind(
        "the folders of running or killed builds",
        [
            *(f"{area}/{job}" for area in ("work", "wheels") for job in _JOBS),
            *("tests/tmp????????", f"snapshots/{_HASH}*", _TRASH),
        ],
    ),
}
_HELD_BY_BUILDS = ("snapshots/*.lock", "work/*/*.lock", "packages/*.lock", "sources/*.lock")


def sizes() -> dict[str, int]:
    """Bytes by kind. A file that several kinds share by hard links counts for the first."""
    seen: set[tuple[int, int]] = set()
    totals = dict.fromkeys(KINDS, 0)
    for kind, paths in _paths_by_kind().items():
        for status in _file_statuses(paths):
            if (status.st_dev, status.st_ino) not in seen:
                seen.add((status.st_dev, status.st_ino))
                totals[kind] += status.st_size
    return totals


def clean(kinds: Iterable[str]) -> None:
    _require_idle()
    by_kind = _paths_by_kind()
    paths = [path for kind in kinds for path in by_kind[kind]]
    if not paths:
        return
    # Moved first, so that an interrupted clean leaves no half of an entry for a build to use.
    trash = cache_dir() / _TRASH
    trash.mkdir(exist_ok=True)
    for path in paths:
        if path != trash:
            path.rename(trash / uuid.uuid4().hex)
    shutil.rmtree(trash, ignore_errors=True)
    if trash.exists():
        message = f"some files in {trash} cannot be removed: a container may have left them"
        raise PipelineError(message, "remove that folder as root")


def _require_idle() -> None:
    for pattern in _HELD_BY_BUILDS:
        for lock in cache_dir().glob(pattern):
            try:
                with FileLock(lock, timeout=0):
                    pass
            except Timeout:
                message = f"a build is using {cache_dir()}, so nothing was removed"
                raise PipelineError(message, "run this again when it has ended") from None


def _paths_by_kind() -> dict[str, list[Path]]:
    owners: dict[Path, str] = {}
    for name, kind in KINDS.items():
        for pattern in kind.patterns:
            for path in sorted(cache_dir().glob(pattern)):
                owners.setdefault(path, name)
    return {name: [path for path in owners if owners[path] == name] for name in KINDS}


def _file_statuses(paths: list[Path]) -> Iterator[os.stat_result]:
    for top in paths:
        listing = os.walk(top) if top.is_dir() else [(str(top.parent), [], [top.name])]
        for folder, _, names in listing:
            for name in names:
                with suppress(OSError):  # a build has just removed it
                    yield Path(folder, name).lstat()
