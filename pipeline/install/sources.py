"""Read the wheels that `--from` points to: in a folder, at a URL or in a GitHub repository."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, unquote, urljoin, urlsplit

from pipeline.doctor.redact import redact
from pipeline.download.client import (
    LOGIN_FIX,
    Client,
    NotAvailableError,
    file_url_to_path,
    read_blocks,
)
from pipeline.errors import PipelineError, UsageError
from pipeline.install.candidate import Candidate, list_candidates, make_candidate
from pipeline.paths import expand_home
from pipeline.progress import Progress
from pipeline.record import file_sha256
from pipeline.release.catalog import read_catalog
from pipeline.release.manifest import (
    CATALOG,
    MANIFEST,
    MAX_DOCUMENT_BYTES,
    Manifest,
    Release,
    Wheel,
    read_document_if_exists,
)
from pipeline.release.stores.destination import is_github, open_github_store

_SOURCE_FIX = (
    "give the folder or URL of an index that `pipeline release` wrote, or github:OWNER/REPO"
)
_GITHUB_URL = r"(?:https?://|git@)?(?:[^/]*@)?github\.com[/:]([\w.-]+/[\w.-]+)"
# The deepest folder in a site is pre/<channel>/<name>/.
_MAX_DEPTH = 3


@dataclass(frozen=True)
class WheelSource:
    """A place that has published wheels. Its name and URLs never contain credentials."""

    name: str
    candidates: list[Candidate]
    """The wheels, each with an absolute URL."""
    download: Callable[[Candidate, Path], None]
    is_one_release_or_channel: bool = False
    """True if `--from` names one release or channel. Prereleases in it then need no `--pre`."""
    login_note: str | None = None
    """What the user must know about logging in, before giving a wheel's URL to pip."""

    def fetch(self, candidate: Candidate, folder: Path, progress: Progress) -> Path:
        """Download the wheel to `folder` unless it is local. Check its digest; return its path."""
        if candidate.url.startswith("file:"):
            path = file_url_to_path(candidate.url)
        else:
            progress.step(f"downloading {candidate.file}")
            path = folder / candidate.file
            self.download(candidate, path)
        digest = file_sha256(path)
        if digest != candidate.sha256:
            raise PipelineError(
                f"{candidate.file} is not the file that was released, so it was not installed:\n"
                f"its SHA-256 is {digest}, but its manifest says {candidate.sha256}",
                "try again; if it fails again, tell the package's maintainers",
            )
        return path


def open_wheel_source(location: str, progress: Progress) -> WheelSource:
    """Read the list of wheels at `location`, which is the value of `--from`."""
    if is_github(location):
        return _open_github(location, progress)
    github_url = re.match(_GITHUB_URL, location)
    if github_url:
        repository = github_url[1].removesuffix(".git")
        raise UsageError(
            "--from does not take the URL of a GitHub repository",
            f"give --from github:{repository}",
        )
    if re.match(r"https?://", location, re.IGNORECASE):
        return _SiteReader(location).open()

    if location.startswith("file://"):
        folder = file_url_to_path(location)
    elif "://" in location:
        raise UsageError(f"{redact(location)} is no folder and no http or https URL", _SOURCE_FIX)
    else:
        folder = expand_home(location)
    if not location or not folder.exists():
        raise UsageError(f"there is no folder {redact(location)!r}", _SOURCE_FIX)
    return _SiteReader(folder.resolve().as_uri()).open()


def _open_github(location: str, progress: Progress) -> WheelSource:
    store = open_github_store(location, progress)

    def download(candidate: Candidate, path: Path) -> None:
        store.download(candidate.release, candidate.file, path)

    return WheelSource(
        store.name,
        list_candidates(store.releases()),
        download,
        login_note="if the repository is private, pip cannot download this URL: "
        "get the file with `gh release download`, or run this command without --dry-run",
    )


class _SiteReader:
    """Reads a static site, on disk or on the web. The URL may point anywhere inside the site."""

    def __init__(self, url: str) -> None:
        try:
            parts = urlsplit(url)
        except ValueError as error:
            raise UsageError(f"{redact(url)} is not a valid URL", _SOURCE_FIX) from error
        self._client = Client()
        self._client.remember_login(url)
        self._has_login = bool(parts.username)
        self._is_local = parts.scheme == "file"

        host_without_login = parts.netloc.rpartition("@")[2]
        self._origin = f"{parts.scheme}://{host_without_login}"
        folder = re.sub(rf"/(index\.html|{CATALOG}|{MANIFEST})$", "", parts.path)
        self._url = f"{self._origin}{quote(folder, safe='/%+').rstrip('/')}/"
        self._name = str(file_url_to_path(self._url)) if self._is_local else self._url
        # The status of the first response that asked for a login.
        self._login_status = ""

    def open(self) -> WheelSource:
        source = self._open_catalog() or self._open_single_release()
        if source:
            return source
        if self._login_status:
            raise PipelineError(f"{self._name} answers {self._login_status}", LOGIN_FIX)
        raise UsageError(f"{self._name} has no {CATALOG} and no {MANIFEST}", _SOURCE_FIX)

    def _open_catalog(self) -> WheelSource | None:
        """Look for the site's catalog in the URL's folder, and then in the folders above it."""
        roots = [urljoin(self._url, "../" * depth) for depth in range(_MAX_DEPTH + 1)]
        for root in dict.fromkeys(roots):
            releases = read_catalog(root, self._read)
            if releases is None:
                continue
            subfolder = unquote(self._url.removeprefix(root))
            candidates = self._candidates_under(subfolder, releases, root)
            if candidates or not subfolder:
                is_whole_site = subfolder in ("", "releases/")
                return self._make_source(candidates, is_one_release_or_channel=not is_whole_site)
        return None

    def _open_single_release(self) -> WheelSource | None:
        """Read a release that was copied or downloaded out of its site."""
        data = self._read(self._url + MANIFEST)
        if data is None:
            return None
        manifest = Manifest.parse(data, self._url + MANIFEST)
        urls = {wheel.file: self._url + quote(wheel.file) for wheel in manifest.wheels}
        candidates = list_candidates([Release(manifest=manifest, urls=urls)])
        return self._make_source(candidates, is_one_release_or_channel=True)

    def _make_source(
        self, candidates: list[Candidate], is_one_release_or_channel: bool
    ) -> WheelSource:
        login_note = None
        if self._has_login:
            login_note = "your login is left out of this URL: put it in ~/.netrc, which pip reads"
        return WheelSource(
            self._name, candidates, self._download, is_one_release_or_channel, login_note
        )

    def _candidates_under(
        self, subfolder: str, releases: Sequence[Release], root: str
    ) -> list[Candidate]:
        candidates = []
        for listed in releases:
            release = self._with_absolute_urls(listed, root)
            for wheel in release.manifest.wheels:
                if _is_under(subfolder, release.manifest, wheel):
                    candidates.append(make_candidate(release, wheel))
        return candidates

    def _with_absolute_urls(self, release: Release, root: str) -> Release:
        urls = {}
        for wheel in release.manifest.wheels:
            url = urljoin(root, quote(release.urls[wheel.file], safe=":/%+?=&"))
            # A site on the web must not point at this machine's files.
            if not url.startswith(("https://", "http://", f"{self._origin}/")):
                raise UsageError(f"{root}{CATALOG} gives {wheel.file} a URL that is not on the web")
            urls[wheel.file] = url
        return release.model_copy(update={"urls": urls})

    def _read(self, url: str) -> bytes | None:
        """Return the document at `url`, or None if it is missing or needs a login."""
        if self._is_local:
            return read_document_if_exists(file_url_to_path(url))
        try:
            with self._client.get(url) as response:
                return b"".join(read_blocks(response, MAX_DOCUMENT_BYTES))
        except NotAvailableError as error:
            if error.needs_login and not self._login_status:
                self._login_status = error.status
            return None

    def _download(self, candidate: Candidate, path: Path) -> None:
        try:
            with self._client.get(candidate.url) as response, path.open("wb") as file:
                file.writelines(read_blocks(response, candidate.size))
        except NotAvailableError as error:
            fix = "if the repository is private, set GH_TOKEN and give --from github:OWNER/REPO"
            raise PipelineError(error.message, fix) from None


def _is_under(subfolder: str, manifest: Manifest, wheel: Wheel) -> bool:
    """Return whether this folder of the site holds the wheel's index or the wheel's release."""
    index_folder = f"{manifest.index_path(wheel)}/{wheel.distribution}/"
    release_folder = f"releases/{manifest.tag}/"
    return index_folder.startswith(subfolder) or release_folder.startswith(subfolder)
