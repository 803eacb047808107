"""Sum up a job's compiles: the cache hits and misses, and the slowest files."""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from pipeline.build.inside.compilers import CCACHE_LOG
from pipeline.build.inside.launcher import AHEAD_FOLDER, CacheResult, CompileRecord

_SLOWEST_FILES_SHOWN = 5


@dataclass(frozen=True)
class CompileReport:
    """`pipeline build --json` prints these fields under the same names."""

    hits: int = 0
    misses: int = 0
    kernels_compiled: int = 0
    """This many nvcc commands really ran."""
    uncached: int = 0
    """This many commands could not be cached, such as those that both compile and link."""
    slowest: tuple[tuple[str, float], ...] = ()
    """These are the names and seconds of the slowest files, slowest first."""
    ccache: bool = False
    """This is True if the project wraps nvcc in ccache."""
    compiled_ahead: int = 0
    """This many of the misses were compiled on idle cores, before their Python's build."""


def read_report(results: Path) -> CompileReport:
    """Sum up the records that the launcher left in a build's results folder."""
    ahead = CompileRecord.read_all(results / AHEAD_FOLDER)
    compiled_ahead = [record for record in ahead if record.cache is CacheResult.MISS]
    records = CompileRecord.read_all(results) + compiled_ahead
    counts = Counter(record.cache for record in records)
    nvcc_records = [record for record in records if record.is_nvcc]
    return CompileReport(
        hits=counts[CacheResult.HIT],
        misses=counts[CacheResult.MISS],
        kernels_compiled=sum(record.cache is not CacheResult.HIT for record in nvcc_records),
        uncached=counts[CacheResult.UNCACHEABLE],
        slowest=_slowest_files(records),
        ccache=_ccache_ran_nvcc(results / CCACHE_LOG),
        compiled_ahead=len(compiled_ahead),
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
