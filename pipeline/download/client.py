"""Get files over HTTP, and keep logins out of every address that is shown."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import SplitResult, unquote, urlsplit
from urllib.request import url2pathname

from pipeline.doctor.redact import redact
from pipeline.download.pip_settings import PipSettings
from pipeline.errors import PipelineError, UsageError

if TYPE_CHECKING:
    from requests import Response

LOGIN_FIX = "if it is private, put a login in ~/.netrc or in the URL"
_BLOCK = 1 << 20


class NotAvailable(PipelineError):
    """The server says that the file is not there, or not for us."""

    def __init__(self, url: str, code: int, reason: str) -> None:
        self.status = f"{code} {reason}"
        self.needs_login = code in (401, 403)
        fix = LOGIN_FIX if self.needs_login else "check the address"
        super().__init__(f"{shown(url)} answers {self.status}", fix)


class Client:
    def __init__(self, settings: PipSettings | None = None) -> None:
        self._settings = settings or PipSettings()
        self._logins: dict[str, tuple[str, str]] = {}

    def take_login(self, url: str) -> str:
        """Return the address without its login, which from now on is sent to that server alone."""
        parts = split(url)
        if parts.username:
            self._logins[_origin(parts)] = (unquote(parts.username), unquote(parts.password or ""))
        return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()

    @contextmanager
    def get(self, url: str, accept: str = "*/*") -> Iterator["Response"]:
        """A failure while the body is read is reported like one to connect."""
        import requests
        from requests.adapters import HTTPAdapter, Retry

        settings, url = self._settings, self.take_login(url)
        parts = split(url)
        trusted = {parts.hostname, parts.netloc} & set(settings.trusted_hosts)
        proxies = dict.fromkeys(("http", "https"), settings.proxy) if settings.proxy else {}
        retry = Retry(total=2, backoff_factor=0.5, status_forcelist=(500, 502, 503, 504))
        try:
            with requests.Session() as session:
                for scheme in ("http://", "https://"):
                    session.mount(scheme, HTTPAdapter(max_retries=retry))
                response = session.get(
                    url,
                    headers={"Accept": accept},
                    # requests drops the login by itself when a redirect leaves the host.
                    auth=self._logins.get(_origin(parts)),
                    verify=False if trusted else settings.cert or True,
                    cert=settings.client_cert,
                    proxies=proxies,
                    stream=True,
                    timeout=settings.timeout,
                )
                if response.status_code in (401, 403, 404, 410):
                    raise NotAvailable(url, response.status_code, response.reason)
                if not response.ok:
                    status = f"{response.status_code} {response.reason}"
                    raise PipelineError(f"cannot read {shown(url)}: it answers {status}")
                yield response
        except requests.RequestException as error:
            message = f"cannot read {shown(url)}: {_first_cause(error)}"
            raise PipelineError(message, "check the address and the network") from error


def blocks(response: "Response", limit: int) -> Iterator[bytes]:
    size = 0
    for block in response.iter_content(_BLOCK):
        size += len(block)
        if size > limit:
            message = f"{shown(response.url)} is larger than it may be: over {limit:,} bytes"
            raise PipelineError(message, "tell its maintainers")
        yield block


def split(url: str) -> SplitResult:
    try:
        return urlsplit(url)
    except ValueError:
        raise UsageError(f"{redact(url)} is no URL") from None


def shown(url: str) -> str:
    """The address with no login and no query, either of which may be a token."""
    parts = split(url)
    return _origin(parts) + parts.path


def local_path(url: str) -> Path:
    """The file that a file:// address names."""
    return Path(url2pathname(split(url).path))


def _origin(parts: SplitResult) -> str:
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"


def _first_cause(error: BaseException) -> str:
    while deeper := error.__cause__ or error.__context__:
        error = deeper
    return redact(str(error))
