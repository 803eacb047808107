"""Load a recipe's plan, and fix what can change from one minute to the next.

A range of torch versions or of sdists is looked up in the package indexes. In a workflow only the
plan job does that. It passes its answers, the pins, to the other jobs in PIPELINE_PINS.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Self

from packaging.version import Version

from pipeline.build.inside.version_rules import VersionRule
from pipeline.errors import ReleaseError, UsageError
from pipeline.field_types import Name, Python, VersionText
from pipeline.plan.axes import PythonVersion, TorchBuild
from pipeline.plan.job import Job, Plan
from pipeline.plan.jobs import make_plan
from pipeline.plan.pypi import without_pypi
from pipeline.progress import Progress
from pipeline.recipe.load import RecipeFile, load_recipe
from pipeline.recipe.source import Source
from pipeline.record import SourceRecord
from pipeline.release.manifest import Document, Manifest, Release
from pipeline.versions import public_version

VARIABLE = "PIPELINE_PINS"


class BaseRelease(Document):
    """The published release that new wheels will be added to."""

    tag: Name
    version: VersionText | None
    """The version of all its wheels. None if the recipe gives its jobs different versions."""
    has_dated_versions: bool
    source: SourceRecord

    @classmethod
    def describe(cls, release: Release, plan: Plan) -> Self:
        manifest = release.manifest
        first = Version(manifest.wheels[0].version)
        projects = {(job.settings.version, job.settings.package_dir) for job in plan.all_jobs}
        has_one_version = manifest.version or plan.recipe.parts or len(projects) == 1
        if not has_one_version:
            _require_same_versions(manifest, plan)
        return cls(
            tag=manifest.tag,
            version=first.public if has_one_version else None,
            has_dated_versions=manifest.date in (first.local or ""),
            source=manifest.source,
        )

    def adapt(self, job: Job) -> Job:
        """Name the job's wheels like the release's, whatever the recipe or a new tag says today."""
        changes = {}
        if self.version:
            changes["version"] = self.version
        if self.has_dated_versions and job.settings.stamp == "label":
            changes["stamp"] = "local"
        settings = job.settings.model_copy(update=changes)
        return replace(
            job, settings=settings, is_addition=True, builds_sdist=False, sdist_for_pypi=False
        )


def _require_same_versions(manifest: Manifest, plan: Plan) -> None:
    version_by_job = {job.id: job.settings.version for job in plan.all_jobs}
    for wheel in manifest.wheels:
        today = version_by_job.get(wheel.job)
        if today and public_version(today) != public_version(wheel.version):
            raise ReleaseError(
                f"the recipe gives {wheel.job} the version {today}, but {manifest.tag} has "
                f"{wheel.version}, so the versions of its other jobs are not known",
                "use the recipe of that release, with the new jobs added; or make a new release",
            )


class Pins(Document):
    recipe_sha256: str
    torch: tuple[TorchBuild, ...] = ()
    pypi: str | None = None
    """The exact release of the recipe's `source.pypi`."""
    jobs: dict[str, tuple[Python, ...]]
    """The jobs to build, each with its Pythons."""
    base: BaseRelease | None = None
    version_rules: tuple[VersionRule, ...] = ()
    uploads_to_pypi: bool = True


def make_pins(plan: Plan, base: Release | None, rules: Sequence[VersionRule]) -> Pins:
    builds = [job.torch_build for job in plan.all_jobs if job.torch_build]
    builds += [build for job in plan.all_jobs for _, build in job.newest_torch]
    return Pins(
        recipe_sha256=plan.file.sha256,
        torch=tuple(dict.fromkeys(builds)),
        pypi=plan.recipe.source.pypi,
        jobs={job.id: job.python for job in plan.jobs},
        base=BaseRelease.describe(base, plan) if base else None,
        version_rules=tuple(rules),
        uploads_to_pypi=plan.uploads_to_pypi,
    )


def read_pins() -> Pins | None:
    text = os.environ.get(VARIABLE)
    return Pins.parse(text, VARIABLE) if text else None


def load_plan(path: Path, progress: Progress) -> Plan:
    """Return the recipe's jobs, with real versions in place of each range."""
    file = load_recipe(path)
    pins = read_pins()
    if pins is None:
        return _look_up(file, progress)
    if pins.recipe_sha256 != file.sha256:
        fix = f"run pipeline plan again, or unset {VARIABLE}"
        raise UsageError(f"{VARIABLE} was made for another recipe than {path}", fix)
    if pins.pypi:
        file = file.with_keys(source=Source(pypi=pins.pypi))
    plan = make_plan(file, pins.torch)
    if not pins.uploads_to_pypi:
        plan = without_pypi(plan)
    return narrow(plan, pins.jobs, pins.base)


def _look_up(file: RecipeFile, progress: Progress) -> Plan:
    """Ask the package indexes. Their modules are imported only then, because that is slow."""
    plan = make_plan(file)
    source = file.recipe.source
    if source.pypi and source.is_range:
        from pipeline.source.fetch import pin_newest_sdist

        file = file.with_keys(source=Source(pypi=pin_newest_sdist(source.pypi)))
        plan = replace(plan, file=file)
    if not plan.has_torch_range:
        return plan

    from pipeline.download.torch_builds import list_torch_builds

    def variants(word: str) -> list[str]:
        jobs = [job for job in plan.jobs if job.torch and job.torch.stands_for == word]
        return sorted({job.cuda.tag if job.cuda else "cpu" for job in jobs})

    return make_plan(file, list_torch_builds(variants("range"), variants("nightly"), progress))


def narrow(
    plan: Plan, pythons_by_job: Mapping[str, Sequence[PythonVersion]], base: BaseRelease | None
) -> Plan:
    """Keep only these jobs and Pythons. With `base`, their wheels get that release's version."""
    jobs = []
    for job in plan.jobs:
        if pythons_by_job.get(job.id):
            job = replace(job, python=tuple(pythons_by_job[job.id]))
            jobs.append(base.adapt(job) if base else job)
    return replace(plan, jobs=tuple(jobs))


@contextmanager
def with_source_of(
    base: BaseRelease | None, plan: Plan, ignore: Sequence[Path], progress: Progress
) -> Iterator[Plan]:
    """Yield the plan with that release's own source. Without a release, yield it unchanged."""
    if base is None:
        yield plan
        return
    from pipeline.source.earlier import with_earlier_source
    from pipeline.source.snapshot import describe_source

    with with_earlier_source(plan.file, base.source, progress) as file:
        jobs = [_move_package(job, plan.recipe.package_dir, file) for job in plan.jobs]
        plan = replace(plan, file=file, jobs=tuple(jobs))
        if not base.source.committed:
            require_same_source(base.tag, base.source, describe_source(plan, ignore, progress))
        yield plan


def _move_package(job: Job, todays_folder: str, earlier: RecipeFile) -> Job:
    if job.settings.package_dir != todays_folder:
        return job
    moved = job.settings.model_copy(update={"package_dir": earlier.recipe.package_dir})
    return replace(job, settings=moved)


def require_same_source(tag: str, released: SourceRecord, new: SourceRecord) -> None:
    if new.project_key == released.project_key:
        return
    if released.committed or released.is_from_elsewhere:
        raise ReleaseError(
            f"{tag} was built from other source, and a release's source never changes",
            "leave out --skip-build and pass --missing, which builds from the release's own "
            "source; or make a new release",
        )
    raise ReleaseError(
        f"{tag} was built from files that no commit holds, and they have changed since",
        "put those files back, or make a new release",
    )
