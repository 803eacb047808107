"""Find the wheels for a requirement, in the indexes and folders that pip would search."""

import json
from codecs import BOM_UTF8
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING
from urllib.parse import parse_qsl, unquote

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import Version

from pipeline.download.client import (
    Client,
    NotAvailableError,
    file_url_to_path,
    read_blocks,
    split_url,
    url_for_display,
)
from pipeline.download.pip_settings import PipSettings
from pipeline.errors import PipelineError, UsageError
from pipeline.paths import expand_home
from pipeline.progress import Progress
from pipeline.wheel.filters import WheelFilter

if TYPE_CHECKING:
    from pypi_simple import DistributionPackage

_MAX_PAGE_BYTES = 64 << 20


class NotAnIndexError(PipelineError):
    """A page lists no files in a form that pip could read."""


@dataclass(frozen=True)
class Link:
    """The URL of a wheel, and what is known about the wheel before it is downloaded."""

    url: str = field(repr=False)
    """The full URL. It may contain a login, so use `shown_url` in messages."""
    file: str
    """The wheel's file name."""
    name: str
    """The normalized name of the project."""
    version: Version
    digests: Mapping[str, str]
    """The expected hex digests of the file, by hash algorithm."""
    yanked: bool = False
    yanked_reason: str = ""
    requires_python: str | None = None
    has_metadata_file: bool = False
    """Whether the index serves the wheel's METADATA at the wheel's URL plus `.metadata`."""

    @property
    def display_url(self) -> str:
        return url_for_display(self.url)


def parse_wheel_url(url: str) -> Link | None:
    """Return the link for `url`, or None if the URL does not end in a wheel's file name."""
    parts = split_url(url)
    path = unquote(parts.path).replace("\\", "/")
    file_name = path.rpartition("/")[2]
    try:
        name, version, _, _ = parse_wheel_filename(file_name)
    except ValueError:
        return None
    if not file_name.isprintable():
        return None
    return Link(url, file_name, name, version, digests=dict(parse_qsl(parts.fragment)))


def find_links(
    requirement: Requirement,
    wheel_filter: WheelFilter,
    settings: PipSettings,
    client: Client,
    progress: Progress,
) -> list[Link]:
    """List the wheels of the newest matching version, including local versions such as +cu130."""
    name = canonicalize_name(requirement.name)
    locations = _list_locations(name, settings)
    links: list[Link] = []
    failures: list[PipelineError] = []
    for location in locations:
        try:
            links += [link for link in read_location(location, client) if link.name == name]
        except NotAvailableError as error:
            # Do not warn: some indexes answer 403 for a project that they do not have.
            if error.needs_login:
                failures.append(error)
        except PipelineError as error:
            progress.warn(error.message)
            failures.append(error)

    filtered = [link for link in links if wheel_filter.accepts(link.file, link.requires_python)]
    newest = _select_newest(filtered, requirement)
    if not newest:
        # Ignore the filter, so that the caller can tell the user which wheels do exist.
        newest = _select_newest(links, requirement)
    if newest:
        return sorted(_remove_duplicates(newest), key=lambda link: link.file)

    if failures:
        first = failures[0]
        raise PipelineError(f"found no wheel of {requirement}: {first.message}", first.fix)
    raise _not_found_error(requirement, locations, links)


def _list_locations(name: str, settings: PipSettings) -> list[str]:
    """List the URLs to search: pip's find-links, then the project's page in each index."""
    locations = [to_url(location) for location in settings.find_links]
    for index in settings.indexes:
        index_url = to_url(index).rstrip("/")
        locations.append(f"{index_url}/{name}/")
    return locations


def to_url(path_or_url: str) -> str:
    if "://" in path_or_url:
        return path_or_url
    return expand_home(path_or_url).resolve().as_uri()


def _is_http(url: str) -> bool:
    return split_url(url).scheme in ("http", "https")


def read_location(url: str, client: Client) -> Iterator[Link]:
    """Yield the links at `url`, which is a wheel, a page of links, or a folder of those."""
    wheel_link = parse_wheel_url(url)
    if wheel_link:
        yield wheel_link
    elif _is_http(url):
        yield from _read_web_page(url, client)
    else:
        yield from _read_local_files(url)


def read_project_page(url: str, client: Client) -> list["DistributionPackage"]:
    """List every file on a web page of a package index, not only the wheels."""
    import pypi_simple

    with client.get(url, pypi_simple.ACCEPT_JSON_PREFERRED) as response:
        page = b"".join(read_blocks(response, _MAX_PAGE_BYTES))
    return _parse_page(page, response.url)


def _read_web_page(url: str, client: Client) -> list[Link]:
    links = _list_wheels(read_project_page(url, client))
    # A page on the web must not make us read files on this machine.
    return [link for link in links if _is_http(link.url)]


def _read_local_files(url: str) -> Iterator[Link]:
    path = file_url_to_path(url)
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    for file in files:
        wheel_link = parse_wheel_url(file.as_uri())
        if wheel_link:
            yield wheel_link
        elif file.suffix in (".html", ".htm") and file.is_file():
            yield from _list_wheels(_parse_page(file.read_bytes(), file.as_uri()))


def _parse_page(page: bytes, url: str) -> list["DistributionPackage"]:
    from pypi_simple import ProjectPage, UnsupportedRepoVersionError

    try:
        # A static server gives a JSON page no matching Content-Type, so look at the page itself.
        if page.removeprefix(BOM_UTF8).lstrip().startswith(b"{"):
            return ProjectPage.from_json_data(json.loads(page), url).packages
        return ProjectPage.from_html("", page, url).packages
    except (ValueError, UnsupportedRepoVersionError):
        raise NotAnIndexError(f"{url_for_display(url)} is not a package index page") from None


def _list_wheels(files: list["DistributionPackage"]) -> list[Link]:
    links = []
    for file in files:
        link = parse_wheel_url(file.url)
        if link is None:
            continue
        link = replace(
            link,
            digests=file.digests or link.digests,
            yanked=file.is_yanked,
            yanked_reason="".join(filter(str.isprintable, file.yanked_reason or "")),
            requires_python=file.requires_python,
            has_metadata_file=bool(file.has_metadata),
        )
        links.append(link)
    return links


def _select_newest(links: list[Link], requirement: Requirement) -> list[Link]:
    """Select the wheels of the newest matching version.

    Like pip, use yanked wheels only if the version is pinned and no other wheel matches.
    """
    not_yanked = [link for link in links if not link.yanked]
    newest = _keep_newest_version(not_yanked, requirement)
    if not newest and _is_pinned(requirement):
        return _keep_newest_version(links, requirement)
    return newest


def _keep_newest_version(links: list[Link], requirement: Requirement) -> list[Link]:
    matching_versions = set(requirement.specifier.filter(link.version for link in links))
    if not matching_versions:
        return []
    # Compare public versions, so that 1.0+cu128 and 1.0+cu130 are both kept.
    newest_public = max(matching_versions).public
    newest_versions = {version for version in matching_versions if version.public == newest_public}
    return [link for link in links if link.version in newest_versions]


def _is_pinned(requirement: Requirement) -> bool:
    return any(
        specifier.operator in ("==", "===") and "*" not in specifier.version
        for specifier in requirement.specifier
    )


def _remove_duplicates(links: list[Link]) -> list[Link]:
    """Keep one link to each file. Two files with one name but different digests are both kept."""
    unique: list[Link] = []
    for link in links:
        if not any(_is_same_file(link, earlier) for earlier in unique):
            unique.append(link)
    return unique


def _is_same_file(first: Link, second: Link) -> bool:
    if first.file != second.file:
        return False
    shared_algorithms = first.digests.keys() & second.digests.keys()
    return all(first.digests[name] == second.digests[name] for name in shared_algorithms)


def _not_found_error(
    requirement: Requirement, locations: list[str], links: list[Link]
) -> UsageError:
    if locations:
        searched = "looked in " + ", ".join(url_for_display(url) for url in locations)
    else:
        searched = "there is nowhere to look, because pip's no-index is set"

    versions = sorted({link.version for link in links})
    if versions:
        newest_versions = ", ".join(str(version) for version in versions[-5:])
        fix = f"the newest versions with wheels are {newest_versions}"
    else:
        fix = "check the name and pip's index-url; a project with only an sdist cannot be checked"
    return UsageError(f"found no wheel of {requirement}\n{searched}", fix)
