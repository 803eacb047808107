"""Run `pipeline index --check`: wait until the live site serves a recipe's releases.

A deployment can report success and still not be served. And a CDN keeps old pages for a while.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from urllib.parse import quote, urlsplit

from pypi_simple import ProjectPage

from pipeline.download.client import (
    Client,
    NotAvailableError,
    read_blocks,
    split_url,
    url_for_display,
)
from pipeline.errors import PipelineError, ReleaseError, UsageError
from pipeline.progress import Progress
from pipeline.release.catalog import read_catalog
from pipeline.release.manifest import CATALOG, MAX_DOCUMENT_BYTES, Release
from pipeline.release.variants import render_site_lists, variants_index_path

_POLL_SECONDS = 15
# A private Pages site redirects to these paths of github.com.
_LOGIN_PATHS = ("/login", "/pages/auth")


class _NeedsLoginError(Exception):
    pass


def check_live_index(
    url: str,
    recipe: str,
    releases: Sequence[Release],
    wait_seconds: int,
    progress: Progress,
    sleep: Callable[[float], object] = time.sleep,
) -> bool:
    """Return True when the site is up to date, or False if it needs a login and cannot be checked.

    Raise ReleaseError if it is still out of date after `wait_seconds`. Only the releases of
    `recipe` count, because another recipe's workflow may be deploying its own.
    """
    if split_url(url).scheme not in ("http", "https"):
        raise UsageError("--check needs an http or https URL", "give the address of the site")
    root = url.rstrip("/") + "/"
    seconds_left = wait_seconds
    while True:
        try:
            problem = next(_find_problems(root, recipe, releases), None)
        except _NeedsLoginError:
            progress.warn(f"{url_for_display(root)} needs a login, so the index is unchecked")
            return False
        except PipelineError as error:
            # A new site can take a while to get its address and its certificate.
            problem = error.message
        if problem is None:
            return True
        if seconds_left <= 0:
            raise ReleaseError(
                f"the index at {url_for_display(root)} is out of date: {problem}",
                "GitHub Pages may ignore a second deployment of one commit; "
                "push any commit, then run pipeline dispatch with --index-only",
            )
        progress.step(f"{problem}; waiting up to {seconds_left} s more")
        sleep(min(_POLL_SECONDS, seconds_left))
        seconds_left -= _POLL_SECONDS


def _find_problems(root: str, recipe: str, releases: Sequence[Release]) -> Iterator[str]:
    """Compare the catalog, which `pipeline install` reads, and then the pages that pip reads."""
    live_releases = read_catalog(root, _read)
    if live_releases is None:
        yield f"there is no {CATALOG}"
        return
    expected, live = _by_tag(releases, recipe), _by_tag(live_releases, recipe)
    for tag, release in expected.items():
        if tag not in live:
            yield f"{CATALOG} does not list {tag}"
        elif live[tag].yanked != release.yanked:
            yield f"{CATALOG} has the old yanks of {tag}"
    for tag in live.keys() - expected.keys():
        yield f"{CATALOG} still lists {tag}"

    # A CDN keeps each file for its own time, so a new catalog does not prove that a page is new.
    files_by_page = defaultdict(set)
    for release in expected.values():
        manifest = release.manifest
        for wheel in manifest.wheels:
            for index_path in manifest.index_paths(wheel):
                files_by_page[f"{index_path}/{wheel.distribution}/"].add(wheel.file)
            for copy in wheel.variants:
                if copy.file in release.urls:
                    page = f"{variants_index_path(manifest)}/{wheel.distribution}/"
                    files_by_page[page].add(copy.file)
    for page, files in files_by_page.items():
        links = ProjectPage.from_html("", _read(root + page) or b"").packages
        for file in sorted(files - {link.filename for link in links}):
            yield f"{page} does not list {file}"

    # Two recipes can have variants in one list. The other recipe's are those that are live.
    others = [each for each in live_releases if each.manifest.recipe != recipe]
    lists = render_site_lists([*expected.values(), *others])
    for path in render_site_lists(expected.values()):
        if _read(root + quote(path)) != lists[path]:
            yield f"{path} does not have the variants of its release"


def _by_tag(releases: Sequence[Release], recipe: str) -> dict[str, Release]:
    return {each.manifest.tag: each for each in releases if each.manifest.recipe == recipe}


def _read(url: str) -> bytes | None:
    """Return the file at `url`, or None if it is missing."""
    try:
        with Client().get(url) as response:
            if response.history and urlsplit(response.url).path in _LOGIN_PATHS:
                raise _NeedsLoginError
            return b"".join(read_blocks(response, MAX_DOCUMENT_BYTES))
    except NotAvailableError as error:
        if error.needs_login:
            raise _NeedsLoginError from None
        return None
