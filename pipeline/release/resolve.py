"""The resolve step: the date and number that a release of this source takes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pipeline.cache import fingerprint
from pipeline.errors import ReleaseError
from pipeline.plan.job import Plan
from pipeline.plan.release_date import ReleaseDate
from pipeline.record import SourceRecord
from pipeline.release.manifest import Manifest, Release
from pipeline.release.stores.store import Draft, Store, identity


@dataclass(frozen=True)
class StoreState:
    """What a store holds."""

    releases: Sequence[Release]
    drafts: Sequence[Draft]
    tags: Mapping[str, str | None]

    def of(self, recipe: str) -> list[Release]:
        return [each for each in self.releases if each.manifest.recipe == recipe]


def read_store_state(store: Store | None) -> StoreState:
    return (
        StoreState(store.releases(), store.drafts(), store.tags())
        if store
        else StoreState((), (), {})
    )


@dataclass(frozen=True)
class Resolution:
    release_date: ReleaseDate
    source: SourceRecord
    published: Release | None
    """This very release, where it is already out."""
    changed: bool
    """Whether the source or the recipe differs from the newest release's."""


def source_key(source: SourceRecord) -> str:
    """Equal for two builds of the same source."""
    commits = [each and each.commit for each in (source.repository, source.git)]
    return fingerprint([*commits, None if source.committed else source.tree_sha256])


def is_dirty(source: SourceRecord) -> bool:
    return any(each and each.dirty for each in (source.repository, source.git))


def resolve(
    plan: Plan,
    source: SourceRecord,
    state: StoreState,
    date: str,
    build: int | None,
    prerelease: bool,
) -> Resolution:
    name, key = plan.recipe.name, source_key(source)
    ours = state.of(name)

    def same_source(manifest: Manifest) -> bool:
        return (manifest.recipe_sha256, source_key(manifest.source)) == (plan.file.sha256, key)

    changed = not ours or not same_source(ours[0].manifest)
    for release in ours:
        manifest = release.manifest
        if (
            (manifest.date, manifest.prerelease) == (date, prerelease)
            and build in (None, manifest.build)
            and same_source(manifest)
            and _covers(manifest, plan)
            and (build is not None or not release.yanked)
        ):
            return Resolution(ReleaseDate(date, manifest.build), source, release, changed)

    taken = _taken(plan, source, state, date)
    if build is None:
        build = _next_build(plan, state, date, taken, identity(plan.file.sha256, key, prerelease))
    elif build in taken:
        raise ReleaseError(
            f"{taken[build]} already exists, and a published release never changes",
            f"give --build {max(taken) + 1}, or leave --build out",
        )
    return Resolution(ReleaseDate(date, build), source, None, changed)


def _covers(manifest: Manifest, plan: Plan) -> bool:
    held = set()
    for wheel in manifest.wheels:
        torch = wheel.compatibility.torch
        for python in wheel.pythons:
            held.add((wheel.job, torch.release if torch else None, python))
    for job in plan.jobs:
        for python in job.python:
            if (job.id, job.torch.release if job.torch else None, python) not in held:
                return False
    return True


def _taken(plan: Plan, source: SourceRecord, state: StoreState, date: str) -> dict[int, str]:
    """The day's build numbers that can no longer be used, each with its tag."""
    name, commit = plan.recipe.name, source.repository and source.repository.commit
    taken = {}
    for tag, tagged in state.tags.items():
        build = plan.recipe.release.parse_build_number(tag, name, date)
        if build is not None and (tagged is None or tagged != commit):
            taken[build] = tag
    manifests = (each.manifest for each in state.of(name))
    return taken | {each.build: each.tag for each in manifests if each.date == date}


def _next_build(
    plan: Plan, state: StoreState, date: str, taken: Mapping[int, str], ours: str
) -> int:
    # Above all the others and never in a gap, since pip takes the highest.
    first = max(taken, default=-1) + 1
    drafts = [
        draft
        for draft in state.drafts
        if (draft.recipe, draft.date) == (plan.recipe.name, date) and draft.build >= first
    ]
    resumable = [draft.build for draft in drafts if draft.identity == ours]
    return max(resumable or [first, *(draft.build + 1 for draft in drafts)])
