"""Run `pipeline release`: build the wheels, check them, and publish all of them or none."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path
from typing import NoReturn

from packaging.version import Version

from pipeline.errors import ReleaseError
from pipeline.formatting import format_size
from pipeline.plan.job import Job
from pipeline.plan.release_date import ReleaseDate
from pipeline.progress import Progress
from pipeline.release import history, preflight, rehearsal
from pipeline.release.additions import as_addition, find_base, find_signer_change, no_release_error
from pipeline.release.build_first import build_first, describe_commit
from pipeline.release.built_wheels import check_built_wheels
from pipeline.release.changes import change_lines
from pipeline.release.contents import make_contents, make_manifest, read_metadata, with_attestation
from pipeline.release.failures import Failures, split_off_failed_jobs, update_failures
from pipeline.release.manifest import SUMS, Manifest, Release, sums_text
from pipeline.release.missing import missing_jobs, without_nightly_torch
from pipeline.release.notes import commits_since, render_notes
from pipeline.release.options import ReleaseOptions
from pipeline.release.parts.check import check_set
from pipeline.release.plan import asks_pypi
from pipeline.release.pypi.files import check_before_publishing
from pipeline.release.resolve import StoreState, read_store_state
from pipeline.release.signing import load_private_key
from pipeline.release.stores.store import Contents
from pipeline.release.variants import add_variants
from pipeline.release.versions import VersionTags
from pipeline.versions import public_version


class Outcome(StrEnum):
    PLANNED = "planned"
    """This was a dry run."""
    STAGED = "staged"
    """The documents were written to the `--stage` folder, and nothing was published."""
    REHEARSED = "rehearsed"
    """All the files were written to the `--rehearse` folder, and nothing was published."""
    UNCHANGED = "unchanged"
    """The store already has this release."""
    PUBLISHED = "published"


@dataclass(frozen=True)
class ReleaseResult:
    outcome: Outcome
    release_date: ReleaseDate
    manifest: Manifest | None = None
    """None after a dry run that stopped before the build."""
    contents: Contents | None = None
    """The release's files, if this run made them."""
    latest: bool = False
    """Whether publishing `contents` marks the release as Latest on GitHub."""
    base_tag: str | None = None
    """The release that the wheels are added to, if this is not a new one."""
    jobs: tuple[Job, ...] = ()
    """The jobs that a dry run would build."""
    failed: tuple[str, ...] = ()
    """The jobs that were left out because they failed."""


def release(
    options: ReleaseOptions, progress: Progress, confirm: Callable[[str], None]
) -> ReleaseResult:
    """Make one release, or one addition to a release.

    `confirm` asks the user a question, and raises if the answer is no.
    """
    preflight.require_store_without_project(options)
    if options.stage and options.is_rehearsal:
        rehearsal.check_folder(options.stage, options.store)
    may_add = options.missing or options.keep_going or options.plan.recipe.release.by_version
    if may_add and not options.dry_run and not options.stage:
        options.store.finish_additions()

    # 1. Choose the jobs, the date and the build number, and build the wheels.
    if options.build_options:
        resolution = build_first(options, options.build_options, progress, confirm)
        base_tag = resolution.base.manifest.tag if resolution.base else None
        if resolution.published:
            return _keep_published(options, resolution.published)
        if not resolution.plan.jobs and not options.plan.file.follows_upstream and options.missing:
            raise no_release_error(options)
        if options.dry_run or not resolution.plan.jobs:
            outcome = Outcome.PLANNED if resolution.plan.jobs else Outcome.UNCHANGED
            jobs = resolution.plan.jobs
            return ReleaseResult(outcome, resolution.release_date, base_tag=base_tag, jobs=jobs)
        options = replace(options, plan=resolution.plan, missing=bool(base_tag), tag=base_tag)

    # 2. See what the store lacks now. Another run may have added to it during the build.
    state = read_store_state(options.store) if may_add else None
    base = find_base(options, state) if state else None
    if base:
        lacking = missing_jobs(options.plan, base)
        if lacking.jobs:
            options = _for_addition(replace(options, plan=lacking), base)
        elif options.missing:
            return _keep_published(options, base)
        else:
            base = None  # Step 4 checks that the wheels are the published ones.
    elif not options.prerelease:
        options = replace(options, plan=without_nightly_torch(options.plan))

    failures = Failures()
    if state and options.keep_going:
        passed, failures = split_off_failed_jobs(options, progress)
        options = replace(options, plan=passed)
        if not passed.jobs:
            _give_up(options, base, state, failures)

    result = _publish_built_wheels(options, base, progress, confirm)
    if result.manifest and result.outcome is Outcome.PUBLISHED:
        update_failures(options, result.manifest.tag, base, failures)
    return replace(result, failed=failures.jobs)


def _publish_built_wheels(
    options: ReleaseOptions,
    base: Release | None,
    progress: Progress,
    confirm: Callable[[str], None],
) -> ReleaseResult:
    plan, store = options.plan, options.store
    # This comes first, so that it is from the same look at the store as `base`.
    addition = store.next_addition(base.manifest.tag) if base else 0

    # 3. Check the wheels, which other machines may have built, and list them in a manifest.
    key = load_private_key(options.key) if options.key else None
    wheels = check_built_wheels(options, progress)
    metadata = read_metadata(wheels)
    manifest = make_manifest(plan, wheels, metadata, options.prerelease, key)
    if preflight.check_for_uncommitted_changes(options, manifest.source, bool(base), progress):
        manifest = manifest.model_copy(update={"dirty": True})

    # 4. Check that the store and its index can take these wheels.
    store.check_access(manifest.source.repository)
    state = read_store_state(store)
    if base:
        manifest = as_addition(manifest, base, addition)
        if options.skip_build and (problem := find_signer_change(base, options.key)):
            progress.warn(problem)
    else:
        if manifest.version:
            manifest = _with_version_tag(options, manifest, state, progress)
        published = history.find_published(manifest, state)
        if published:
            return _keep_published(options, published)
    history.check_index(manifest, state.releases, progress)
    check_set(options, wheels, base, progress)
    if plan.recipe.release.pypi and asks_pypi(plan, store, manifest.prerelease):
        check_before_publishing(manifest, plan.recipe.release.pypi, progress)
    _warn_of_missing_gpu_tests(manifest, progress)

    # 5. Compare with the earlier releases, so that users do not lose a GPU or a feature.
    commits, latest = [], False
    if not base:
        earlier, later = history.earlier_and_later(manifest, state)
        manifest = history.with_changes(manifest, earlier)
        if not options.accept_loss:
            history.require_no_loss(manifest)
        previous_commit = earlier[0].manifest.commit if earlier else None
        commits = commits_since(plan.file.root, previous_commit, manifest.commit)
        latest = plan.recipe.release.marks_latest and not later and manifest.may_be_latest

    # 6. Make the other files: notes, SBOMs, provenance, signature and checksums.
    manifest = add_variants(manifest, plan, wheels, base, state.releases, progress)
    notes = render_notes(manifest, commits, options.site_url(), store.name)
    contents = make_contents(manifest, wheels, metadata, notes, key)
    if options.attestation:
        contents = with_attestation(contents, options.attestation)
    store.check_fit(contents.assets)
    _show_release(manifest, store.name, progress)

    # 7. Publish. The store makes all the wheels visible at once.
    if options.dry_run:
        outcome = Outcome.PLANNED
    elif options.stage and options.is_rehearsal:
        rehearsal.write_files(contents, options.stage)
        outcome = Outcome.REHEARSED
    elif options.stage:
        _stage(contents, options.stage)
        outcome = Outcome.STAGED
    else:
        if options.skip_build:  # A run that builds has already asked, in step 1.
            confirm(f"Publish {manifest.tag} to {store.name}?")
        is_new = store.publish(contents, latest)
        outcome = Outcome.PUBLISHED if is_new else Outcome.UNCHANGED
    base_tag = manifest.tag if base else None
    return ReleaseResult(outcome, manifest.release_date, manifest, contents, latest, base_tag)


def _for_addition(options: ReleaseOptions, base: Release) -> ReleaseOptions:
    """Require the release's own date of each wheel that has a date in its name."""
    is_dated = any(job.settings.stamp in ("local", "build") for job in options.plan.jobs)
    if not is_dated:
        return replace(options, date=None, build=None)
    return replace(options, date=base.manifest.date, build=base.manifest.build)


def _give_up(
    options: ReleaseOptions, base: Release | None, state: StoreState, failures: Failures
) -> NoReturn:
    """No job has passed. A version with no release keeps its failures on the one before it."""
    holder = base or next(iter(state.releases_for(options.plan.recipe.name)), None)
    if holder and not options.dry_run and not options.is_rehearsal:
        update_failures(options, holder.manifest.tag, holder, failures)
    raise ReleaseError(
        f"there is nothing to publish, because every job failed: {', '.join(failures.jobs)}",
        "mend them, or leave them out with the recipe's exclude",
    )


def _with_version_tag(
    options: ReleaseOptions, manifest: Manifest, state: StoreState, progress: Progress
) -> Manifest:
    """Check the version of the built wheels, and use the maintainer's tag if there is one."""
    assert manifest.version
    for wheel in manifest.wheels:
        if public_version(wheel.version) != Version(manifest.version):
            raise ReleaseError(
                f"the release is named by the version {manifest.version}, but has {wheel.file}",
                "give every job the same version, or put {date} into release.tag",
            )
    releases = state.releases_for(manifest.recipe)
    tags = VersionTags(options.plan, manifest.source, options.store, releases)
    tags.check(manifest.version)
    published = tags.find_release(manifest.version)
    if published:
        return manifest.model_copy(update={"tag": published.manifest.tag})
    tag = tags.choose_tag(manifest.version, options.store, progress)
    manifest = manifest.model_copy(update={"tag": tag})
    if any(release.manifest.tag == tag for release in state.releases):
        return manifest
    # A release that a person has made may already have a file such as SHA256SUMS.
    return manifest.as_addition(options.store.next_addition(tag))


def _keep_published(options: ReleaseOptions, published: Release) -> ReleaseResult:
    """Finish a run whose release the store already has."""
    manifest = published.manifest
    if options.is_rehearsal:
        raise ReleaseError(
            f"{manifest.tag} is already published, so there is nothing to rehearse",
            "raise the project's version, or give --to an empty folder",
        )
    if options.dry_run:
        outcome = Outcome.UNCHANGED
    elif options.stage:
        # List only the wheels. An earlier run made the other files, so we cannot vouch for them.
        digests = {wheel.file: wheel.sha256 for wheel in manifest.wheels}
        options.stage.mkdir(parents=True, exist_ok=True)
        (options.stage / SUMS).write_bytes(sums_text(digests))
        outcome = Outcome.STAGED
    else:
        options.store.refresh()
        outcome = Outcome.UNCHANGED
    return ReleaseResult(outcome, manifest.release_date, manifest)


def _stage(contents: Contents, folder: Path) -> None:
    """Write the release's documents, so that SHA256SUMS can be attested before publishing."""
    folder.mkdir(parents=True, exist_ok=True)
    for asset in contents.assets:
        if isinstance(asset.body, bytes):
            (folder / asset.name).write_bytes(asset.body)
    # The workflow attests this name, whether or not the wheels are an addition.
    sums = folder / contents.manifest.document(SUMS)
    (folder / SUMS).write_bytes(sums.read_bytes())


def _warn_of_missing_gpu_tests(manifest: Manifest, progress: Progress) -> None:
    untested_jobs = [wheel.job for wheel in manifest.wheels if wheel.tests_not_run]
    for job in dict.fromkeys(untested_jobs):
        progress.warn(f"{job}: its gpu-test has not run on a GPU; the manifest will record that")


def _show_release(manifest: Manifest, destination: str, progress: Progress) -> None:
    origin = describe_commit(manifest.commit)
    if manifest.dirty:
        origin += " (dirty)"
    title = f"addition {manifest.addition} to {manifest.tag}" if manifest.addition else manifest.tag
    progress.step(f"{title}, {origin}, to {destination}:")
    for wheel in manifest.wheels:
        progress.step(f"  {wheel.file}  {format_size(wheel.size)}")
        if wheel.download:
            progress.step(f"  {wheel.download.file}  {format_size(wheel.download.size)}")
        for copy in wheel.variants:
            progress.step(f"  {copy.file}  {format_size(copy.size)}")
        if wheel.debug_symbols:
            progress.step(f"  {wheel.symbols_file}  {format_size(wheel.debug_symbols.size)}")
    for sdist in manifest.sdists:
        progress.step(f"  {sdist.file}  {format_size(sdist.size)}")
    if manifest.changes:
        lines = [f"since {manifest.previous}:", *change_lines(manifest.changes)]
        progress.step("\n  ".join(lines))
