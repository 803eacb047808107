"""Keep releases in a folder.

A release's files are first copied to a hidden draft folder. One rename then publishes them all.
"""

import os
import shutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from urllib.parse import quote

from pipeline.errors import ReleaseError
from pipeline.progress import Progress
from pipeline.record import Checkout, file_sha256
from pipeline.release.manifest import MANIFEST, Document, Manifest, Release, newest_first
from pipeline.release.stores.folder_lock import (
    UNFINISHED_FOLDER,
    check_site,
    lock_site,
    nearest_existing_path,
    write_durably,
)
from pipeline.release.stores.store import Asset, Contents, Draft, require_same_wheels

SwitchSite = Callable[[Path, Sequence[Release], str], AbstractContextManager[None]]
"""Writes a folder's pip index as part of each change to its releases.

This is `site.write.switching_site`. It is passed in, because `site` is a later stage.
"""


class _YankFile(Document):
    wheels: dict[str, str]
    """The reason for each yanked wheel, by file name."""


class FolderStore:
    """A folder that implements `Store`."""

    def __init__(
        self, root: Path, switch_site: SwitchSite, progress: Progress, index_url: str | None = None
    ) -> None:
        self.name = str(root)
        self._root = root.resolve()
        self.folder: Path | None = self._root
        self._switch_site = switch_site
        self._progress = progress
        self._index_url = index_url
        self._releases_folder = self._root / "releases"
        self._drafts_folder = self._root / UNFINISHED_FOLDER / "drafts"

    def releases(self) -> list[Release]:
        releases = []
        for path in self._releases_folder.glob(f"*/{MANIFEST}"):
            manifest = Manifest.read(path)
            if manifest.tag == path.parent.name:
                file_names = [file.name for file in path.parent.iterdir()]
                releases.append(self._describe_release(manifest, file_names))
        return newest_first(releases)

    def drafts(self) -> list[Draft]:
        drafts = []
        for path in sorted(self._drafts_folder.glob("*.json")):
            try:
                drafts.append(Draft.read(path))
            except FileNotFoundError:
                continue  # Another run has just published this draft.
        return drafts

    def tags(self) -> dict[str, str | None]:
        return {path.name: None for path in self._releases_folder.glob("*")}

    def site_url(self) -> str:
        return self._index_url or self._root.as_uri()

    def download(self, tag: str, name: str, target: Path) -> None:
        shutil.copyfile(self._releases_folder / tag / name, target)

    def check_access(self, checkout: Checkout | None) -> None:
        check_site(self._root)

    def check_fit(self, assets: Sequence[Asset]) -> None:
        already_copied = {path.name for path in self._drafts_folder.glob("*/*")}
        needed = sum(asset.size for asset in assets if asset.name not in already_copied)
        free = shutil.disk_usage(nearest_existing_path(self._root)).free
        if needed > free:
            raise ReleaseError(
                f"the release needs {needed:,} bytes in {self.name}, which has {free:,} free",
                "free some space there, then run this again with --skip-build",
            )

    def publish(self, contents: Contents, latest: bool) -> bool:
        try:
            with lock_site(self._root):
                return self._publish_under_lock(contents)
        except OSError as error:
            raise ReleaseError(
                f"cannot finish {contents.manifest.tag} in {self.name}: {error.strerror}",
                "fix that, then run this again with --skip-build to resume the release",
            ) from error

    def _publish_under_lock(self, contents: Contents) -> bool:
        manifest = contents.manifest
        releases = self.releases()
        if manifest.tag in self.tags():
            published = {release.manifest.tag: release.manifest for release in releases}
            require_same_wheels(published.get(manifest.tag), manifest)
            self._refresh_under_lock()
            return False

        draft_folder = self._fill_draft(contents)
        new_release = self._describe_release(manifest, [asset.name for asset in contents.assets])
        self._releases_folder.mkdir(exist_ok=True)
        with self._switch_site_to(newest_first([new_release, *releases])):
            draft_folder.rename(self._releases_folder / manifest.tag)
            _flush_to_disk(self._releases_folder)
        self._delete_draft(manifest.tag)
        return True

    def _fill_draft(self, contents: Contents) -> Path:
        """Put the release's files in its draft folder. Keep correct files from an earlier run."""
        tag = contents.manifest.tag
        folder = self._drafts_folder / tag
        folder.mkdir(parents=True, exist_ok=True)
        self._write_atomically(self._draft_file(tag), contents.draft.encode())

        expected_digests = {asset.name: asset.sha256 for asset in contents.assets}
        for path in list(folder.iterdir()):
            if expected_digests.get(path.name) != file_sha256(path):
                path.unlink()
        for asset in contents.assets:
            target = folder / asset.name
            if not target.exists():
                self._write_asset(asset, target)
        _flush_to_disk(folder)
        return folder

    def _write_asset(self, asset: Asset, target: Path) -> None:
        if isinstance(asset.body, bytes):
            write_durably(target, asset.body)
            return
        self._progress.step(f"copying {asset.name}")
        # With a hard link, a later write to the built wheel would change the published wheel.
        shutil.copyfile(asset.body, target)
        _flush_to_disk(target)
        if file_sha256(target) != asset.sha256:
            raise ReleaseError(
                f"{asset.body} changed while it was being published", "build it again"
            )

    def set_yanked(self, tag: str, yanked: Mapping[str, str]) -> None:
        with lock_site(self._root):
            path = self._yank_file(tag)
            if yanked:
                path.parent.mkdir(exist_ok=True)
                self._write_atomically(path, _YankFile(wheels=dict(yanked)).encode())
            else:
                path.unlink(missing_ok=True)
            self._refresh_under_lock()

    def set_latest(self, tag: str) -> None:
        """Do nothing. A folder has no Latest mark."""

    def delete(self, tags: Sequence[str]) -> None:
        deleted = set(tags)
        with lock_site(self._root):
            # Update the index first, so that it never links to a deleted file.
            kept = [release for release in self.releases() if release.manifest.tag not in deleted]
            with self._switch_site_to(kept):
                for tag in tags:
                    self._delete_draft(tag)
            self._drafts_folder.mkdir(exist_ok=True)
            for tag in tags:
                # The rename hides the whole release at once.
                (self._releases_folder / tag).rename(self._drafts_folder / tag)
                self._yank_file(tag).unlink(missing_ok=True)
                self._delete_draft(tag)

    def discard(self, draft: Draft) -> None:
        with lock_site(self._root):
            self._delete_draft(draft.tag)

    def refresh(self) -> None:
        with lock_site(self._root):
            self._refresh_under_lock()

    def _refresh_under_lock(self) -> None:
        """Update the index, and delete the leftover drafts of releases that are published."""
        with self._switch_site_to(self.releases()):
            for tag in self.tags():
                self._delete_draft(tag)

    def _delete_draft(self, tag: str) -> None:
        shutil.rmtree(self._drafts_folder / tag, ignore_errors=True)
        self._draft_file(tag).unlink(missing_ok=True)

    def _switch_site_to(self, releases: Sequence[Release]) -> AbstractContextManager[None]:
        return self._switch_site(self._root, releases, self.site_url())

    def _write_atomically(self, path: Path, data: bytes) -> None:
        partial = self._root / UNFINISHED_FOLDER / "partial"
        write_durably(partial, data)
        partial.replace(path)

    def _draft_file(self, tag: str) -> Path:
        return self._drafts_folder / f"{tag}.json"

    def _yank_file(self, tag: str) -> Path:
        # This is outside the release's folder, because that folder never changes.
        return self._root / "yanked" / f"{tag}.json"

    def _describe_release(self, manifest: Manifest, file_names: Iterable[str]) -> Release:
        names = {wheel.file for wheel in manifest.wheels}.union(file_names)
        yank_file = self._yank_file(manifest.tag)
        return Release(
            manifest=manifest,
            urls={name: quote(f"releases/{manifest.tag}/{name}") for name in sorted(names)},
            yanked=_YankFile.read(yank_file).wheels if yank_file.exists() else {},
        )


def _flush_to_disk(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
