"""Cutting a release: every check, in order, between a plan and the store's transaction."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from pipeline.errors import ReleaseError, UsageError
from pipeline.plan.job import Job, Plan
from pipeline.plan.release_date import ReleaseDate, today
from pipeline.progress import Progress
from pipeline.record import SourceRecord
from pipeline.release import contents as making
from pipeline.release import preflight
from pipeline.release.diff import change_lines
from pipeline.release.gate_again import gate_again
from pipeline.release.manifest import SUMS, Manifest, Release, sums_text
from pipeline.release.notes import commits_since, render_notes
from pipeline.release.resolve import Resolution, StoreState, is_dirty, read_store_state, resolve
from pipeline.release.signing import load_private_key, public_pem
from pipeline.release.stores.store import Contents, Store, require_same_wheels, tag_taken
from pipeline.source.checkout import in_git, list_tree
from pipeline.source.commit import describe
from pipeline.source.snapshot import Source, snapshot


@dataclass(frozen=True)
class Request:
    plan: Plan
    store: Store
    out: Path
    date: str | None = None
    build: int | None = None
    prerelease: bool = False
    allow_dirty: bool = False
    accept_loss: bool = False
    key: Path | None = None
    attestation: Path | None = None
    stage: Path | None = None
    skip_build: bool = True

    @property
    def ignore(self) -> tuple[Path, ...]:
        """What a release writes is no part of the source, and no build may see its key."""
        paths = (self.out, self.store.folder, self.stage, self.attestation, self.key)
        return tuple(filter(None, paths))


@dataclass(frozen=True)
class PreparedRelease:
    """A release that has passed every check."""

    contents: Contents
    latest: bool


def take_snapshot(request: Request, progress: Progress) -> AbstractContextManager[Source]:
    _require_apart(request)
    return snapshot(request.plan, request.ignore, progress)


def begin(request: Request, source: SourceRecord) -> Resolution:
    """All that can be refused before anything is built."""
    plan, store = request.plan, request.store
    date = ReleaseDate(request.date or today(), request.build or 0).date
    if request.key:
        load_private_key(request.key)
    _require_clean(request, is_dirty(source), f"{plan.file.root} has")
    store.check_access(source.repository)
    return resolve(plan, source, read_store_state(store), date, request.build, request.prerelease)


def require_buildable(jobs: Sequence[Job], system: str, machine: str) -> None:
    """A release is all of its plan, so it never leaves a job out unasked."""
    others = [job.id for job in jobs if not job.runs_on(system, machine)]
    if others:
        raise ReleaseError(
            f"this {system} {machine} machine cannot build {', '.join(others)}",
            "give --here to release without them, or run the workflow with pipeline dispatch",
        )


def prepare(request: Request, progress: Progress) -> PreparedRelease | Release:
    """Check the built wheels and make their release; or find it, if it is already published."""
    plan, store = request.plan, request.store
    _require_apart(request)
    key = load_private_key(request.key) if request.key else None
    wheels = preflight.planned_wheels(plan, request.out)
    _require_release_date(request, preflight.check_wheels(plan, request.out, wheels))
    wheels = gate_again(plan, wheels, progress)
    metadata = making.read_metadata(wheels)
    manifest = making.first_manifest(plan, wheels, metadata)
    manifest = manifest.model_copy(
        update={
            "prerelease": request.prerelease,
            "dirty": _dirty(request, manifest.source, progress),
            "public_key": public_pem(key.public_key()) if key else None,
        }
    )
    store.check_access(manifest.source.repository)
    state = read_store_state(store)
    if published := _published(manifest, state):
        return published
    preflight.check_index(manifest, state.releases, progress)
    if plan.recipe.release.pypi and not request.prerelease and not store.folder:
        preflight.check_pypi(wheels.values(), progress)
    for job in dict.fromkeys(wheel.job for wheel in manifest.wheels if wheel.tests_not_run):
        progress.warn(f"{job}: no GPU has run its gpu-test, and the manifest will say so")

    # A prerelease's loss was accepted for those who take prereleases, and for nobody else.
    peers = [
        release
        for release in state.of(manifest.recipe)
        if release.served and (request.prerelease or not release.manifest.prerelease)
    ]
    earlier = [each for each in peers if _release_date(each.manifest) < _release_date(manifest)]
    manifest = making.with_changes(manifest, earlier)
    _require_no_loss(request, manifest)
    contents = making.assemble(manifest, wheels, metadata, _notes(request, manifest, earlier), key)
    if request.attestation:
        contents = making.with_attestation(contents, request.attestation)
    store.check_fit(contents.assets)
    newest = not request.prerelease and len(earlier) == len(peers)
    return PreparedRelease(contents, latest=plan.recipe.release.latest and newest)


def stage(ready: PreparedRelease | Release, folder: Path) -> None:
    """Write all but the wheels, so that SHA256SUMS can be attested before it is published."""
    folder.mkdir(parents=True, exist_ok=True)
    if isinstance(ready, Release):
        # Only the wheels are known to be ours: the other files were made by an earlier run.
        wheels = {wheel.file: wheel.sha256 for wheel in ready.manifest.wheels}
        (folder / SUMS).write_bytes(sums_text(wheels))
        return
    for asset in ready.contents.assets:
        if isinstance(asset.body, bytes):
            (folder / asset.name).write_bytes(asset.body)


def site_url(request: Request) -> str | None:
    """Where the release's index will be, if it will have one."""
    settings = request.plan.recipe.release
    indexed = request.store.folder or settings.pages or settings.index_url
    return request.store.site_url() if indexed else None


def _release_date(manifest: Manifest) -> tuple[str, int]:
    return manifest.date, manifest.build


def _require_apart(request: Request) -> None:
    folder = request.store.folder
    if folder and request.plan.file.root.resolve().is_relative_to(folder):
        raise UsageError(
            f"{request.store.name} holds the project itself", "release to a folder such as site"
        )


def _require_clean(request: Request, dirty: bool, subject: str) -> None:
    if dirty and not request.allow_dirty:
        raise ReleaseError(
            f"the tree is dirty: {subject} uncommitted changes, which nobody could build again",
            "commit them (git status lists them), or give --allow-dirty, which is recorded",
        )


def _dirty(request: Request, built: SourceRecord, progress: Progress) -> bool:
    root = request.plan.file.root
    # A run that builds has looked already, and an edit made since then is in no wheel.
    looks = request.skip_build and in_git(root)
    now = describe(list_tree(root, request.ignore)) if looks else None
    _require_clean(request, is_dirty(built), "the wheels were built with")
    _require_clean(request, bool(now and now.dirty), f"{root} has")
    if now and built.repository and now.commit != built.repository.commit:
        progress.warn(
            f"the wheels and their release are of commit {built.repository.commit[:12]}, "
            f"not of {now.commit[:12]}, which is checked out"
        )
    return is_dirty(built) or bool(now and now.dirty)


def _require_release_date(request: Request, built: ReleaseDate) -> None:
    build = built.build if request.build is None else request.build
    if (asked := ReleaseDate(request.date or built.date, build)) != built:
        raise ReleaseError(
            f"the wheels in {request.out} were built for {built}, not for {asked}",
            "leave out --date and --build, or build them again by leaving out --skip-build",
        )


def _published(manifest: Manifest, state: StoreState) -> Release | None:
    for release in state.releases:
        other = release.manifest
        twin = other.recipe == manifest.recipe and _release_date(other) == _release_date(manifest)
        if twin or other.tag == manifest.tag:
            require_same_wheels(other, manifest)
            return release
    tagged = state.tags.get(manifest.tag, "")
    if tagged is None:
        raise tag_taken(manifest, "by something else")
    if tagged and tagged != manifest.commit:
        raise tag_taken(manifest, f"as a tag of commit {tagged[:12]}")
    return None


def _require_no_loss(request: Request, manifest: Manifest) -> None:
    losses = [change for change in manifest.changes if change.loss]
    if losses and not request.accept_loss:
        heading = f"{manifest.tag} would lose what users of {manifest.previous} have"
        raise ReleaseError(
            "\n".join([heading, *change_lines(losses)]),
            "if that is meant, run this again with --accept-loss; the wheels are kept",
        )


def _notes(request: Request, manifest: Manifest, earlier: Sequence[Release]) -> str:
    plan, store = request.plan, request.store
    previous = earlier[0].manifest.commit if earlier else None
    commits = commits_since(plan.file.root, previous, manifest.commit)
    return render_notes(manifest, commits, site_url(request), store.name)
