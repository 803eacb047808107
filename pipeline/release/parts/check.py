"""Check the set of wheels that a recipe's `parts` give, before any of them is published."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from pipeline.errors import ReleaseError
from pipeline.plan.job import Plan
from pipeline.plan.parts import list_companions
from pipeline.progress import Progress
from pipeline.record import WheelRecord
from pipeline.release.built_wheels import Wheels
from pipeline.release.fetch import fetch_wheels_of_jobs
from pipeline.release.gate_again import rebuild_fix
from pipeline.release.manifest import Release, Wheel
from pipeline.release.options import ReleaseOptions
from pipeline.release.parts.resolving import require_resolvable
from pipeline.release.parts.shared_files import require_no_shared_file
from pipeline.release.parts.whole_set import require_whole_set
from pipeline.versions import public_version


def check_set(
    options: ReleaseOptions, wheels: Wheels, base: Release | None, progress: Progress
) -> None:
    """Raise ReleaseError unless the new wheels fit each other, and those that `base` has."""
    plan = options.plan
    if not plan.recipe.parts:
        return
    require_whole_set(plan, base)
    published = base.manifest.wheels if base else ()
    whole_set: list[Wheel | WheelRecord] = [*published, *wheels.values()]
    _require_one_version(whole_set)
    _require_tested_with_these_wheels(plan, wheels, whole_set)

    _require_parts_on_pypi(plan, wheels, progress)

    progress.step("checking that the parts install together")
    job_by_wheel = {path: record.job for path, record in wheels.items()}
    present = {*job_by_wheel.values(), *(wheel.job for wheel in published)}
    jobs = [job for job in plan.all_jobs if job.id in present]
    groups = {job.id: list_companions(job, jobs) for job in plan.jobs}
    if base:
        wanted = {job.id for group in groups.values() for job in group}
        job_by_wheel |= fetch_wheels_of_jobs(options.store, base, wanted, options.out, progress)

    wheels_by_job = _group_by_job(job_by_wheel)
    require_no_shared_file([job for job in jobs if job.id in wheels_by_job], wheels_by_job)
    require_resolvable(plan, groups, wheels_by_job, progress)


def _group_by_job(job_by_wheel: Mapping[Path, str]) -> dict[str, list[Path]]:
    wheels_by_job: dict[str, list[Path]] = {}
    for wheel, job_id in job_by_wheel.items():
        wheels_by_job.setdefault(job_id, []).append(wheel.resolve())
    return wheels_by_job


def _require_one_version(whole_set: Sequence[Wheel | WheelRecord]) -> None:
    """Each part pins the others to its own version."""
    file_by_version = {}
    for wheel in whole_set:
        file_by_version[public_version(wheel.version)] = wheel.file
    if len(file_by_version) > 1:
        raise ReleaseError(
            "\n".join(["the parts have different versions:", *file_by_version.values()]),
            "give their projects one version, or set version at the top of the recipe",
        )


def _require_tested_with_these_wheels(
    plan: Plan, wheels: Wheels, whole_set: Sequence[Wheel | WheelRecord]
) -> None:
    digests = {wheel.file: wheel.sha256 for wheel in whole_set}
    for record in wheels.values():
        for file, sha256 in record.needs.items():
            if digests.get(file) != sha256:
                message = f"{record.file} was tested with {file}, but the release has another"
                raise ReleaseError(message, rebuild_fix(plan, record.job))


def _require_parts_on_pypi(plan: Plan, wheels: Wheels, progress: Progress) -> None:
    """On PyPI, a name that the recipe does not upload to may be someone else's."""
    index_only = plan.part_distributions - {
        job.distribution for job in plan.all_jobs if job.for_pypi
    }
    # A user's pip builds a part that has only its sdist there.
    with_sdist = {job.id for job in plan.jobs if job.sdist_for_pypi}
    for record in wheels.values():
        if record.job in with_sdist and not record.project:
            index_only.discard(record.distribution)
    chosen = {job.id for job in plan.jobs if job.for_pypi}
    for record in [record for record in wheels.values() if record.job in chosen]:
        for requirement in map(Requirement, record.compatibility.requires):
            if canonicalize_name(requirement.name) not in index_only:
                continue
            message = f"{record.file} goes to PyPI, but it requires {requirement}, which does not"
            if not requirement.marker:
                raise ReleaseError(message, "choose that part too, in release.pypi.wheels")
            progress.warn(message)
