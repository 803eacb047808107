"""Choose how many compilers run at once."""

from typing import NamedTuple

_BYTES_PER_PASS = 3 << 30
"""The memory that nvcc may need to compile a template-heavy file for one arch."""
_MAX_THREADS = 4


class Parallelism(NamedTuple):
    jobs: int
    """How many files are compiled at once."""
    threads: int
    """How many archs of one file are compiled at once. This is nvcc's `--threads`."""


def choose_parallelism(cores: int, memory: int, max_jobs: str | None = None) -> Parallelism:
    """Fit the compilers into the cores and the memory. The user's MAX_JOBS overrides `jobs`."""
    passes_that_fit = max(1, memory // _BYTES_PER_PASS)
    if max_jobs and max_jobs.isdecimal():
        jobs = max(1, int(max_jobs))
    else:
        jobs = min(cores, passes_that_fit)
    threads = min(_MAX_THREADS, cores, passes_that_fit // jobs)
    return Parallelism(jobs, max(1, threads))
