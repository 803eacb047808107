"""Read the wheels that `--from` points to: in a folder, at a URL or in a GitHub repository."""

import json
import re
from collections.abc import Sequence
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
from pipeline.download.links import parse_wheel_url
from pipeline.download.pip_settings import read_pip_settings
from pipeline.errors import PipelineError, UsageError
from pipeline.install.candidate import Candidate, list_candidates, make_candidate
from pipeline.install.elsewhere.listing import LOGIN_NOTE, Listing, read_listing
from pipeline.install.github_source import open_github, parse_github_place
from pipeline.install.siblings import list_projects
from pipeline.install.wheel_source import WheelSource
from pipeline.paths import expand_home
from pipeline.progress import Progress
from pipeline.release.catalog import read_catalog
from pipeline.release.manifest import (
    CATALOG,
    MANIFEST,
    MAX_DOCUMENT_BYTES,
    Manifest,
    Release,
    Wheel,
    document_name,
    merge_manifests,
    read_document_if_exists,
)
from pipeline.release.variants import variants_index_path

_SOURCE_FIX = (
    "give a folder of wheels, the URL of an index or of a page of links, "
    "a GitHub release's URL, or github:OWNER/REPO"
)
# The deepest folder in a site is pre/<channel>/<name>/.
_MAX_DEPTH = 3
_MAX_ADDITIONS = 1000
_OUR_DOCUMENT = re.compile(rb'"recipe_sha256"|"schema": ?[0-9]+,\s*"releases"')


def open_wheel_source(
    location: str, progress: Progress, project: str = ""
) -> WheelSource | Listing:
    """Read the list of wheels at `location`, which is the value of `--from`.

    The result is a Listing if `pipeline` did not publish them. `project` is the wanted package.
    """
    github_place = parse_github_place(location)
    if github_place:
        return open_github(github_place, project, progress)
    if re.match(r"https?://", location, re.IGNORECASE):
        return _open_url(location, Client(read_pip_settings()), project, progress)

    if location.startswith("file://"):
        folder = file_url_to_path(location)
    elif "://" in location:
        raise UsageError(f"{redact(location)} is no folder and no http or https URL", _SOURCE_FIX)
    else:
        folder = expand_home(location)
    if not location or not folder.exists():
        raise UsageError(f"there is no folder {redact(location)!r}", _SOURCE_FIX)
    return _open_url(folder.resolve().as_uri(), Client(), project, progress)


def _open_url(url: str, client: Client, project: str, progress: Progress) -> WheelSource | Listing:
    site = _SiteReader(url, client)
    source = None if parse_wheel_url(url) else site.open()
    if source:
        return source

    try:
        listing = read_listing(url, project, client, progress)
    except NotAvailableError as error:
        if error.needs_login:
            raise
        problem = f"answers {error.status}"
    else:
        if listing.offers:
            return listing
        problem = f"no wheels of {project or 'any package'}"
    if site.login_status.startswith("401"):
        raise PipelineError(f"{site.name} answers {site.login_status}", LOGIN_FIX)
    raise UsageError(f"{site.name} has no {CATALOG} and {problem}", _SOURCE_FIX)


class _SiteReader:
    """Reads a static site, on disk or on the web. The URL may point anywhere inside the site."""

    def __init__(self, url: str, client: Client) -> None:
        try:
            parts = urlsplit(url)
        except ValueError as error:
            raise UsageError(f"{redact(url)} is not a valid URL", _SOURCE_FIX) from error
        self._client = client
        self._client.remember_login(url)
        self._has_login = bool(parts.username)
        self._is_local = parts.scheme == "file"

        host_without_login = parts.netloc.rpartition("@")[2]
        self._origin = f"{parts.scheme}://{host_without_login}"
        folder = re.sub(rf"/(index\.html|{CATALOG}|{MANIFEST})$", "", parts.path)
        self._url = f"{self._origin}{quote(folder, safe='/%+').rstrip('/')}/"
        self.name = str(file_url_to_path(self._url)) if self._is_local else self._url
        # The status of the first response that asked for a login.
        self.login_status = ""

    def open(self) -> WheelSource | None:
        """Return None if `pipeline` did not write this site."""
        return self._open_catalog() or self._open_single_release()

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
                return self._make_source(
                    candidates, releases, is_one_release_or_channel=not is_whole_site
                )
        return None

    def _open_single_release(self) -> WheelSource | None:
        """Read a release that was copied or downloaded out of its site."""
        manifests = []
        # A web server may list no files, so try each number. A release may start with addition 1.
        for number in range(_MAX_ADDITIONS):
            url = self._url + document_name(MANIFEST, number)
            data = self._read(url)
            if data is not None:
                manifests.append(Manifest.parse(data, url))
            elif manifests or number:
                break
        if not manifests:
            return None
        manifest = merge_manifests(manifests)
        urls = {wheel.file: self._url + quote(wheel.file) for wheel in manifest.wheels}
        releases = [Release(manifest=manifest, urls=urls)]
        return self._make_source(
            list_candidates(releases), releases, is_one_release_or_channel=True
        )

    def _make_source(
        self,
        candidates: list[Candidate],
        releases: Sequence[Release],
        is_one_release_or_channel: bool,
    ) -> WheelSource:
        login_note = LOGIN_NOTE if self._has_login else None
        return WheelSource(
            self.name,
            candidates,
            list_projects(releases),
            self._download,
            is_one_release_or_channel,
            login_note,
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
        """Return our document at `url`. Return None if it is missing or is someone else's."""
        data = self._read_file(url)
        return None if data is None or _is_someone_elses(data) else data

    def _read_file(self, url: str) -> bytes | None:
        if self._is_local:
            return read_document_if_exists(file_url_to_path(url))
        try:
            with self._client.get(url) as response:
                return b"".join(read_blocks(response, MAX_DOCUMENT_BYTES))
        except NotAvailableError as error:
            if error.needs_login and not self.login_status:
                self.login_status = error.status
            return None

    def _download(self, candidate: Candidate, path: Path) -> None:
        try:
            with self._client.get(candidate.url) as response, path.open("wb") as file:
                file.writelines(read_blocks(response, candidate.size))
        except NotAvailableError as error:
            fix = "if the repository is private, set GH_TOKEN and give --from github:OWNER/REPO"
            raise PipelineError(error.message, fix) from None


def _is_someone_elses(data: bytes) -> bool:
    """Recognise another tool's JSON file, and the page that some servers give for every URL."""
    if _OUR_DOCUMENT.search(data):
        return False
    try:
        json.loads(data)
    except (ValueError, RecursionError):
        # Anything else may be our own file, damaged. Ignoring that would ignore its yanks too.
        return b"<" in data[:100]
    return True


def _is_under(subfolder: str, manifest: Manifest, wheel: Wheel) -> bool:
    """Return whether this folder of the site holds the wheel's index or the wheel's release."""
    if f"releases/{manifest.tag}/".startswith(subfolder):
        return True
    index_paths = manifest.index_paths(wheel)
    if wheel.variants:
        index_paths.append(variants_index_path(manifest))
    for index_path in index_paths:
        if f"{index_path}/{wheel.distribution}/".startswith(subfolder):
            return True
        # The page of one part also leads to the others, which it may need.
        if wheel.part and subfolder.startswith(f"{index_path}/"):
            return True
    return False
