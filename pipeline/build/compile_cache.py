"""sccache's store for each job, what shards hand on of it, and how compiling went."""

import json
import os
import re
import shutil
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from pipeline.build.inside.spec import FOR_SCCACHE
from pipeline.build.packages import conda_install
from pipeline.cache import cache_dir, cached
from pipeline.plan.job import Job

NEWEST_CUDA = (13, 2)
"""sccache finds the files in nvcc's steps by their positions, which CUDA 13.3 changed."""

_EXPORT_MARKER = "shard.json"
_REMOTE_STORE = re.compile(r"(SCCACHE|AWS)_\w+|ACTIONS_(RESULTS_URL|RUNTIME_TOKEN|CACHE_\w+)")


@dataclass(frozen=True)
class CompileReport:
    hits: int = 0
    """With `misses`, a whole object, or one of sccache's steps, of which each arch has two."""
    misses: int = 0
    kernels_compiled: int = 0
    """Passes of cicc and ptxas that really ran, and nvcc commands that bypassed the cache."""
    uncached: int = 0
    """Commands that the cache cannot take, such as those that compile and link at once."""
    slowest: tuple[tuple[str, float], ...] = ()
    ccache: bool = False
    """Whether the project wraps nvcc in ccache."""


def supply_sccache() -> Path:
    # 0.11 is the first that caches each arch's pass on its own input.
    specs = ["sccache>=0.11,<0.17"]
    return cached("sccache", specs, lambda prefix: conda_install(prefix, specs)) / "bin" / "sccache"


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


def remote_store_variables() -> dict[str, str]:
    """The user's settings for S3, Redis and the like, renamed so that only sccache gets them."""
    given = {name: value for name, value in os.environ.items() if value}  # a withheld secret is ''
    if not any(name.startswith("SCCACHE_") for name in given):
        return {}
    return {
        FOR_SCCACHE + name: value
        for name, value in given.items()
        if _REMOTE_STORE.fullmatch(name) and not name.startswith("SCCACHE_SERVER_")
    }


def trim(store: Path, size: int) -> None:
    """Drop the least lately used entries. sccache counts whole objects only when it next starts."""
    stats = {entry: entry.stat() for entry in _entries(store)}
    for entry in sorted(stats, key=lambda entry: -stats[entry].st_mtime):
        size -= stats[entry].st_size
        if size < 0:
            entry.unlink()


def export_shard(store: Path, since: float, job: Job, to: Path) -> None:
    """Copy the entries that this build wrote or used: sccache touches one on a hit."""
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
    hits: Counter[str] = Counter()
    misses: Counter[str] = Counter()
    for line in _lines(results / "sccache.jsonl"):
        stats = json.loads(line)["stats"]
        hits.update(stats["cache_hits"]["counts"])
        misses.update(stats["cache_misses"]["counts"])
        misses.update({"refused": stats["requests_not_cacheable"]})
    units = [json.loads(line) for line in _lines(results / "units.jsonl")]
    seconds: dict[str, float] = {}
    for unit in units:
        seconds[unit["name"]] = seconds.get(unit["name"], 0) + unit["seconds"]
    direct = [unit for unit in units if unit["by"] == "compiler"]
    refused = misses.pop("refused", 0)
    return CompileReport(
        hits=hits.total() + sum(unit["by"] == "store" for unit in units),
        misses=misses.total() + sum(unit["kept"] for unit in direct),
        kernels_compiled=misses["PTX"] + misses["CUBIN"] + sum(unit["nvcc"] for unit in direct),
        uncached=refused + sum(not unit["kept"] for unit in direct),
        slowest=tuple(sorted(seconds.items(), key=lambda each: -each[1])[:5]),
        ccache=any(re.search(rb"Command line: .*nvcc", x) for x in _lines(results / "ccache.log")),
    )


def _lines(path: Path) -> list[bytes]:
    return path.read_bytes().splitlines() if path.exists() else []
