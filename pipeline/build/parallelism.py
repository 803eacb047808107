"""How many compilers to run at once."""

from typing import NamedTuple

_BYTES_PER_PASS = 3 << 30
"""What one arch's pass over a template-heavy file may take."""


class Parallelism(NamedTuple):
    jobs: int
    threads: int
    """For nvcc's `--threads`: how many archs of one file are compiled at once."""


def choose_parallelism(cores: int, memory: int, max_jobs: str | None = None) -> Parallelism:
    """`max_jobs` is the user's MAX_JOBS, which stands."""
    passes = max(1, memory // _BYTES_PER_PASS)
    jobs = max(1, int(max_jobs)) if max_jobs and max_jobs.isdecimal() else min(cores, passes)
    return Parallelism(jobs, max(1, min(4, cores, passes // jobs)))
