"""Define the interface of a store, which is the folder or GitHub repository that holds releases."""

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
    """One file of a release: a wheel or its symbols on disk, or a document in memory."""

    name: str
    size: int
    sha256: str
    body: Path | bytes

    @classmethod
    def document(cls, name: str, data: bytes) -> Self:
        return cls(name, len(data), hashlib.sha256(data).hexdigest(), data)


class Draft(Document):
    """The description of an unfinished release. A later run uses it to resume the release."""

    recipe: str
    tag: str
    date: str
    build: int
    identity: str
    """A hash of the release's inputs, from `release_identity`."""
    contents: str
    """A hash of the release's files."""


def release_identity(recipe_sha256: str, source_key: str, prerelease: bool) -> str:
    """Return a hash that is equal for two attempts to release the same recipe and source."""
    return fingerprint([recipe_sha256, source_key, prerelease])


@dataclass(frozen=True)
class Contents:
    """A complete release that is ready to publish."""

    manifest: Manifest
    assets: tuple[Asset, ...]
    notes: str
    identity: str
    """A hash of the release's inputs, from `release_identity`."""

    @property
    def draft(self) -> Draft:
        # Each run of a workflow gets a new attestation of the same files, and SHA256SUMS lists it.
        # Leave both out of the hash, so that a second run can resume the draft.
        stable_assets = [asset for asset in self.assets if asset.name not in (ATTESTATION, SUMS)]
        return Draft(
            recipe=self.manifest.recipe,
            tag=self.manifest.tag,
            date=self.manifest.date,
            build=self.manifest.build,
            identity=self.identity,
            contents=fingerprint([(asset.name, asset.sha256) for asset in stable_assets]),
        )


class Store(Protocol):
    name: str
    """The store's name, in the form that `--to` takes."""
    folder: Path | None
    """The store's folder on this machine. None for GitHub."""

    def releases(self) -> list[Release]:
        """List the published releases of every recipe, newest first."""

    def drafts(self) -> list[Draft]:
        """List the unfinished releases of every recipe."""

    def tags(self) -> dict[str, str | None]:
        """Return every tag that is in use.

        A plain git tag maps to its commit, because a release of that commit can still use the tag.
        A tag that already has a release maps to None.
        """

    def site_url(self) -> str:
        """Return the index's URL: the recipe's `index-url`, or else the store's default."""

    def download(self, tag: str, name: str, target: Path) -> None:
        """Copy one file of a release to `target`."""

    def check_access(self, checkout: Checkout | None) -> None:
        """Raise an error unless this run can publish a release of `checkout`."""

    def check_fit(self, assets: Sequence[Asset]) -> None:
        """Raise ReleaseError unless the files are within the store's limits."""

    def publish(self, contents: Contents, latest: bool) -> bool:
        """Make all the files visible at once, or none. Return False if they already were."""

    def set_yanked(self, tag: str, yanked: Mapping[str, str]) -> None:
        """Replace the release's list of yanked wheels. `yanked` has the reason for each file."""

    def set_latest(self, tag: str) -> None:
        """Mark the release as Latest, if the store has such a mark."""

    def delete(self, tags: Sequence[str]) -> None:
        """Delete published releases and their tags."""

    def discard(self, draft: Draft) -> None:
        """Delete an unfinished release."""

    def refresh(self) -> None:
        """Finish the work of a run that was killed just after it published."""


def require_same_wheels(published: Manifest | None, new: Manifest) -> None:
    """Raise ReleaseError unless the published release already has all the wheels of `new`.

    `published` is None if the tag belongs to a release that pipeline did not make.
    """
    if published is None:
        raise tag_taken_error(new, "with other files")
    published_digests = {wheel.file: wheel.sha256 for wheel in published.wheels}
    if any(published_digests.get(wheel.file) != wheel.sha256 for wheel in new.wheels):
        raise tag_taken_error(new, "with other files")
    if published.prerelease != new.prerelease:
        raise tag_taken_error(new, "as a prerelease" if published.prerelease else "as a release")


def tag_taken_error(new: Manifest, detail: str) -> ReleaseError:
    return ReleaseError(
        f"{new.tag} is already published {detail}, and a published release never changes",
        f"make a new release: run `pipeline release` with --build {new.build + 1}, "
        "and without --skip-build",
    )
