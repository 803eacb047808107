"""Run `pipeline release`: build the wheels, check them, and publish all of them or none."""

import platform
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from pipeline.build.options import BuildOptions
from pipeline.formatting import format_size
from pipeline.plan.job import Plan
from pipeline.plan.release_date import ReleaseDate
from pipeline.progress import Progress
from pipeline.release import history, preflight
from pipeline.release.built_wheels import check_built_wheels
from pipeline.release.changes import change_lines
from pipeline.release.contents import make_contents, make_manifest, read_metadata, with_attestation
from pipeline.release.manifest import SUMS, Manifest, Release, sums_text
from pipeline.release.notes import commits_since, render_notes
from pipeline.release.options import ReleaseOptions
from pipeline.release.resolve import Resolution, read_store_state
from pipeline.release.signing import load_private_key
from pipeline.release.stores.store import Contents
from pipeline.source.snapshot import Source, snapshot


class Outcome(StrEnum):
    PLANNED = "planned"
    """This was a dry run."""
    STAGED = "staged"
    """The documents were written to the `--stage` folder, and nothing was published."""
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


def release(
    options: ReleaseOptions, progress: Progress, confirm: Callable[[str], None]
) -> ReleaseResult:
    """Make one release. `confirm` asks the user a question, and raises if the answer is no."""
    plan, store = options.plan, options.store
    preflight.require_store_without_project(options)

    # 1. Choose the date and build number, and build the wheels from one snapshot of the source.
    if options.build_options:
        with snapshot(plan, options.ignored_paths, progress) as source:
            resolution = preflight.check_before_build(options, source.record)
            if resolution.published:
                return _keep_published(options, resolution.published)
            _show_jobs(options, resolution, progress)
            preflight.require_buildable(plan.jobs, platform.system(), platform.machine())
            if options.dry_run:
                return ReleaseResult(Outcome.PLANNED, resolution.release_date)
            if not options.stage:
                confirm(f"Build and publish to {store.name}?")
            _build(plan, source, resolution.release_date, options.build_options, progress)

    # 2. Check the wheels, which other machines may have built, and list them in a manifest.
    key = load_private_key(options.key) if options.key else None
    wheels = check_built_wheels(options, progress)
    metadata = read_metadata(wheels)
    manifest = make_manifest(plan, wheels, metadata, options.prerelease, key)
    if preflight.check_for_uncommitted_changes(options, manifest.source, progress):
        manifest = manifest.model_copy(update={"dirty": True})

    # 3. Check that the store and its index can take this release.
    store.check_access(manifest.source.repository)
    state = read_store_state(store)
    published = history.find_published(manifest, state)
    if published:
        return _keep_published(options, published)
    history.check_index(manifest, state.releases, progress)
    preflight.check_pypi(options, wheels.values(), progress)
    _warn_of_missing_gpu_tests(manifest, progress)

    # 4. Compare with the earlier releases, so that users do not lose a GPU or a feature.
    earlier, later = history.earlier_and_later(manifest, state)
    manifest = history.with_changes(manifest, earlier)
    if not options.accept_loss:
        history.require_no_loss(manifest)
    latest = plan.recipe.release.latest and not options.prerelease and not later

    # 5. Make the other files: notes, SBOMs, provenance, signature and checksums.
    notes = _make_notes(options, manifest, earlier)
    contents = make_contents(manifest, wheels, metadata, notes, key)
    if options.attestation:
        contents = with_attestation(contents, options.attestation)
    store.check_fit(contents.assets)
    _show_release(manifest, store.name, progress)

    # 6. Publish. The store makes all the files visible at once.
    if options.dry_run:
        outcome = Outcome.PLANNED
    elif options.stage:
        _stage(contents, options.stage)
        outcome = Outcome.STAGED
    else:
        if options.skip_build:  # A run that builds has already asked, in step 1.
            confirm(f"Publish {manifest.tag} to {store.name}?")
        is_new = store.publish(contents, latest)
        outcome = Outcome.PUBLISHED if is_new else Outcome.UNCHANGED
    return ReleaseResult(outcome, manifest.release_date, manifest, contents, latest)


def _build(
    plan: Plan, source: Source, release_date: ReleaseDate, options: BuildOptions, progress: Progress
) -> None:
    # Imported here, so that `--skip-build` starts quickly.
    from pipeline.build.run import build_jobs

    # The results are not needed. Step 2 reads the wheels and their records from `options.out`.
    list(build_jobs(plan, source, release_date, options, progress))


def _keep_published(options: ReleaseOptions, published: Release) -> ReleaseResult:
    """Finish a run whose release the store already has."""
    manifest = published.manifest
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


def _make_notes(options: ReleaseOptions, manifest: Manifest, earlier: Sequence[Release]) -> str:
    previous_commit = earlier[0].manifest.commit if earlier else None
    commits = commits_since(options.plan.file.root, previous_commit, manifest.commit)
    return render_notes(manifest, commits, options.site_url(), options.store.name)


def _warn_of_missing_gpu_tests(manifest: Manifest, progress: Progress) -> None:
    untested_jobs = [wheel.job for wheel in manifest.wheels if wheel.tests_not_run]
    for job in dict.fromkeys(untested_jobs):
        progress.warn(f"{job}: its gpu-test has not run on a GPU; the manifest will record that")


def _show_jobs(options: ReleaseOptions, resolution: Resolution, progress: Progress) -> None:
    repository = resolution.source.repository
    origin = _describe_commit(repository.commit if repository else None)
    name = options.plan.recipe.name
    progress.step(f"{name} {resolution.release_date}, {origin}, to {options.store.name}:")
    for job in options.plan.jobs:
        progress.step(f"  {job.id}  Python {job.python_list}  {job.archs}".rstrip())


def _show_release(manifest: Manifest, destination: str, progress: Progress) -> None:
    origin = _describe_commit(manifest.commit)
    if manifest.dirty:
        origin += " (dirty)"
    progress.step(f"{manifest.tag}, {origin}, to {destination}:")
    for wheel in manifest.wheels:
        progress.step(f"  {wheel.file}  {format_size(wheel.size)}")
        if wheel.debug_symbols:
            progress.step(f"  {wheel.symbols_file}  {format_size(wheel.debug_symbols.size)}")
    if manifest.changes:
        lines = [f"since {manifest.previous}:", *change_lines(manifest.changes)]
        progress.step("\n  ".join(lines))


def _describe_commit(commit: str | None) -> str:
    return f"from commit {commit[:12]}" if commit else "without a commit"
