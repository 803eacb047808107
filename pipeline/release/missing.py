"""Work out which wheels today's recipe calls for, and a published release lacks."""

from collections.abc import Sequence
from dataclasses import replace

from packaging.utils import parse_wheel_filename

from pipeline.build.failed_jobs import inputs_key
from pipeline.errors import UsageError
from pipeline.plan.axes import PythonVersion
from pipeline.plan.job import Job, Plan
from pipeline.plan.release_date import ReleaseDate
from pipeline.progress import Progress
from pipeline.record import SourceRecord
from pipeline.release.manifest import Release, Wheel, find_release
from pipeline.release.pins import BaseRelease, narrow


def find_release_to_fill(
    plan: Plan, releases: Sequence[Release], tag: str | None, prerelease: bool
) -> Release | None:
    """Return the release with that tag, or else the newest. `releases` are the recipe's own.

    Return None if there is none, or if the recipe follows an sdist that has none yet.
    """
    if tag:
        return find_release(releases, tag)
    releases = [release for release in releases if release.manifest.prerelease == prerelease]
    if plan.file.follows_upstream:
        # A yanked one counts too. Otherwise it would be built again every night.
        pin = plan.recipe.source.pypi
        return next((each for each in releases if each.manifest.source.pypi == pin), None)
    served = [release for release in releases if release.unyanked_wheels]
    # pip installs 1.2, and not 2.0rc1.
    finals = [release for release in served if release.manifest.may_be_latest]
    return next(iter(finals or served), None)


def missing_jobs(plan: Plan, release: Release) -> Plan:
    """Keep the jobs and Pythons that the release has no wheel for. A yanked wheel still counts."""
    manifest = release.manifest
    plan = plan if manifest.prerelease else without_nightly_torch(plan, may_be_empty=True)
    base = BaseRelease.describe(release, plan)
    pythons_by_job = {}
    for job in map(base.adapt, plan.jobs):
        wheels = [each for each in manifest.wheels if _stands_for(each, job, manifest.release_date)]
        pythons_by_job[job.id] = [each for each in job.python if not _has_python(wheels, each)]
    return narrow(plan, pythons_by_job, base)


def _stands_for(wheel: Wheel, job: Job, release_date: ReleaseDate) -> bool:
    """Return whether the wheel is the job's, or has the name that the job's would get."""
    is_known_installed_torch = job.uses_installed_torch and job.torch and job.torch.release
    if wheel.job == job.id and (wheel.channel == job.channel or not is_known_installed_torch):
        return True
    if job.distribution not in (None, wheel.distribution):
        return False
    _, version, build, _ = parse_wheel_filename(wheel.file)
    stamp = (version.local, "".join(map(str, build)) or None)
    own_stamp = (release_date.local_version(job), release_date.build_tag(job))
    return wheel.machine == job.machine and stamp == own_stamp


def _has_python(wheels: Sequence[Wheel], python: PythonVersion) -> bool:
    # An abi3 wheel also serves a Python that is newer than the release.
    return any(python.can_install(wheel.file) for wheel in wheels)


def without_nightly_torch(plan: Plan, may_be_empty: bool = False) -> Plan:
    """Leave out the jobs that only a prerelease may have. PyTorch deletes its old nightlies."""

    def keep(jobs: Sequence[Job]) -> tuple[Job, ...]:
        return tuple(job for job in jobs if not (job.torch and job.torch.is_nightly))

    if plan.jobs and not keep(plan.jobs) and not may_be_empty:
        raise UsageError(
            "wheels for a nightly torch go only into a prerelease", "pass --prerelease"
        )
    return replace(plan, jobs=keep(plan.jobs), all_jobs=keep(plan.all_jobs))


def without_known_failures(
    plan: Plan, source: SourceRecord, releases: Sequence[Release], progress: Progress
) -> Plan:
    """Leave out each job that has already failed with the same source, settings and torch."""
    failed_inputs = {inputs for release in releases for inputs in release.failed.values()}
    jobs = []
    for job in plan.jobs:
        if inputs_key(job, source) in failed_inputs:
            progress.step(f"skipping {job.id}, which has already failed with the same inputs")
        else:
            jobs.append(job)
    return replace(plan, jobs=tuple(jobs))
