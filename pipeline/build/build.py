"""Run `pipeline build`: take a snapshot of the source, and build each job from it."""

from collections.abc import Callable
from dataclasses import dataclass

from pipeline.build.options import BuildOptions
from pipeline.build.run import JobResult, build_jobs
from pipeline.plan.job import Plan
from pipeline.plan.release_date import ReleaseDate
from pipeline.progress import Progress
from pipeline.source.snapshot import snapshot


@dataclass(frozen=True)
class BuildResult:
    jobs: tuple[JobResult, ...]


def build_wheels(
    plan: Plan,
    release_date: ReleaseDate,
    options: BuildOptions,
    progress: Progress,
    on_job_done: Callable[[JobResult], None],
) -> BuildResult:
    """Build the plan's jobs, and call `on_job_done` as soon as each one has passed.

    The first job that fails raises BuildError. If the gate failed it, that is a GateError.
    """
    jobs = []
    with snapshot(plan, [options.out], progress) as source:
        for result in build_jobs(plan, source, release_date, options, progress):
            on_job_done(result)
            jobs.append(result)
    return BuildResult(tuple(jobs))
