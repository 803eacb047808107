"""A GitHub repository's releases as a store."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

from pipeline.cache import cache_dir, fingerprint
from pipeline.errors import ReleaseError, UsageError
from pipeline.progress import Progress
from pipeline.record import Checkout
from pipeline.release.manifest import (
    MANIFEST,
    MAX_DOCUMENT,
    PROVENANCE,
    Manifest,
    Release,
    newest_first,
    read_if_there,
)
from pipeline.release.stores.github.address import PUBLIC_API
from pipeline.release.stores.github.body import (
    read_claim,
    read_manifest_copy,
    read_yanked,
    with_manifest_copy,
    with_yanked,
)
from pipeline.release.stores.github.client import Client
from pipeline.release.stores.github.failures import GitHubError
from pipeline.release.stores.github.transaction import Transaction
from pipeline.release.stores.store import Asset, Contents, Draft, require_same_wheels

ASSET_LIMIT = 2 * 2**30
MAX_ASSETS = 1000


class GitHubStore:
    folder: Path | None = None

    def __init__(self, client: Client, progress: Progress, index_url: str | None = None) -> None:
        self.name = f"github:{client.address.slug}"
        self._client = client
        self._progress = progress
        self._index_url = index_url
        self._described: Any = None
        self._listing: list[Any] | None = None
        self._manifests: dict[int, Manifest] = {}
        self._targets: dict[str | None, str] = {}

    @property
    def _repository(self) -> Any:
        self._described = self._described or self._client.call("repos.get")
        return self._described

    def _listed(self, fresh: bool = False) -> list[Any]:
        if fresh or self._listing is None:
            self._repository  # noqa: B018 (a wrong name or token is best told from this request)
            # A release made between two pages pushes another onto both.
            self._listing = list(
                {each["id"]: each for each in self._client.pages("repos.list_releases")}.values()
            )
        return self._listing

    def _published(self, tag: str) -> Any:
        for release in self._listed():
            if release["tag_name"] == tag and not release["draft"]:
                return release
        raise UsageError(f"{self.name} has no release {tag}")

    def releases(self) -> list[Release]:
        published = [each for each in self._listed(fresh=True) if not each["draft"]]
        ours = [each for each in published if {MANIFEST, PROVENANCE} <= _assets(each).keys()]
        with ThreadPoolExecutor(8) as pool:
            return newest_first(filter(None, pool.map(self._read, ours)))

    def _read(self, release: Any) -> Release | None:
        tag, assets = release["tag_name"], _assets(release)
        listed = assets[MANIFEST]
        if listed["id"] not in self._manifests:
            if listed["size"] > MAX_DOCUMENT:
                return None
            data = self._manifest_bytes(release, listed)
            self._manifests[listed["id"]] = Manifest.parse(data, f"{MANIFEST} of {tag}")
        manifest = self._manifests[listed["id"]]
        if manifest.tag != tag or any(wheel.file not in assets for wheel in manifest.wheels):
            self._progress.warn(f"leaving out {tag}: its tag or its files were changed by hand")
            return None
        return Release(
            manifest=manifest,
            urls={name: _quoted(assets[name]["browser_download_url"]) for name in sorted(assets)},
            page=release["html_url"],
            yanked=read_yanked(release.get("body"), tag),
        )

    def _manifest_bytes(self, release: Any, asset: Any) -> bytes:
        """Each download from a private repository costs an API request, so it comes last."""
        url = self._url(asset)
        # An asset never changes: one that is uploaded again gets another id.
        key = fingerprint([url, *(asset.get(name) for name in ("id", "digest", "created_at"))])
        kept = cache_dir() / "manifests" / f"{key}.json"
        for copy in (read_manifest_copy(release.get("body")), read_if_there(kept)):
            if copy and _is_content_of(asset, copy, release["tag_name"]):
                return copy
        data = self._client.patiently(lambda: b"".join(self._client.stream(url, MANIFEST)))
        with suppress(OSError):
            kept.parent.mkdir(parents=True, exist_ok=True)
            kept.write_bytes(data)
        return data

    def _url(self, asset: Any) -> str:
        """The public link costs none of the API's rate limit, but takes no token."""
        address = self._client.address
        public = address.api == PUBLIC_API and not self._repository["private"]
        by_api = address.token and not public and asset.get("url")
        return str(by_api or asset["browser_download_url"])

    def drafts(self) -> list[Draft]:
        drafts = (each for each in self._listed() if each["draft"])
        return list(filter(None, (read_claim(d.get("body"), d["tag_name"]) for d in drafts)))

    def tags(self) -> dict[str, str | None]:
        tags = {tag["name"]: tag["commit"]["sha"] for tag in self._client.pages("repos.list_tags")}
        return tags | {each["tag_name"]: None for each in self._listed() if not each["draft"]}

    def site_url(self) -> str:
        if self._index_url:
            return self._index_url
        address = self._client.address
        if address.api != PUBLIC_API:
            server = urlsplit(self._repository["html_url"])
            return f"{server.scheme}://{server.netloc}/pages/{address.slug}"
        site = f"{address.owner.lower()}.github.io"
        return f"https://{site}" + ("" if address.repo.lower() == site else f"/{address.repo}")

    def download(self, tag: str, name: str, target: Path) -> None:
        asset = _assets(self._published(tag)).get(name)
        if not asset:
            raise ReleaseError(f"{tag} of {self.name} has no {name}")

        def fetch() -> None:
            with target.open("wb") as stream:
                stream.writelines(self._client.stream(self._url(asset), name))

        self._client.patiently(fetch)

    def check_access(self, checkout: Checkout | None) -> None:
        if not self._client.address.token:
            raise ReleaseError(
                f"there is no token for {self.name}", "set GH_TOKEN, or run gh auth login"
            )
        # A job's token is shown no rights at all; creating the draft is the test of that one.
        rights = self._repository.get("permissions") or {}
        if rights.get("pull") and not rights.get("push"):
            raise ReleaseError(
                f"the token can only read {self.name}", "use one with `contents: write`"
            )
        if self._repository.get("archived"):
            raise ReleaseError(f"{self.name} is archived", "unarchive it in its settings")
        self._target(checkout)

    def _target(self, checkout: Checkout | None) -> str:
        """What the tag is to point at."""
        commit = checkout.commit if checkout else None
        if commit not in self._targets:
            if commit and self._client.find("git.get_commit", commit_sha=commit):
                self._targets[commit] = commit
            elif checkout and self._client.address.is_remote(checkout.url):
                raise ReleaseError(
                    f"{self.name} does not have commit {checkout.commit[:12]}", "push it first"
                )
            else:
                branch = self._targets[commit] = self._repository["default_branch"]
                self._progress.warn(f"the source is not in {self.name}; the tag goes on {branch}")
        return self._targets[commit]

    def check_fit(self, assets: Sequence[Asset]) -> None:
        if len(assets) > MAX_ASSETS:
            raise ReleaseError(
                f"the release has {len(assets):,} files, three for each wheel; "
                f"GitHub takes {MAX_ASSETS:,}",
                "split the recipe in two",
            )
        for asset in assets:
            if asset.size >= ASSET_LIMIT:
                raise ReleaseError(
                    f"{asset.name} has {asset.size:,} bytes; GitHub takes files under 2 GiB",
                    "build fewer archs in it; pipeline verify shows what each costs",
                )
            if not re.fullmatch(r"[\w.+-]+", asset.name, re.ASCII):
                raise ReleaseError(
                    f"GitHub would rename {asset.name}", "give it a version with no epoch"
                )

    def publish(self, contents: Contents, latest: bool) -> bool:
        ours = contents.manifest
        target = self._target(ours.source.repository)
        if self._repository["private"]:
            contents = replace(contents, notes=with_manifest_copy(contents.notes, ours.encode()))
        if Transaction(self._client, contents, target, latest, self._progress).run():
            return True
        same_tag = (each.manifest for each in self.releases() if each.manifest.tag == ours.tag)
        require_same_wheels(next(same_tag, None), ours)
        return False

    def set_yanked(self, tag: str, yanked: Mapping[str, str]) -> None:
        release = self._published(tag)
        # Any update makes a release Latest, unless it says otherwise.
        latest = self._client.find("repos.get_latest_release")
        stays = bool(latest and latest["id"] == release["id"])
        self._update(release, stays, body=with_yanked(release.get("body"), yanked))

    def set_latest(self, tag: str) -> None:
        self._update(self._published(tag), latest=True)

    def _update(self, release: Any, latest: bool, **fields: str) -> None:
        mark = str(latest).lower()
        self._client.call(
            "repos.update_release", release_id=release["id"], make_latest=mark, **fields
        )

    def delete(self, tags: Sequence[str]) -> None:
        for tag in tags:
            self._client.find("repos.delete_release", release_id=self._published(tag)["id"])
            try:
                self._client.find("git.delete_ref", ref=f"tags/{tag}")
            except GitHubError as error:
                self._progress.warn(f"{tag} is gone, but its git tag may be left: {error.message}")

    def discard(self, draft: Draft) -> None:
        for listed in self._listed():
            if listed["draft"] and listed["tag_name"] == draft.tag:
                # Read again, since another run may have taken it over or published it.
                now = self._client.find("repos.get_release", release_id=listed["id"])
                if now and now["draft"] and read_claim(now.get("body"), draft.tag) == draft:
                    self._client.find("repos.delete_release", release_id=now["id"])

    def refresh(self) -> None:
        """Publishing is one request, and leaves nothing to do."""


def _assets(release: Any) -> dict[str, Any]:
    return {asset["name"]: asset for asset in release["assets"]}


def _is_content_of(asset: Any, manifest: bytes, tag: str) -> bool:
    if digest := asset.get("digest"):
        return bool(digest == f"sha256:{hashlib.sha256(manifest).hexdigest()}")
    # Older assets, and those of other servers, have no digest.
    return bool(asset["size"] == len(manifest)) and f'"tag": "{tag}"'.encode() in manifest


def _quoted(url: str) -> str:
    return quote(url, safe=":/%")
