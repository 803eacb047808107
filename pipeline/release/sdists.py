"""Choose the sdists of a release from those that its jobs have made."""

from collections import defaultdict
from pathlib import Path

from packaging.utils import parse_sdist_filename

from pipeline.build.project_sdist import MISSING_FILES_FIX, describe_missing_files
from pipeline.build.sdist_archive import find_missing_files
from pipeline.errors import ReleaseError
from pipeline.plan.job import Job, Plan
from pipeline.record import WheelRecord, file_sha256
from pipeline.release.built_wheels import Wheels
from pipeline.release.gate_again import rebuild_fix
from pipeline.release.manifest import Sdist


def choose_sdists(plan: Plan, wheels: Wheels) -> tuple[Sdist, ...]:
    """Return one sdist for each name. It holds every file that any of its jobs compiled.

    Jobs can make different sdists, as when setup.py lists its kernels only if it finds CUDA.
    """
    records_by_name: dict[str, dict[Path, WheelRecord]] = defaultdict(dict)
    for job in plan.jobs:
        for wheel, record in wheels.items():
            if record.job != job.id or not job.builds_sdist:
                continue
            if record.sdist is None:
                raise ReleaseError(f"{wheel} was built with no sdist", rebuild_fix(plan, job.id))
            _check_name(plan, job, record.sdist.file)
            records_by_name[record.sdist.file][wheel] = record
    return tuple(_choose(plan, records) for records in records_by_name.values())


def _check_name(plan: Plan, job: Job, file: str) -> None:
    """An sdist keeps its backend's name, which need not be that of its part."""
    name, _ = parse_sdist_filename(file)
    if not job.part or name == job.distribution:
        return
    fix = f"set sdist: false in the part {job.part}"
    for other in plan.all_jobs:
        if other.distribution == name and other.part != job.part:
            message = (
                f"{file} is the sdist of the part {job.part}, but has the name of {other.part}"
            )
            raise ReleaseError(message, fix)
    is_on_pypi = any(other.for_pypi for other in plan.all_jobs if other.part == job.part)
    if job.sdist_for_pypi and not is_on_pypi:
        message = f"{file} would go to PyPI as the project {name}, which the recipe does not name"
        raise ReleaseError(message, fix)


def _choose(plan: Plan, records: Wheels) -> Sdist:
    jobs = {job.id: job for job in plan.jobs}
    errors = []
    for wheel, record in records.items():
        sdist = record.sdist
        assert sdist
        path = wheel.with_name(sdist.file)
        if not path.is_file() or file_sha256(path) != sdist.sha256:
            message = f"{path} is missing, or has changed since it was built"
            errors.append(ReleaseError(message, rebuild_fix(plan, record.job)))
        elif error := _check_holds_all_sources(path, records):
            errors.append(error)
        else:
            for_pypi = jobs[record.job].sdist_for_pypi
            size = path.stat().st_size
            return Sdist(
                file=sdist.file, sha256=sdist.sha256, size=size, job=record.job, pypi=for_pypi
            )
    raise errors[0]


def _check_holds_all_sources(sdist: Path, records: Wheels) -> ReleaseError | None:
    job_by_file: dict[str, str] = {}
    compiled: dict[str, str] = {}
    for record in records.values():
        assert record.sdist
        compiled |= record.sdist.compiled
        job_by_file |= dict.fromkeys(record.sdist.compiled, record.job)
    missing = find_missing_files(sdist, compiled)
    if not missing:
        return None
    job = job_by_file[missing[0]]
    of_that_job = [name for name in missing if job_by_file[name] == job]
    return ReleaseError(describe_missing_files(str(sdist), job, of_that_job), MISSING_FILES_FIX)
