"""Read the wheels in a GitHub repository's releases, whoever published them."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from pipeline.download.client import split_url
from pipeline.download.links import parse_wheel_url
from pipeline.errors import UsageError, suggest
from pipeline.install.candidate import Candidate, list_candidates
from pipeline.install.elsewhere.listing import Listing, Offer, read_label
from pipeline.install.siblings import find_distributions, list_projects
from pipeline.install.wheel_source import WheelSource
from pipeline.progress import Progress
from pipeline.release.stores.destination import is_github
from pipeline.release.stores.github.address import PUBLIC_API, Address, find_address, find_api_url

_LOGIN_NOTE = (
    "if the repository is private, pip cannot download this URL: "
    "get the file with `gh release download`, or run this command without --dry-run"
)
_URL = re.compile(
    r"(?:(?:https?|ssh)://)?(?:[^/]*@)?(?:www\.)?(?P<host>[\w.-]+(?::[0-9]+(?=/))?)[/:]"
    r"(?P<slug>[\w.-]+/[\w.-]+)(?P<page>/[^?#]*)?(?:[?#].*)?",
    re.IGNORECASE,
)
_RELEASE_PAGE = re.compile(
    r"/releases/(?:tag/|expanded_assets/|download/)?(?P<tag>.+?)"
    r"(?:/download)?(?:/(?P<file>[^/]+\.whl))?"
)
_GITHUB_OR_ITS_PROXY = ("github.com", "127.0.0.1", "localhost")
_LATEST = "latest"
_MAX_LISTED_TAGS = 25


@dataclass(frozen=True)
class GitHubPlace:
    """A repository, one of its releases, or one file of a release."""

    address: Address
    tag: str | None = None
    file: str | None = None


def parse_github_place(location: str) -> GitHubPlace | None:
    """Parse `github:OWNER/REPO[@TAG]`, or a URL on GitHub. Return None for any other location."""
    if is_github(location):
        tagged = re.fullmatch(r"(\w+:[\w.-]+/[\w.-]+)@(.+)", location)
        repository, tag = tagged.groups() if tagged else (location, None)
        return GitHubPlace(find_address(repository, Path()), tag)

    url = _URL.fullmatch(location)
    if not url:
        return None
    host = url["host"].lower()
    page = unquote(url["page"] or "").rstrip("/")
    if page.startswith("/raw/") or not _is_github_host(host, page):
        return None
    address = find_address(f"github:{url['slug']}", Path())
    if host == "github.com" and address.host not in _GITHUB_OR_ITS_PROXY:
        # The environment is set up for another server, so its token is not meant for github.com.
        address = replace(address, api=PUBLIC_API, token=None)

    release = _RELEASE_PAGE.fullmatch(page)
    if not release:
        return GitHubPlace(address)
    return GitHubPlace(address, release["tag"], release["file"])


def _is_github_host(host: str, page: str) -> bool:
    if host == "github.com":
        return True
    # An Enterprise server also serves Pages, which are ordinary sites.
    server = split_url(find_api_url()).netloc.lower().removeprefix("api.")
    return host == server and (not page or page.startswith("/releases"))


def open_github(place: GitHubPlace, project: str, progress: Progress) -> WheelSource | Listing:
    """Use the releases that `pipeline` published if they have the project, or else the others."""
    # Imported here, so that other sources start quickly.
    from pipeline.release.stores.github.client import Client
    from pipeline.release.stores.github.store import GitHubStore

    client = Client(place.address, progress)
    store = GitHubStore(client, progress)
    releases = store.releases()
    candidates = list_candidates(releases)
    projects = list_projects(releases)
    entries = store.entries_made_by_others()

    name = store.name
    tag = place.tag
    tags = [*(wheel.release for wheel in candidates), *(entry["tag_name"] for entry in entries)]
    if tag == _LATEST and tag not in tags:
        tag = client.call("repos.get_latest_release")["tag_name"]
    if tag:
        if tag not in tags:
            newest_tags = list(dict.fromkeys(tags))[:_MAX_LISTED_TAGS]
            raise UsageError(
                f"{name} has no release {tag}", suggest(tag, newest_tags) if tags else None
            )
        name += f"@{tag}"
        candidates = [wheel for wheel in candidates if wheel.release == tag]
        entries = [entry for entry in entries if entry["tag_name"] == tag]

    offers = []
    for entry in entries:
        offers += _list_offers(entry)
    if place.file:
        candidates = _with_other_parts(place.file, candidates)
        offers = [offer for offer in offers if offer.link.file == place.file]

    def download_candidate(candidate: Candidate, path: Path) -> None:
        store.download(candidate.release, candidate.file, path)

    def download_offer(offer: Offer, path: Path) -> None:
        store.download(offer.release, offer.link.file, path)

    wanted = find_distributions(project, projects)
    if not offers or any(wheel.name in wanted or not project for wheel in candidates):
        return WheelSource(name, candidates, projects, download_candidate, bool(tag), _LOGIN_NOTE)
    return Listing(
        name, offers, download_offer, is_one_release_or_channel=bool(tag), login_note=_LOGIN_NOTE
    )


def _with_other_parts(file: str, candidates: list[Candidate]) -> list[Candidate]:
    """Keep the wheel with this name. If it is a part, keep the other parts, which it may need."""
    named = [wheel for wheel in candidates if wheel.file == file]
    if not named or not named[0].part:
        return named
    return named + [wheel for wheel in candidates if wheel.part not in (None, named[0].part)]


def _list_offers(entry: Any) -> list[Offer]:
    tag = entry["tag_name"]
    offers = []
    for asset in entry["assets"]:
        link = parse_wheel_url(quote(asset["browser_download_url"], safe=":/%"))
        if not link:
            continue
        algorithm, _, digest = (asset.get("digest") or "").partition(":")
        link = replace(link, digests={algorithm: digest} if digest else {})
        offers.append(Offer(link, read_label(link, tag), tag, entry["prerelease"]))
    return offers
