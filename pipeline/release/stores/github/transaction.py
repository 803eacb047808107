"""Publishing on GitHub: draft, upload, check, publish.

Each round reads the server's state and does what is left, so a retry and a rerun are the same code.

GitHub has no lock, and two drafts can share a tag. So runs with different files each fill their own
draft, and the first to publish gets the tag. Runs with the same files share one draft, whose text
names the last run to have claimed it; only that run may delete from it or publish it.
"""

import hashlib
import secrets
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from threading import Event
from typing import Any

from pipeline.errors import ReleaseError
from pipeline.progress import Progress
from pipeline.release.stores.github.body import Claim, read_claim, with_claim
from pipeline.release.stores.github.client import ATTEMPTS, Client
from pipeline.release.stores.github.failures import GitHubError
from pipeline.release.stores.store import Asset, Contents

PARALLEL_UPLOADS = 4
_WORKFLOW_FIX = (
    "the token needs `contents: write`. If it has that, this commit's workflow files differ from "
    "the default branch's, and a job's token may not tag it: release that branch's newest commit, "
    "or use a token with the workflow scope"
)


class Transaction:
    def __init__(
        self, client: Client, contents: Contents, target: str, latest: bool, progress: Progress
    ) -> None:
        self._client = client
        self._contents = contents
        self._progress = progress
        self._tag = contents.manifest.tag
        self._claim = Claim(**dict(contents.draft), run=secrets.token_hex(8))
        self._latest = latest
        # Sent with every change, as GitHub drops a draft's tag when an update leaves it out.
        self._fields = {
            "tag_name": self._tag,
            "target_commitish": target,
            "name": self._tag,
            "prerelease": contents.manifest.prerelease,
        }
        self._draft: int | None = None
        self._publishing = False
        self._sound: set[int] = set()
        self._sent: set[str] = set()

    def run(self) -> bool:
        """True if this run published the tag, False if another did."""
        ours = self._client.patiently(self._advance, lambda: len(self._sent))
        # The outcome stands whatever becomes of the drafts that it makes useless.
        with suppress(ReleaseError):
            self._sweep(ours)
        return ours

    def _advance(self) -> bool:
        for _ in range(ATTEMPTS):
            try:
                if (outcome := self._round()) is not None:
                    return outcome
            except GitHubError as error:
                # A duplicate name, or a draft that is gone: the next round finds out why.
                if error.status not in (404, 409, 422) or error.fix == _WORKFLOW_FIX:
                    raise
                failure: ReleaseError = error
            else:
                failure = ReleaseError(
                    f"the files of {self._tag} keep arriving changed, so it stays a draft",
                    "check that nothing is writing to the wheels, then run this again",
                )
        raise failure

    def _round(self) -> bool | None:
        # The assets are read before the claim, so all that was seen is from while it was ours.
        present = None if self._draft is None else self._assets()
        wanted = {asset.name: asset for asset in self._contents.assets}
        wrong = [each for each in present or () if not self._is_sound(each, wanted)]
        releases = self._same_tag()
        # By its number, since a listing can lag behind what was just written.
        draft = self._draft and self._client.find("repos.get_release", release_id=self._draft)
        if published := next((r for r in (draft, *releases) if r and not r["draft"]), None):
            return self._publishing and published["id"] == self._draft
        if not draft or present is None:
            self._open(releases)
            return None
        if read_claim(draft.get("body"), self._tag) != self._claim:
            raise ReleaseError(
                f"another run has taken over the draft of {self._tag}, with the same files",
                "let it finish; then run this again to confirm that it did",
            )
        for each in wrong:
            self._client.once("repos.delete_release_asset", asset_id=each["id"])
        held = {each["name"] for each in present if each["id"] in self._sound}
        if missing := [asset for name, asset in wanted.items() if name not in held]:
            self._upload(draft["upload_url"], missing)
        elif not wrong:
            self._publish()
            return True
        return None

    def _same_tag(self) -> list[Any]:
        # Only a listing finds drafts.
        listed = self._client.pages("repos.list_releases")
        return sorted((r for r in listed if r["tag_name"] == self._tag), key=lambda r: r["id"])

    def _assets(self) -> list[Any] | None:
        try:
            return self._client.pages("repos.list_release_assets", release_id=self._draft)
        except GitHubError as error:
            if error.status != 404:
                raise
            return None

    def _is_sound(self, found: Any, wanted: dict[str, Asset]) -> bool:
        asset = wanted.get(found["name"])
        if not asset or found.get("state", "uploaded") != "uploaded" or found["size"] != asset.size:
            return False
        if found["id"] not in self._sound and self._digest(found) == f"sha256:{asset.sha256}":
            self._sound.add(found["id"])
        return found["id"] in self._sound

    def _digest(self, found: Any) -> str:
        if found.get("digest"):
            return str(found["digest"])
        digest = hashlib.sha256()
        url = found.get("url") or found["browser_download_url"]
        for chunk in self._client.stream(url, found["name"]):
            digest.update(chunk)
        return f"sha256:{digest.hexdigest()}"

    def _open(self, drafts: Sequence[Any]) -> None:
        body = with_claim(self._contents.notes, self._claim)
        for draft in drafts:
            claim = read_claim(draft.get("body"), self._tag)
            if claim and claim.contents == self._claim.contents:
                if claim != self._claim:
                    self._progress.step(f"resuming the draft of {self._tag}")
                    self._update(draft["id"], body=body)
                self._draft = draft["id"]
                return
        created = self._change("create_release", body=body, draft=True, make_latest="false")
        self._draft = created["id"]

    def _update(self, release: int | None, **fields: object) -> None:
        # A draft cannot be Latest, but the one that this claims may just have been published.
        latest = str(self._latest).lower()
        self._change("update_release", release_id=release, make_latest=latest, **fields)

    def _publish(self) -> None:
        self._publishing = True
        self._update(self._draft, body=self._contents.notes, draft=False)

    def _change(self, operation: str, **fields: object) -> Any:
        try:
            return self._client.once(f"repos.{operation}", **self._fields, **fields)
        except GitHubError as error:
            if error.status in (403, 404) and not error.passing:
                # A 404 is also what the loser of a race gets, whose draft the winner has swept.
                ids = [each["id"] for each in self._same_tag()]
                if operation == "create_release" or fields["release_id"] in ids:
                    error.fix = _WORKFLOW_FIX
            elif error.status == 422:
                error.fix = "if a rule or a deleted immutable release bars the tag, give --build N"
            raise

    def _upload(self, url: str, assets: Sequence[Asset]) -> None:
        failed, interrupted = Event(), Event()

        def send(asset: Asset) -> None:
            # After one failure, as for a rate limit, those under way finish and no more start.
            if failed.is_set():
                return
            try:
                if not isinstance(asset.body, bytes):
                    self._progress.step(f"uploading {asset.name}")
                self._client.upload(url, asset, interrupted)
            except BaseException:
                failed.set()
                raise
            self._sent.add(asset.name)

        with ThreadPoolExecutor(PARALLEL_UPLOADS) as pool:
            try:
                jobs = [pool.submit(send, each) for each in sorted(assets, key=lambda a: -a.size)]
                errors = [error for job in jobs if (error := job.exception())]
            except BaseException:
                failed.set()
                interrupted.set()
                raise
        if errors:
            raise max(errors, key=lambda error: getattr(error, "wait", None) or 0)

    def _sweep(self, won: bool) -> None:
        for release in self._same_tag():
            ours = release["draft"] and read_claim(release.get("body"), self._tag)
            if ours and (won or release["id"] == self._draft):
                self._client.find("repos.delete_release", release_id=release["id"])
