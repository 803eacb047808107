"""Talking to GitHub: ghapi for the API, requests for files, and patience for both."""

import os
import ssl
import time
from collections import deque
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from threading import Event, Lock
from typing import Any, TypeVar
from urllib.parse import quote, urlsplit

import requests
import requests.utils
from ghapi.core import APIError, GhApi

from pipeline.errors import UsageError
from pipeline.progress import Progress
from pipeline.release.stores.github.address import Address
from pipeline.release.stores.github.failures import GitHubError, refusal, unreachable
from pipeline.release.stores.store import Asset

ATTEMPTS = 6
WRITES_PER_MINUTE = 80
LONGEST_WAIT = 3700
"""GitHub's limits are by the hour."""
_CHUNK = 2**20
# The second is for the reply to an upload, which comes only once GitHub has stored the file.
_TIMEOUTS = (60, 600)

_Result = TypeVar("_Result")


def _authorities() -> str:
    """One file for both libraries, which would each trust their own."""
    for name in ("REQUESTS_CA_BUNDLE", "SSL_CERT_FILE"):
        if path := os.environ.get(name):
            if not Path(path).is_file():
                raise UsageError(f"{name} names {path}, which is no file", "mend it, or unset it")
            return path
    return requests.utils.DEFAULT_CA_BUNDLE_PATH


class Client:
    """`call` and `pages` are for one thread; `upload` and `stream` are for any."""

    def __init__(
        self, address: Address, progress: Progress, sleep: Callable[[float], object] = time.sleep
    ) -> None:
        self.address = address
        self.sleep = sleep
        self._progress = progress
        self._writes: deque[float] = deque(maxlen=WRITES_PER_MINUTE)
        self._pacing = Lock()

    @cached_property
    def _api(self) -> Any:
        where = self.address
        api = GhApi(  # type: ignore[no-untyped-call]
            where.owner, where.repo, gh_host=where.api, authenticate=False, sync=True
        )
        api.transport.retries = 0
        api.transport.verify = ssl.create_default_context(cafile=_authorities())
        if where.token:
            api.headers["Authorization"] = f"Bearer {where.token}"
        return api

    def once(self, operation: str, **arguments: Any) -> Any:
        """One request, by ghapi's name for it, such as `repos.get_release`."""
        group, name = operation.split(".")
        endpoint = getattr(getattr(self._api, group), name)
        if endpoint.verb.upper() != "GET":
            self._pace()
        doing = "read the repository" if name == "get" else name.replace("_", " ")
        try:
            reply = endpoint(**arguments)
        except APIError as error:
            if error.response is None:
                raise unreachable(self.address, doing, error.message) from None
            response = error.response
            raise refusal(
                self.address, doing, response.status_code, response.headers, response.text
            ) from None
        except ValueError:
            reply = b""
        if isinstance(reply, str | bytes):
            raise GitHubError(
                f"cannot {doing}: {self.address.api} does not answer as GitHub's API",
                "check GH_HOST or GITHUB_API_URL, and any proxy",
                status=200,
            )
        return reply

    def call(self, operation: str, **arguments: Any) -> Any:
        """For a request that does no harm when it is sent twice."""
        return self.patiently(lambda: self.once(operation, **arguments))

    def find(self, operation: str, **arguments: Any) -> Any | None:
        """As `call`, with None for what is not there."""
        try:
            return self.call(operation, **arguments)
        except GitHubError as error:
            if error.status != 404:
                raise
            return None

    def pages(self, operation: str, key: str | None = None, **arguments: Any) -> list[Any]:
        """Every item of a list; `key` is where it is in a reply that wraps it."""
        items: list[Any] = []
        page = 1
        while True:
            reply = self.call(operation, per_page=100, page=page, **arguments)
            items += reply[key] if key else reply
            if 'rel="next"' not in self._api.recv_hdrs.get("link", ""):
                return items
            page += 1

    def patiently(
        self, attempt: Callable[[], _Result], done: Callable[[], int] = lambda: 0
    ) -> _Result:
        """Try again after a failure that may pass. A rise in `done` renews the patience."""
        failures, best = 0, done()
        while True:
            try:
                return attempt()
            except GitHubError as error:
                failures = 1 if done() > best else failures + 1
                best = max(best, done())
                wait = 2.0 ** (failures - 2) if error.wait is None else error.wait
                # Without a token the limit is so low that waiting for it would look like a hang.
                longest = LONGEST_WAIT if self.address.token else 60
                if not error.passing or failures == ATTEMPTS or wait > longest:
                    raise
                self._progress.warn(f"{error.message}; trying again in {wait:.0f} s")
                self.sleep(wait)

    def _pace(self) -> None:
        with self._pacing:
            if len(self._writes) == WRITES_PER_MINUTE:
                self.sleep(max(self._writes[0] + 60 - time.monotonic(), 0))
            self._writes.append(time.monotonic())

    def upload(self, upload_url: str, asset: Asset, stop: Event) -> None:
        """ghapi would hold the whole file in memory."""
        self._pace()
        url = f"{upload_url.partition('{')[0]}?name={quote(asset.name, safe='')}"
        headers = {"Content-Type": "application/octet-stream"}
        body = asset.body if isinstance(asset.body, bytes) else _Chunks(asset, stop)
        self._request("POST", url, f"upload {asset.name}", True, headers=headers, data=body).close()

    def stream(self, url: str, name: str) -> Iterator[bytes]:
        ours = urlsplit(url)[:2] == urlsplit(self.address.api)[:2]
        headers = {"Accept": "application/octet-stream"}
        doing = f"download {name}"
        with self._request("GET", url, doing, ours, headers=headers, stream=True) as response:
            try:
                yield from response.iter_content(_CHUNK)
            except requests.RequestException as error:
                raise unreachable(self.address, doing, type(error).__name__) from None

    def _request(
        self, verb: str, url: str, doing: str, with_token: bool, **options: Any
    ) -> requests.Response:
        # As `auth`, so that ~/.netrc cannot replace it. requests drops it on leaving the host.
        def authorise(request: requests.PreparedRequest) -> requests.PreparedRequest:
            if with_token and self.address.token:
                request.headers["Authorization"] = f"Bearer {self.address.token}"
            return request

        try:
            response = requests.request(
                verb, url, auth=authorise, timeout=_TIMEOUTS, verify=_authorities(), **options
            )
            if not response.ok:
                status = response.status_code
                raise refusal(self.address, doing, status, response.headers, response.text)
        except requests.RequestException as error:
            # Not its text, which can quote a signed URL.
            raise unreachable(self.address, doing, type(error).__name__) from None
        return response


class _Chunks:
    """A file of known length in pieces, which ends early when the run is interrupted."""

    def __init__(self, asset: Asset, stop: Event) -> None:
        self._asset = asset
        self._stop = stop

    def __len__(self) -> int:
        return self._asset.size

    def __iter__(self) -> Iterator[bytes]:
        assert not isinstance(self._asset.body, bytes)
        with self._asset.body.open("rb") as stream:
            while chunk := stream.read(_CHUNK):
                if self._stop.is_set():
                    raise InterruptedError
                yield chunk
