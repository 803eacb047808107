"""Check that a choice of jobs leaves out no part. That is known before anything is built."""

from pipeline.errors import ReleaseError
from pipeline.plan.job import Plan
from pipeline.release.manifest import Release


def require_whole_set(plan: Plan, base: Release | None) -> None:
    """Raise ReleaseError if the selected jobs leave out a distribution, or a job that one needs."""
    published = base.manifest.wheels if base else ()
    present = {job.id for job in plan.jobs} | {wheel.job for wheel in published}
    fix = "a release has all its parts or none, so build that job too"
    for job in plan.jobs:
        for needed in job.needs:
            if needed not in present:
                raise ReleaseError(f"{job.id} needs {needed}, which the release would lack", fix)
    if base:
        return  # A published release is whole, even if the recipe has gained a part since.
    distributions = {job.distribution for job in plan.jobs}
    for job in plan.all_jobs:
        if job.part and job.distribution not in distributions:
            message = f"the release would have no wheel of {job.distribution}, from {job.id}"
            raise ReleaseError(message, fix)

    on_pypi = {job.distribution for job in plan.jobs if job.for_pypi}
    for job in plan.all_jobs if on_pypi else ():
        if job.part and job.for_pypi and job.distribution not in on_pypi:
            message = (
                f"PyPI would get other parts, but no wheel of {job.distribution}, from {job.id}"
            )
            raise ReleaseError(message, f"{fix}; or pass --skip-pypi")
