"""A site's list of its releases: `releases.json`, and further parts if that would be too large."""

import hashlib
from collections.abc import Callable, Sequence
from typing import Annotated, Literal

from pydantic import Field

from pipeline.errors import UsageError
from pipeline.release.manifest import CATALOG, MAX_DOCUMENT, Document, Release

PART_PATTERN = f"releases-{'[0-9a-f]' * 16}.json"
_MOST_PARTS = 64


class Catalog(Document):
    schema_: Literal[1] = Field(default=1, alias="schema")
    releases: tuple[Release, ...]
    """Newest first."""


class _FirstPart(Catalog):
    older: tuple[Annotated[str, Field(pattern=r"^releases-[0-9a-f]{16}\.json$")], ...] = Field(
        default=(), max_length=_MOST_PARTS
    )
    """The files beside this one that hold the earlier releases, newest first."""


def catalog_files(releases: Sequence[Release]) -> dict[str, bytes]:
    """By name, with `releases.json` last. A part is named by its content, so it never changes."""
    whole = Catalog(releases=tuple(releases)).encode()
    if len(whole) <= MAX_DOCUMENT:
        return {CATALOG: whole}
    newest, *groups = _groups(releases)
    files = {}
    for group in groups:
        data = Catalog(releases=group).encode()
        files[f"releases-{hashlib.sha256(data).hexdigest()[:16]}.json"] = data
    return files | {CATALOG: _FirstPart(releases=newest, older=tuple(files)).encode()}


def _groups(releases: Sequence[Release]) -> list[tuple[Release, ...]]:
    """Filled from the oldest on, so that a new release leaves the earlier parts as they are."""
    groups: list[list[Release]] = [[]]
    size = 0
    for release in reversed(releases):
        own_size = len(Catalog(releases=(release,)).encode())
        if size + own_size > MAX_DOCUMENT // 2 and size:
            groups.append([])
            size = 0
        groups[-1].append(release)
        size += own_size
    return [tuple(reversed(group)) for group in reversed(groups)]


def read_catalog(root: str, read: Callable[[str], bytes | None]) -> list[Release] | None:
    """`root` ends in `/`, and `read` gives None for a file that is not there. So does this."""
    data = read(root + CATALOG)
    if data is None:
        return None
    first = _FirstPart.parse(data, root + CATALOG)
    releases = list(first.releases)
    for name in first.older:
        data = read(root + name)
        if data is None:
            message = f"{root}{name} is not there, and {CATALOG} names it"
            raise UsageError(message, "try again, since the site may just have changed")
        releases += Catalog.parse(data, root + name).releases
    return releases
