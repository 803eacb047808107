"""Replace placeholders such as `{cuda.major}` in a recipe's text with a job's values."""

import re

from pipeline.errors import suggest
from pipeline.plan.job import Job

# `${NAME}` is left for a shell or CMake. `{{name}}` is an escape that gives the text `{name}`.
_PLACEHOLDER = re.compile(r"(?<!\$)(?:\{(\{[a-z][a-z0-9.-]*\})\}|\{([a-z][a-z0-9.-]*)\})")


def expand_placeholders(text: str, job: Job, jobs: int = 1, threads: int = 1) -> str:
    """Return `text` with its placeholders filled in.

    Raise ValueError for an unknown placeholder. The planner checks for those, so a build does not
    have to.
    """
    values = _placeholder_values(job, jobs, threads)

    def fill(match: re.Match[str]) -> str:
        escaped, name = match.groups()
        if escaped:
            return escaped
        if name not in values:
            raise ValueError(f"there is no placeholder {{{name}}}; {suggest(name, values)}")
        return values[name]

    return _PLACEHOLDER.sub(fill, text)


def _placeholder_values(job: Job, jobs: int, threads: int) -> dict[str, str]:
    """Return the value of every placeholder. It is empty if it does not apply to the job."""
    cuda = job.cuda
    return {
        "flavor": job.flavor,
        "machine": job.machine,
        "cuda": str(cuda) if cuda else "",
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
