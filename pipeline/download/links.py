"""List the wheels of a requirement, in the places where pip would look."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from urllib.parse import parse_qsl, unquote

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import Version

from pipeline.download.client import Client, NotAvailable, blocks, local_path, shown, split
from pipeline.download.pip_settings import PipSettings
from pipeline.errors import PipelineError, UsageError
from pipeline.paths import expand_home
from pipeline.progress import Progress
from pipeline.wheel.filters import WheelFilter

_LARGEST_PAGE = 64 << 20
_ON_THE_WEB = ("http", "https")


@dataclass(frozen=True)
class Link:
    """The address of a wheel."""

    url: str = field(repr=False)
    file: str
    name: str
    version: Version
    digests: Mapping[str, str]
    """By algorithm, in hex."""
    yanked: bool = False
    requires_python: str | None = None

    @property
    def shown_url(self) -> str:
        return shown(self.url)


def link_to(url: str) -> Link | None:
    """Return None if the address does not end in a wheel's name."""
    parts = split(url)
    file = unquote(parts.path).replace("\\", "/").rpartition("/")[2]
    try:
        name, version, _, _ = parse_wheel_filename(file)
    except ValueError:
        return None
    if not file.isprintable():
        return None
    return Link(url, file, name, version, dict(parse_qsl(parts.fragment)))


def find_links(
    wanted: Requirement,
    wheel_filter: WheelFilter,
    settings: PipSettings,
    client: Client,
    progress: Progress,
) -> list[Link]:
    """List the wheels of the newest version that fits, with all of its variants, such as +cu130."""
    name = canonicalize_name(wanted.name)
    places = [_as_url(each) for each in settings.find_links]
    places += [f"{_as_url(index).rstrip('/')}/{name}/" for index in settings.indexes]
    links: list[Link] = []
    failures: list[PipelineError] = []
    for place in places:
        try:
            links += [link for link in _links_at(place, client) if link.name == name]
        except NotAvailable as error:
            # Some indexes answer 403 for a project that they lack.
            failures += [error] if error.needs_login else []
        except PipelineError as error:
            progress.warn(error.message)
            failures.append(error)
    fitting = [link for link in links if wheel_filter.admits(link.file, link.requires_python)]
    # If the filter leaves none, the caller shows what there is.
    if chosen := _newest(fitting, wanted) or _newest(links, wanted):
        return _each_once(chosen)
    if failures:
        raise PipelineError(f"found no wheel of {wanted}: {failures[0].message}", failures[0].fix)
    searched = ", ".join(map(shown, places)) or "no place, since pip's no-index is set"
    versions = sorted({link.version for link in links})
    fix = "check the name, and pip's index-url; a project with only an sdist has no wheel to check"
    if versions:
        fix = f"the newest versions with wheels are {', '.join(map(str, versions[-5:]))}"
    raise UsageError(f"found no wheel of {wanted}\nlooked in {searched}", fix)


def _as_url(place: str) -> str:
    return place if "://" in place else expand_home(place).resolve().as_uri()


def _links_at(url: str, client: Client) -> Iterator[Link]:
    """`url` is a wheel, a page of links, or a folder with either."""
    import pypi_simple

    if link := link_to(url):
        yield link
    elif split(url).scheme in _ON_THE_WEB:
        with client.get(url, pypi_simple.ACCEPT_JSON_PREFERRED) as response:
            page = b"".join(blocks(response, _LARGEST_PAGE))
        is_json = "json" in response.headers.get("Content-Type", "")
        for link in _links_on(page, response.url, is_json):
            if split(link.url).scheme in _ON_THE_WEB:  # it may not point at this machine's files
                yield link
    else:
        path = local_path(url)
        for file in sorted(path.iterdir()) if path.is_dir() else [path]:
            if link := link_to(file.as_uri()):
                yield link
            elif file.suffix in (".html", ".htm") and file.is_file():
                yield from _links_on(file.read_bytes(), file.as_uri(), is_json=False)


def _links_on(page: bytes, url: str, is_json: bool) -> list[Link]:
    from pypi_simple import ProjectPage, UnsupportedRepoVersionError

    try:
        if is_json:
            files = ProjectPage.from_json_data(json.loads(page), url).packages
        else:
            files = ProjectPage.from_html("", page, url).packages
    except (ValueError, UnsupportedRepoVersionError):
        raise PipelineError(f"{shown(url)} is no page of a package index") from None
    links = []
    for file in files:
        if link := link_to(file.url):
            link = replace(link, yanked=file.is_yanked, requires_python=file.requires_python)
            links.append(replace(link, digests=file.digests or link.digests))
    return links


def _newest(links: list[Link], wanted: Requirement) -> list[Link]:
    """As with pip, a yanked wheel counts only when its version is pinned and has no other."""
    exact = [each for each in wanted.specifier if each.operator in ("==", "===")]
    pinned = any("*" not in each.version for each in exact)
    offered = [link for link in links if not link.yanked]
    for candidates in (offered, links) if pinned else (offered,):
        fitting = set(wanted.specifier.filter(link.version for link in candidates))
        newest = {version for version in fitting if version.public == max(fitting).public}
        if newest:
            return [link for link in candidates if link.version in newest]
    return []


def _each_once(links: list[Link]) -> list[Link]:
    """Two places may have the same file. Another file under the same name is checked too."""
    kept: list[Link] = []
    for link in links:
        if not any(_is_same_file(link, other) for other in kept):
            kept.append(link)
    return sorted(kept, key=lambda link: link.file)


def _is_same_file(one: Link, other: Link) -> bool:
    shared = one.digests.keys() & other.digests.keys()
    return one.file == other.file and all(one.digests[key] == other.digests[key] for key in shared)
