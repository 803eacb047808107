"""What must be true of the built wheels before the first of them is sent."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from packaging.version import Version

from pipeline.errors import ReleaseError, UsageError
from pipeline.plan.job import Job, Plan
from pipeline.plan.release_date import ReleaseDate
from pipeline.progress import Progress
from pipeline.record import WheelRecord, file_sha256, read_records
from pipeline.release.manifest import Manifest, Release
from pipeline.release.resolve import source_key

Wheels = Mapping[Path, WheelRecord]

_AGAIN = "build them again, all together: pipeline build"


def planned_wheels(plan: Plan, out: Path) -> dict[Path, WheelRecord]:
    """The wheels under `out` that the plan asks for."""
    pythons = {job.id: set(job.python) for job in plan.jobs}
    return {
        path: record
        for path, record in read_records(out, plan.recipe.name).items()
        if pythons.get(record.job, set()).intersection(record.pythons)
    }


def check_wheels(plan: Plan, out: Path, wheels: Wheels) -> ReleaseDate:
    """Raise unless the wheels are the plan's, whole, passed and of one build. Their edition."""
    if not out.is_dir():
        raise UsageError(f"there is no folder {out}", "build the wheels first, or give --out")
    _require_all(plan, out, wheels)
    records = wheels.values()
    for name, count in Counter(record.file for record in records).items():
        if count > 1:
            raise ReleaseError(f"{out} holds {count} wheels named {name}", "remove all but one")
    for record in records:
        if record.recipe_sha256 != plan.file.sha256:
            raise ReleaseError(
                f"{plan.file.path} has changed since {record.file} was built", _AGAIN
            )
    _require_one("dates", {str(ReleaseDate(r.date, r.build)): r.job for r in records})
    _require_one("commits", {_origin(record): record.job for record in records})
    jobs = {job.id: job for job in plan.jobs}
    for path, record in wheels.items():
        _require_passed(plan, jobs[record.job], path, record)
    first = next(iter(records))
    return ReleaseDate(first.date, first.build)


def _missing_pythons(job: Job, records: Iterable[WheelRecord]) -> list[str]:
    built = {python for record in records if record.job == job.id for python in record.pythons}
    return [str(python) for python in job.python if python not in built]


def _require_all(plan: Plan, out: Path, wheels: Wheels) -> None:
    lacks = [
        f"{job.id} (Python {', '.join(pythons)})"
        for job in plan.jobs
        if (pythons := _missing_pythons(job, wheels.values()))
    ]
    if lacks:
        raise ReleaseError(
            "\n".join([f"{out} has no passing wheel, with its build record, for", *lacks]),
            "build them, or leave them out with --here, --flavor or --job",
        )


def _origin(record: WheelRecord) -> str:
    source = record.source
    commits = [each.commit[:12] for each in (source.repository, source.git) if each]
    return " and ".join(commits if source.committed else [*commits, f"files {source_key(source)}"])


def _require_one(what: str, found: Mapping[str, str]) -> None:
    if len(found) > 1:
        lines = (f"{value}: {job}" for value, job in found.items())
        raise ReleaseError("\n".join([f"the wheels come from different {what}", *lines]), _AGAIN)


def _require_passed(plan: Plan, job: Job, path: Path, record: WheelRecord) -> None:
    again = f"build it again: pipeline build {plan.file.path} --job {job.id}"
    if path.name != record.file or file_sha256(path) != record.sha256:
        raise ReleaseError(f"{path} has changed since it passed the gate", again)
    if not record.passed_gate:
        raise ReleaseError(f"{path} did not pass the gate", again)
    passed = {(test.kind, test.python) for test in record.tests if test.sha256 == record.sha256}
    for python in set(job.python).intersection(record.pythons):
        if job.settings.test and ("test", python) not in passed:
            raise ReleaseError(f"{path} has not passed its test on Python {python}", again)
    if plan.recipe.release.require_gpu_test and tests_not_run(job, record):
        raise ReleaseError(
            f"{path} has not passed its gpu-test, which release.require-gpu-test demands",
            f"on a machine with a GPU: pipeline test {plan.file.path} --job {job.id} --gpu",
        )


def tests_not_run(job: Job, record: WheelRecord) -> tuple[str, ...]:
    ran = any(test.kind == "gpu-test" and test.sha256 == record.sha256 for test in record.tests)
    return ("gpu-test",) if job.settings.gpu_test and not ran else ()


def check_index(manifest: Manifest, releases: Sequence[Release], progress: Progress) -> None:
    """Raise if a name in an index would come to mean other bytes, which breaks lock files."""
    for wheel in manifest.wheels:
        neighbours = [
            (release, other)
            for release in releases
            for other in release.manifest.wheels
            if release.manifest.index_path(other) == manifest.index_path(wheel)
            and (other.distribution, other.flavor) == (wheel.distribution, wheel.flavor)
        ]
        for release, other in neighbours:
            if other.file == wheel.file and other.sha256 != wheel.sha256:
                raise ReleaseError(
                    f"{release.manifest.tag} already holds {wheel.file}, with other bytes",
                    "give it another name: raise its version, set stamp or label, or give --build",
                )
        served = (
            other.version for release, other in neighbours if other.file not in release.yanked
        )
        highest = max(served, key=Version, default=wheel.version)
        if Version(highest) > Version(wheel.version):
            progress.warn(f"pip will go on preferring {highest} to {wheel.file}")


def check_pypi(records: Iterable[WheelRecord], progress: Progress) -> None:
    """PyPI's turn comes after the release is out, so what it would refuse is refused here."""
    for record in records:
        if Version(record.version).local or "-linux_" in record.file:
            raise ReleaseError(
                f"PyPI takes no local version and no plain linux tag: {record.file}",
                "set stamp: none or build, and build in a manylinux image; or turn pypi off",
            )
        if record.size > 100 * 10**6:
            progress.warn(f"{record.file} is over 100 MB: PyPI must have raised your limit")
