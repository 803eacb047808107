"""`{name}` in a recipe's text, filled in with a job's values."""

import re

from pipeline.errors import suggest
from pipeline.plan.job import Job

# `${NAME}` belongs to a shell or to CMake; `{{name}}` is a literal `{name}`.
_PLACEHOLDER = re.compile(r"(?<!\$)(?:\{(\{[a-z][a-z0-9.-]*\})\}|\{([a-z][a-z0-9.-]*)\})")


def values(job: Job, jobs: int = 1, threads: int = 1) -> dict[str, str]:
    """Every placeholder. One that does not apply to the job is empty."""
    cuda = job.cuda
    return {
        "flavor": job.flavor,
        "machine": job.machine,
        "cuda": str(cuda or ""),
        "cuda.major": str(cuda.major) if cuda else "",
        "cuda.minor": str(cuda.minor) if cuda else "",
        "cuda.tag": cuda.tag if cuda else "",
        "torch": str(job.torch.minor) if job.torch else "",
        "archs": job.archs.torch,
        "archs.torch": job.archs.torch,
        "archs.cmake": job.archs.cmake,
        "archs.numbers": job.archs.numbers,
        "archs.gencode": job.archs.gencode,
        "jobs": str(jobs),
        "threads": str(threads),
    }


def expand(text: str, job: Job, jobs: int = 1, threads: int = 1) -> str:
    """Raises ValueError for an unknown placeholder; the planner has refused those by build time."""
    known = values(job, jobs, threads)

    def fill(match: re.Match[str]) -> str:
        literal, name = match.groups()
        if name and name not in known:
            raise ValueError(f"{{{name}}} is no placeholder; {suggest(name, known)}")
        return literal or known[name]

    return _PLACEHOLDER.sub(fill, text)
