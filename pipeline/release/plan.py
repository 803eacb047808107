"""Decide what a run releases. `pipeline plan` does only that, and `pipeline release` begins so."""

from dataclasses import dataclass, replace
from pathlib import Path

from pipeline.build.project import static_version
from pipeline.errors import ReleaseError
from pipeline.plan.job import Plan
from pipeline.plan.release_date import ReleaseDate
from pipeline.progress import Progress
from pipeline.recipe.pypi import PyPISwitchedOn
from pipeline.record import SourceRecord
from pipeline.release.manifest import Release
from pipeline.release.missing import (
    find_release_to_fill,
    missing_jobs,
    without_known_failures,
    without_nightly_torch,
)
from pipeline.release.parts.whole_set import require_whole_set
from pipeline.release.pypi.before_build import check_versions
from pipeline.release.resolve import Resolution, read_store_state, resolve
from pipeline.release.stores.store import Store
from pipeline.release.versions import VersionTags
from pipeline.source.snapshot import Source, snapshot


@dataclass(frozen=True)
class PlanOptions:
    plan: Plan
    store: Store | None
    """The store with the earlier releases. None plans as if there were none."""
    out: Path
    """The folder for built wheels, which is not part of the source."""
    date: str
    build: int | None = None
    """The build number. None takes the next free number."""
    prerelease: bool = False
    missing: bool = False
    """Whether to add to a published release, instead of making one."""
    tag: str | None = None
    """The release to add to. None means the newest."""
    skip_failed: bool = False
    """Whether to leave out the jobs that have already failed with the same inputs."""


def plan_release(options: PlanOptions, progress: Progress) -> Resolution:
    """Describe the source and read the store. This changes nothing."""
    resolution = plan_missing(options, progress) if options.missing else None
    if resolution:
        return resolution
    ignored_paths = [options.out]
    if options.store and options.store.folder:
        ignored_paths.append(options.store.folder)
    with snapshot(options.plan, ignored_paths, progress) as source:
        return plan_for_source(options, source, progress)


def plan_missing(options: PlanOptions, progress: Progress) -> Resolution | None:
    """Plan an addition. Return None if a new version of the recipe's sdist needs a release."""
    plan = options.plan
    state = read_store_state(options.store)
    releases = state.releases_for(plan.recipe.name)
    base = find_release_to_fill(plan, releases, options.tag, options.prerelease)
    no_jobs = replace(plan, jobs=())
    if base and not base.unyanked_wheels and not options.tag:
        progress.warn(f"{base.manifest.tag} is yanked, so it gets no more wheels")
        return _plan_addition(replace(options, plan=no_jobs), base, progress)
    if base:
        resolution = _plan_addition(options, base, progress)
        require_whole_set(resolution.plan, base)
        return resolution
    if plan.file.follows_upstream:
        return None
    progress.warn(f"no release is of a recipe named {plan.recipe.name}")
    return Resolution(no_jobs, ReleaseDate(options.date), SourceRecord(), None, changed=False)


def plan_for_source(options: PlanOptions, source: Source, progress: Progress) -> Resolution:
    """Plan a release of this snapshot. If its version has one already, plan an addition to that."""
    resolution = _resolve_source(options, source, progress)
    if resolution.published or not resolution.plan.jobs:
        return resolution
    if options.store:
        require_whole_set(resolution.plan, resolution.base)
    if not asks_pypi(resolution.plan, options.store, options.prerelease):
        return resolution
    rules = check_versions(resolution.plan, resolution.release_date, source.folder, progress)
    return replace(resolution, version_rules=[*resolution.version_rules, *rules])


def asks_pypi(plan: Plan, store: Store | None, prerelease: bool) -> bool:
    """Return whether PyPI's rules apply. `pypi: true` is only about the workflow's releases."""
    is_exempt = store and store.folder and isinstance(plan.recipe.release.pypi, PyPISwitchedOn)
    return plan.uploads_to_pypi and not prerelease and not is_exempt


def _resolve_source(options: PlanOptions, source: Source, progress: Progress) -> Resolution:
    plan, record = options.plan, source.record
    if not options.prerelease:
        plan = without_nightly_torch(plan)
    state = read_store_state(options.store)
    releases = state.releases_for(plan.recipe.name)

    rules = []
    if plan.recipe.release.by_version and options.store:
        tags = VersionTags(plan, record, options.store, releases)
        settings = plan.jobs[0].settings
        version = settings.version or static_version(source.folder / settings.package_dir)
        if version:
            tags.check(version)
        base = tags.find_release(version)
        if base:
            require_same_kind(base, options.prerelease)
            return _plan_addition(options, base, progress)
        rules = tags.rules()

    if options.skip_failed:
        plan = without_known_failures(plan, record, releases, progress)
    resolution = resolve(plan, record, state, options.date, options.build, options.prerelease)
    return replace(resolution, version_rules=rules)


def _plan_addition(options: PlanOptions, base: Release, progress: Progress) -> Resolution:
    manifest = base.manifest
    plan = missing_jobs(options.plan, base)
    if options.skip_failed:
        plan = without_known_failures(plan, manifest.source, [base], progress)
    published = None if plan.jobs else base
    return Resolution(plan, manifest.release_date, manifest.source, published, False, base)


def require_same_kind(release: Release, prerelease: bool) -> None:
    """A version has one release, so a prerelease cannot become an ordinary one."""
    if release.manifest.prerelease != prerelease:
        kind, verb = (
            ("an ordinary release", "leave out") if prerelease else ("a prerelease", "pass")
        )
        raise ReleaseError(
            f"{release.manifest.tag} is already published as {kind}",
            f"{verb} --prerelease, or raise the project's version",
        )
