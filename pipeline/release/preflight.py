"""Check that the source, this machine and the destination allow a release."""

from collections.abc import Sequence

from pipeline.errors import ReleaseError, UsageError
from pipeline.plan.job import Job
from pipeline.plan.release_date import ReleaseDate, today
from pipeline.progress import Progress
from pipeline.record import SourceRecord
from pipeline.release.options import ReleaseOptions
from pipeline.release.plan import PlanOptions
from pipeline.release.resolve import is_dirty
from pipeline.release.signing import load_private_key
from pipeline.source.checkout import in_git, list_tree
from pipeline.source.commit import describe_checkout


def require_store_without_project(options: ReleaseOptions) -> None:
    """Raise UsageError if the destination is the project's folder, or a folder above it."""
    folder = options.store.folder
    if folder and options.plan.file.root.resolve().is_relative_to(folder):
        raise UsageError(
            f"{options.store.name} holds the project itself",
            "release to a separate folder, such as site",
        )


def plan_options(options: ReleaseOptions) -> PlanOptions:
    """Raise UsageError for a bad date, build number or key. A build takes hours, so do it first."""
    date = ReleaseDate(options.date or today(), options.build or 0).date
    if options.key:
        load_private_key(options.key)
    return PlanOptions(
        plan=options.plan,
        store=options.store,
        out=options.out,
        date=date,
        build=options.build,
        prerelease=options.prerelease,
        missing=options.missing,
        tag=options.tag,
        skip_failed=options.skip_failed,
    )


def check_source(options: ReleaseOptions, source: SourceRecord) -> None:
    """Raise an error unless wheels from this source could be published."""
    if is_dirty(source) and not options.allow_dirty:
        raise _dirty_tree_error(f"{options.plan.file.root} has uncommitted changes")
    options.store.check_access(source.repository)


def require_buildable(jobs: Sequence[Job], system: str, machine: str) -> None:
    """Raise ReleaseError unless this machine can build every job. A job is never just skipped."""
    unbuildable = [job.id for job in jobs if not job.runs_on(system, machine)]
    if unbuildable:
        raise ReleaseError(
            f"this {system} {machine} machine cannot build {', '.join(unbuildable)}",
            "pass --here to release without those jobs, or run the workflow with pipeline dispatch",
        )


def check_for_uncommitted_changes(
    options: ReleaseOptions, built_from: SourceRecord, is_addition: bool, progress: Progress
) -> bool:
    """Return whether the release is dirty. Raise ReleaseError if it is and that is not allowed.

    A release is dirty if the wheels' source or the current checkout has uncommitted changes.
    """
    root = options.plan.file.root
    # A run that builds has already checked the checkout. Later edits are not in the wheels.
    # An addition does not come from the checkout at all.
    checkout = None
    if options.skip_build and in_git(root) and not is_addition:
        checkout = describe_checkout(list_tree(root, options.ignored_paths))
    checkout_is_dirty = checkout is not None and checkout.dirty

    if is_dirty(built_from) and not options.allow_dirty:
        raise _dirty_tree_error("the wheels were built with uncommitted changes")
    if checkout_is_dirty and not options.allow_dirty:
        raise _dirty_tree_error(f"{root} has uncommitted changes")

    repository = built_from.repository
    if checkout and repository and checkout.commit != repository.commit:
        progress.warn(
            f"the wheels and their release come from commit {repository.commit[:12]}, "
            f"but commit {checkout.commit[:12]} is checked out"
        )
    return is_dirty(built_from) or checkout_is_dirty


def _dirty_tree_error(cause: str) -> ReleaseError:
    return ReleaseError(
        f"the tree is dirty: {cause}, so nobody could rebuild this release",
        "commit the changes (git status lists them), "
        "or pass --allow-dirty, which the release records",
    )
