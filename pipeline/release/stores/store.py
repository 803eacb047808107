"""What a release needs of the place that it goes to: a folder, or GitHub."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, Self

from pipeline.cache import fingerprint
from pipeline.errors import ReleaseError
from pipeline.record import Checkout
from pipeline.release.manifest import ATTESTATION, SUMS, Document, Manifest, Release


@dataclass(frozen=True)
class Asset:
    """One file of a release: a wheel on disk, or a document in memory."""

    name: str
    size: int
    sha256: str
    body: Path | bytes

    @classmethod
    def document(cls, name: str, data: bytes) -> Self:
        return cls(name, len(data), hashlib.sha256(data).hexdigest(), data)


class Draft(Document):
    """What an unfinished release says of itself, so that a later run can find it."""

    recipe: str
    tag: str
    date: str
    build: int
    identity: str
    """Equal for the same recipe and source."""
    contents: str
    """Equal for the same files."""


def identity(recipe_sha256: str, source: str | None, prerelease: bool) -> str:
    return fingerprint([recipe_sha256, source, prerelease])


@dataclass(frozen=True)
class Contents:
    """A whole release, ready to be sent."""

    manifest: Manifest
    assets: tuple[Asset, ...]
    notes: str
    identity: str

    @property
    def draft(self) -> Draft:
        # Each run of a workflow gets a new attestation of the same files, and SHA256SUMS lists it.
        lasting = [(a.name, a.sha256) for a in self.assets if a.name not in (ATTESTATION, SUMS)]
        return Draft(
            recipe=self.manifest.recipe,
            tag=self.manifest.tag,
            date=self.manifest.date,
            build=self.manifest.build,
            identity=self.identity,
            contents=fingerprint(lasting),
        )


class Store(Protocol):
    name: str
    """As `--to` would give it."""
    folder: Path | None
    """Where it is on this machine."""

    def releases(self) -> list[Release]:
        """The published releases of every recipe, newest first."""

    def drafts(self) -> list[Draft]: ...

    def tags(self) -> dict[str, str | None]:
        """Every tag in use, with its commit where a release of that commit could still take it."""

    def site_url(self) -> str:
        """Where the index is, unless the recipe knows better."""

    def download(self, tag: str, name: str, target: Path) -> None: ...

    def check_access(self, checkout: Checkout | None) -> None:
        """Raise unless this run could publish a release of `checkout`."""

    def check_fit(self, assets: Sequence[Asset]) -> None:
        """Raise unless `assets` are within the store's limits."""

    def publish(self, contents: Contents, latest: bool) -> bool:
        """Make all of `contents` visible at once, or none. False if it was there already."""

    def set_yanked(self, tag: str, yanked: Mapping[str, str]) -> None: ...

    def set_latest(self, tag: str) -> None: ...

    def delete(self, tags: Sequence[str]) -> None:
        """Remove published releases, with their tags."""

    def discard(self, draft: Draft) -> None: ...

    def refresh(self) -> None:
        """Finish what a run that was killed just after publishing had left to do."""


def require_same_wheels(published: Manifest | None, ours: Manifest) -> None:
    """Raise unless the release that holds our tag, if it is this tool's, holds our wheels."""
    if published:
        theirs = {wheel.file: wheel.sha256 for wheel in published.wheels}
        if all(theirs.get(wheel.file) == wheel.sha256 for wheel in ours.wheels):
            if published.prerelease == ours.prerelease:
                return
            raise tag_taken(ours, f"as a {'pre' * published.prerelease}release")
    raise tag_taken(ours, "with other files")


def tag_taken(ours: Manifest, how: str) -> ReleaseError:
    return ReleaseError(
        f"{ours.tag} is already published {how}, and a published release never changes",
        f"make another: run `pipeline release` with --build {ours.build + 1}, "
        "and without --skip-build",
    )
