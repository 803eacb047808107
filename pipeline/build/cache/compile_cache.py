"""The compile cache's folder for each job, what shards hand on of it, and how compiling went."""

import json
import os
import re
import shutil
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from pipeline.build.inside.compilers import CCACHE_LOG
from pipeline.build.inside.launcher import CacheResult, CompileRecord
from pipeline.build.inside.spec import FOR_SCCACHE
from pipeline.cache import cache_dir, cached_folder
from pipeline.plan.job import Job
from pipeline.supply.packages import conda_install

_SLOWEST_FILES_SHOWN = 5
_EXPORT_MARKER = "shard.json"
# The variables that choose a remote store, and the credentials that such a store reads.
_S3, _GITHUB = r"AWS_\w+", r"ACTIONS_(RESULTS_URL|RUNTIME_TOKEN|CACHE_\w+)"
_REMOTE_STORES = {
    r"SCCACHE_BUCKET": _S3,
    r"SCCACHE_GHA_(ENABLED|VERSION)": _GITHUB,
    r"SCCACHE_CONF": f"{_S3}|{_GITHUB}",  # a file that may choose any
    r"SCCACHE_((REDIS|MEMCACHED)(_(CLUSTER_)?ENDPOINTS?)?)": "",
    r"SCCACHE_(WEBDAV_ENDPOINT|AZURE_BLOB_CONTAINER|(GCS|OSS|COS)_BUCKET)": "",
}


@dataclass(frozen=True)
class CompileReport:
    hits: int = 0
    misses: int = 0
    kernels_compiled: int = 0
    """The nvcc commands that really compiled."""
    uncached: int = 0
    """Commands that the cache cannot take, such as those that compile and link at once."""
    slowest: tuple[tuple[str, float], ...] = ()
    ccache: bool = False
    """Whether the project wraps nvcc in ccache."""


def supply_sccache() -> Path:
    specs = ["sccache>=0.11,<0.17"]
    return (
        cached_folder("sccache", specs, lambda prefix: conda_install(prefix, specs))
        / "bin"
        / "sccache"
    )


def store_of(recipe: str, job: Job) -> Path:
    """One for each job, since two sccache servers may not share a folder."""
    store = cache_dir() / "compile" / recipe / job.id
    store.mkdir(parents=True, exist_ok=True)
    return store


def server_variables(store: Path, size: int) -> dict[str, str]:
    return {
        "SCCACHE_DIR": str(store),
        "SCCACHE_CACHE_SIZE": f"{max(1, size // 1024)}K",
        "SCCACHE_IDLE_TIMEOUT": "0",
        # Direct mode skips the preprocessor, and so misses a new header that hides an old one.
        "SCCACHE_DIRECT": "false",
    }


def has_remote_store() -> bool:
    return any(map(_is_chosen, _REMOTE_STORES))


def sccache_variables() -> dict[str, str]:
    """The user's settings for sccache, with the credentials of the store that they choose."""
    wanted = [r"SCCACHE_(?!SERVER_)\w+"]
    for choice, credentials in _REMOTE_STORES.items():
        if _is_chosen(choice):
            wanted.append(credentials)
    pattern = re.compile("|".join(wanted), re.ASCII)
    return {name: value for name, value in _given().items() if pattern.fullmatch(name)}


def remote_store_variables() -> dict[str, str]:
    """The same, renamed so that only sccache gets them."""
    return {FOR_SCCACHE + name: value for name, value in sccache_variables().items()}


def _is_chosen(store: str) -> bool:
    return any(re.fullmatch(store, name) for name in _given())


def _given() -> dict[str, str]:
    """A workflow sets a secret that it withholds to an empty text."""
    return {name: value for name, value in os.environ.items() if value}


def trim(store: Path, size: int) -> None:
    """Drop the least lately used entries. sccache counts whole objects only when it next starts."""
    stats = {entry: entry.stat() for entry in _entries(store)}
    for entry in sorted(stats, key=lambda entry: -stats[entry].st_mtime):
        size -= stats[entry].st_size
        if size < 0:
            entry.unlink()


def export_shard(store: Path, since: float, job: Job, to: Path) -> None:
    """Copy the entries that this build wrote or used: a hit touches its entry."""
    shutil.rmtree(to, ignore_errors=True)
    to.mkdir(parents=True)
    for entry in _entries(store):
        if entry.stat().st_mtime >= since:
            shutil.copyfile(entry, to / entry.name)
    # Last, so that half an export is no export.
    (to / _EXPORT_MARKER).write_text(json.dumps({"schema": 1, "job": job.id}), encoding="utf-8")


def import_shards(folder: Path, job: Job, store: Path) -> int:
    """Merge each of the job's exports under `folder` into the store, and count them."""
    markers = folder.rglob(_EXPORT_MARKER)
    exports = [mark.parent for mark in markers if f'"{job.id}"'.encode() in mark.read_bytes()]
    for entry in (entry for export in exports for entry in _entries(export)):
        target = store / entry.name[0] / entry.name[1] / entry.name
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(entry, target)
    return len(exports)


def _entries(folder: Path) -> list[Path]:
    return [path for path in folder.rglob("*") if re.fullmatch("[0-9a-f]{64}", path.name)]


def read_report(results: Path) -> CompileReport:
    """Sum up the records that the launcher left in a build's results folder."""
    records = CompileRecord.read_all(results)
    counts = Counter(record.cache for record in records)
    nvcc_records = [record for record in records if record.is_nvcc]
    return CompileReport(
        hits=counts[CacheResult.HIT],
        misses=counts[CacheResult.MISS],
        kernels_compiled=sum(record.cache is not CacheResult.HIT for record in nvcc_records),
        uncached=counts[CacheResult.UNCACHEABLE],
        slowest=_slowest_files(records),
        ccache=_ccache_ran_nvcc(results / CCACHE_LOG),
    )


def _slowest_files(records: list[CompileRecord]) -> tuple[tuple[str, float], ...]:
    seconds_by_file: dict[str, float] = {}
    for record in records:
        seconds_by_file[record.name] = seconds_by_file.get(record.name, 0) + record.seconds
    slowest_first = sorted(seconds_by_file.items(), key=lambda item: item[1], reverse=True)
    return tuple(slowest_first[:_SLOWEST_FILES_SHOWN])


def _ccache_ran_nvcc(log: Path) -> bool:
    if not log.exists():
        return False
    return any(re.search(rb"Command line: .*nvcc", line) for line in log.read_bytes().splitlines())
