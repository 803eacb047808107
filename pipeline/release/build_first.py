"""Do the first half of `pipeline release`: decide what to release, and build its wheels."""

import platform
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace

from pipeline.build.failed_jobs import FailedJobsError
from pipeline.build.options import BuildOptions
from pipeline.progress import Progress
from pipeline.release import preflight
from pipeline.release.additions import find_signer_change
from pipeline.release.fetch import fetch_wheels_of_jobs
from pipeline.release.options import ReleaseOptions
from pipeline.release.pins import BaseRelease, require_same_source, with_source_of
from pipeline.release.plan import plan_for_source, plan_missing
from pipeline.release.resolve import Resolution
from pipeline.source.snapshot import Source, snapshot


def build_first(
    options: ReleaseOptions,
    build_options: BuildOptions,
    progress: Progress,
    confirm: Callable[[str], None],
) -> Resolution:
    """Build the wheels from one snapshot, unless they are published or this is a dry run."""
    plan_options = preflight.plan_options(options)
    ignore = options.ignored_paths
    with ExitStack() as stack:
        resolution = plan_missing(plan_options, progress) if options.missing else None
        if resolution is None:
            source = stack.enter_context(snapshot(options.plan, ignore, progress))
            preflight.check_source(options, source.record)
            resolution = plan_for_source(plan_options, source, progress)
        plan = resolution.plan
        if resolution.published or not plan.jobs:
            return resolution

        _show_jobs(options, resolution, progress)
        preflight.require_buildable(plan.jobs, platform.system(), platform.machine())
        if resolution.base:
            base = BaseRelease.describe(resolution.base, plan)
            if problem := find_signer_change(resolution.base, options.key):
                progress.warn(problem)
            preflight.check_source(options, base.source)
            plan = stack.enter_context(with_source_of(base, plan, ignore, progress))
            source = stack.enter_context(snapshot(plan, ignore, progress))
            require_same_source(base.tag, base.source, source.record)
        if options.dry_run:
            return resolution
        if not options.stage:
            confirm(f"Build and publish to {options.store.name}?")
        if resolution.base and plan.needed_ids:
            fetch_wheels_of_jobs(
                options.store, resolution.base, plan.needed_ids, options.out, progress
            )
        build_options = replace(
            build_options,
            version_rules=tuple(resolution.version_rules),
            keep_going=options.keep_going,
        )
        _build(replace(resolution, plan=plan), source, build_options, progress)
    return resolution


def _build(
    resolution: Resolution, source: Source, options: BuildOptions, progress: Progress
) -> None:
    # Imported here, so that `--skip-build` starts quickly.
    from pipeline.build.run import build_jobs

    # The results are not needed. The second half reads the wheels and the failures from `out`.
    with suppress(FailedJobsError):
        list(build_jobs(resolution.plan, source, resolution.release_date, options, progress))


def _show_jobs(options: ReleaseOptions, resolution: Resolution, progress: Progress) -> None:
    repository = resolution.source.repository
    origin = describe_commit(repository.commit if repository else None)
    title = f"{options.plan.recipe.name} {resolution.release_date}"
    if resolution.base:
        title = f"the wheels that {resolution.base.manifest.tag} lacks"
    progress.step(f"{title}, {origin}, to {options.store.name}:")
    for job in resolution.plan.jobs:
        progress.step(f"  {job.id}  Python {job.python_list}  {job.archs}".rstrip())


def describe_commit(commit: str | None) -> str:
    return f"from commit {commit[:12]}" if commit else "without a commit"
