"""Where `install` reads releases from: a folder, an index's URL or a GitHub repository."""

import re
from collections.abc import Callable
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
from pipeline.install.candidate import Candidate, candidate_of, candidates_of
from pipeline.paths import expand_home
from pipeline.progress import Progress
from pipeline.record import file_sha256
from pipeline.release.catalog import read_catalog
from pipeline.release.manifest import (
    CATALOG,
    MANIFEST,
    MAX_DOCUMENT,
    Manifest,
    Release,
    Wheel,
    read_if_there,
)
from pipeline.release.stores.destination import names_github, open_github_store

_SOURCES = "give the folder or URL of an index that `pipeline release` wrote, or github:OWNER/REPO"
# The deepest address in a site is pre/<channel>/<name>/.
_DEPTH = 3


@dataclass(frozen=True)
class Source:
    name: str
    """Never with credentials, like every address here."""
    candidates: list[Candidate]
    """Each with its whole address."""
    download: Callable[[Candidate, Path], None]
    narrowed: bool = False
    """Whether it names one release or channel, so that a prerelease in it was asked for."""
    login: str | None = None
    """What someone who gives one of its addresses to pip has to know."""

    def fetch(self, candidate: Candidate, folder: Path, progress: Progress) -> Path:
        """The wheel on this machine, with its digest checked. A download goes into `folder`."""
        if candidate.url.startswith("file:"):
            path = file_url_to_path(candidate.url)
        else:
            progress.step(f"downloading {candidate.file}")
            self.download(candidate, path := folder / candidate.file)
        if (found := file_sha256(path)) != candidate.sha256:
            raise PipelineError(
                f"{candidate.file} is not the file that was released, so it was not installed:\n"
                f"its SHA-256 is {found}, and its manifest says {candidate.sha256}",
                "try again; if the same happens, tell its maintainers",
            )
        return path


def open_source(text: str, progress: Progress) -> Source:
    if names_github(text):
        store = open_github_store(text, progress)
        return Source(
            store.name,
            candidates_of(store.releases()),
            lambda candidate, path: store.download(candidate.release, candidate.file, path),
            login="a private repository's address does not work in pip: "
            "get the file with `gh release download`, or leave out --dry-run",
        )
    if match := re.match(r"(?:https?://|git@)?(?:[^/]*@)?github\.com[/:]([\w.-]+/[\w.-]+)", text):
        repository = match[1].removesuffix(".git")
        raise UsageError("that is a repository's address", f"give --from github:{repository}")
    if re.match(r"https?://", text, re.IGNORECASE):
        return _Site(text).open()
    if "://" in text and not text.startswith("file://"):
        raise UsageError(f"{redact(text)} is no folder and no http or https URL", _SOURCES)
    folder = file_url_to_path(text) if text.startswith("file://") else expand_home(text)
    if not text or not folder.exists():
        raise UsageError(f"there is no folder {redact(text)!r}", _SOURCES)
    return _Site(folder.resolve().as_uri()).open()


class _Site:
    """A static site, on disk or on the web, from any address inside it."""

    def __init__(self, url: str) -> None:
        try:
            parts = urlsplit(url)
        except ValueError as error:
            raise UsageError(f"{redact(url)} is no URL", _SOURCES) from error
        self._client = Client()
        self._client.remember_login(url)
        self._has_login = bool(parts.username)
        self._origin = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
        self._local = parts.scheme == "file"
        path = re.sub(rf"/(index\.html|{CATALOG}|{MANIFEST})$", "", parts.path)
        self._url = f"{self._origin}{quote(path, safe='/%+').rstrip('/')}/"
        self._name = str(file_url_to_path(self._url)) if self._local else self._url
        self._refusal = ""

    def open(self) -> Source:
        for root in dict.fromkeys(urljoin(self._url, "../" * up) for up in range(_DEPTH + 1)):
            if (releases := read_catalog(root, self._read)) is not None:
                inside = unquote(self._url.removeprefix(root))
                candidates = [
                    candidate_of(release, wheel)
                    for release in (self._anchored(each, root) for each in releases)
                    for wheel in release.manifest.wheels
                    if any(place.startswith(inside) for place in _places(release, wheel))
                ]
                if candidates or not inside:
                    return self._source(candidates, narrowed=inside not in ("", "releases/"))
        # A release that was copied or downloaded out of its site.
        if (data := self._read(self._url + MANIFEST)) is not None:
            manifest = Manifest.parse(data, self._url + MANIFEST)
            urls = {wheel.file: self._url + quote(wheel.file) for wheel in manifest.wheels}
            candidates = candidates_of([Release(manifest=manifest, urls=urls)])
            return self._source(candidates, narrowed=True)
        if self._refusal:
            raise PipelineError(f"{self._name} answers {self._refusal}", LOGIN_FIX)
        raise UsageError(f"{self._name} has no {CATALOG} and no {MANIFEST}", _SOURCES)

    def _source(self, candidates: list[Candidate], narrowed: bool) -> Source:
        login = "the login is left out of this address: pip reads it from ~/.netrc"
        return Source(
            self._name, candidates, self._download, narrowed, login if self._has_login else None
        )

    def _anchored(self, release: Release, root: str) -> Release:
        urls = {}
        for name in {wheel.file for wheel in release.manifest.wheels} & release.urls.keys():
            urls[name] = urljoin(root, quote(release.urls[name], safe=":/%+?=&"))
            # A site on the web may not point at this machine's files.
            if not urls[name].startswith(("https://", "http://", f"{self._origin}/")):
                raise UsageError(f"{root}{CATALOG} gives {name} an address that is not on the web")
        return release.model_copy(update={"urls": urls})

    def _read(self, url: str) -> bytes | None:
        if self._local:
            return read_if_there(file_url_to_path(url))
        try:
            with self._client.get(url) as response:
                return b"".join(read_blocks(response, MAX_DOCUMENT))
        except NotAvailableError as error:
            if error.needs_login:
                self._refusal = self._refusal or error.status
            return None

    def _download(self, candidate: Candidate, path: Path) -> None:
        try:
            with self._client.get(candidate.url) as response, path.open("wb") as file:
                file.writelines(read_blocks(response, candidate.size))
        except NotAvailableError as error:
            fix = "if its repository is private, set GH_TOKEN and give --from github:OWNER/REPO"
            raise PipelineError(error.message, fix) from None


def _places(release: Release, wheel: Wheel) -> tuple[str, str]:
    """The folders of a site that lead to this wheel."""
    manifest = release.manifest
    return f"{manifest.index_path(wheel)}/{wheel.distribution}/", f"releases/{manifest.tag}/"
