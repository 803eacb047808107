"""A folder as a store. A release is filled out of sight, and appears by one rename."""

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
from pipeline.release.stores.folder_lock import WORK, check_site, lock_site, write_durably
from pipeline.release.stores.store import Asset, Contents, Draft, require_same_wheels

SwitchSite = Callable[[Path, Sequence[Release], str], AbstractContextManager[None]]
"""Writes a folder's pip index as part of each change to its releases.

This is `site.write.switching_site`. It is passed in, because `site` is a later stage.
"""


class _Yanked(Document):
    wheels: dict[str, str]


class FolderStore:
    def __init__(
        self, root: Path, switch_site: SwitchSite, progress: Progress, index_url: str | None = None
    ) -> None:
        self.name = str(root)
        self._root = root.resolve()
        self.folder: Path | None = self._root
        self._switch_site = switch_site
        self._progress = progress
        self._index_url = index_url
        self._releases = self._root / "releases"
        self._drafts = self._root / WORK / "drafts"

    def releases(self) -> list[Release]:
        found = []
        for path in self._releases.glob(f"*/{MANIFEST}"):
            manifest = Manifest.read(path)
            if manifest.tag == path.parent.name:
                found.append(self._release(manifest, (f.name for f in path.parent.iterdir())))
        return newest_first(found)

    def drafts(self) -> list[Draft]:
        found = []
        for path in sorted(self._drafts.glob("*.json")):
            try:
                found.append(Draft.read(path))
            except FileNotFoundError:
                continue  # Another run has just published it.
        return found

    def tags(self) -> dict[str, str | None]:
        return dict.fromkeys(path.name for path in self._releases.glob("*"))

    def site_url(self) -> str:
        return self._index_url or self._root.as_uri()

    def download(self, tag: str, name: str, target: Path) -> None:
        shutil.copyfile(self._releases / tag / name, target)

    def check_access(self, checkout: Checkout | None) -> None:
        check_site(self._root)

    def check_fit(self, assets: Sequence[Asset]) -> None:
        copied = {path.name for path in self._drafts.glob("*/*")}
        needed = sum(asset.size for asset in assets if asset.name not in copied)
        disk = next(each for each in (self._root, *self._root.parents) if each.exists())
        if needed > (free := shutil.disk_usage(disk).free):
            raise ReleaseError(
                f"the release needs {needed:,} bytes in {self.name}, which has {free:,} free",
                "free some space there, then run this again with --skip-build",
            )

    def publish(self, contents: Contents, latest: bool) -> bool:
        try:
            with lock_site(self._root):
                return self._publish(contents)
        except OSError as error:
            raise ReleaseError(
                f"cannot finish {contents.manifest.tag} in {self.name}: {error.strerror}",
                "mend that, then run this again with --skip-build; it resumes",
            ) from error

    def _publish(self, contents: Contents) -> bool:
        manifest, releases = contents.manifest, self.releases()
        if manifest.tag in self.tags():
            published = (each.manifest for each in releases if each.manifest.tag == manifest.tag)
            require_same_wheels(next(published, None), manifest)
            self._tidy()
            return False
        draft = self._fill(contents)
        new = self._release(manifest, (asset.name for asset in contents.assets))
        self._releases.mkdir(exist_ok=True)
        with self._switching(newest_first([new, *releases])):
            draft.rename(self._releases / manifest.tag)
            _sync(self._releases)
        self._discard(manifest.tag)
        return True

    def _fill(self, contents: Contents) -> Path:
        draft = self._drafts / contents.manifest.tag
        draft.mkdir(parents=True, exist_ok=True)
        self._replace(Path(f"{draft}.json"), contents.draft.encode())
        wanted = {asset.name: asset.sha256 for asset in contents.assets}
        for path in list(draft.iterdir()):
            if wanted.get(path.name) != file_sha256(path):
                path.unlink()
        for asset in contents.assets:
            target = draft / asset.name
            if target.exists():
                continue
            if isinstance(asset.body, bytes):
                write_durably(target, asset.body)
                continue
            self._progress.step(f"copying {asset.name}")
            # Not a hard link, through which a later write to the built wheel would reach this one.
            shutil.copyfile(asset.body, target)
            _sync(target)
            if file_sha256(target) != asset.sha256:
                raise ReleaseError(
                    f"{asset.body} changed while it was being published", "build it again"
                )
        _sync(draft)
        return draft

    def set_yanked(self, tag: str, yanked: Mapping[str, str]) -> None:
        with lock_site(self._root):
            path = self._yank_file(tag)
            if yanked:
                path.parent.mkdir(exist_ok=True)
                self._replace(path, _Yanked(wheels=dict(yanked)).encode())
            else:
                path.unlink(missing_ok=True)
            self._tidy()

    def set_latest(self, tag: str) -> None:
        """A folder has no such mark."""

    def delete(self, tags: Sequence[str]) -> None:
        unwanted = set(tags)
        with lock_site(self._root):
            # The links go before the files that they lead to.
            staying = [each for each in self.releases() if each.manifest.tag not in unwanted]
            with self._switching(staying):
                for tag in tags:
                    self._discard(tag)
            self._drafts.mkdir(exist_ok=True)
            for tag in tags:
                (self._releases / tag).rename(self._drafts / tag)
                self._yank_file(tag).unlink(missing_ok=True)
                self._discard(tag)

    def discard(self, draft: Draft) -> None:
        with lock_site(self._root):
            self._discard(draft.tag)

    def refresh(self) -> None:
        with lock_site(self._root):
            self._tidy()

    def _tidy(self) -> None:
        with self._switching(self.releases()):
            for tag in self.tags():
                self._discard(tag)

    def _discard(self, tag: str) -> None:
        shutil.rmtree(self._drafts / tag, ignore_errors=True)
        (self._drafts / f"{tag}.json").unlink(missing_ok=True)

    def _switching(self, releases: Sequence[Release]) -> AbstractContextManager[None]:
        return self._switch_site(self._root, releases, self.site_url())

    def _replace(self, path: Path, data: bytes) -> None:
        partial = self._root / WORK / "partial"
        write_durably(partial, data)
        partial.replace(path)

    def _yank_file(self, tag: str) -> Path:
        # Outside the release's own folder, which never changes.
        return self._root / "yanked" / f"{tag}.json"

    def _release(self, manifest: Manifest, names: Iterable[str]) -> Release:
        path = self._yank_file(manifest.tag)
        every = sorted({*names, *(wheel.file for wheel in manifest.wheels)})
        return Release(
            manifest=manifest,
            urls={name: quote(f"releases/{manifest.tag}/{name}") for name in every},
            yanked=_Yanked.read(path).wheels if path.exists() else {},
        )


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
