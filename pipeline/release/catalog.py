"""Write and read a site's list of releases.

The list is `releases.json`. If that file would be too large, older releases go into further files,
which are called parts.
"""

import hashlib
from collections.abc import Callable, Sequence
from typing import Annotated, Literal

from pydantic import Field

from pipeline.errors import UsageError
from pipeline.release.manifest import CATALOG, MAX_DOCUMENT_BYTES, Document, Release

PART_PATTERN = f"releases-{'[0-9a-f]' * 16}.json"
"""A glob pattern for the parts' file names."""
_PartName = Annotated[str, Field(pattern=r"^releases-[0-9a-f]{16}\.json$")]
_MAX_PARTS = 64


class Catalog(Document):
    schema_: Literal[1] = Field(default=1, alias="schema")
    releases: tuple[Release, ...]
    """The releases, newest first."""


class _CatalogWithParts(Catalog):
    older: tuple[_PartName, ...] = Field(default=(), max_length=_MAX_PARTS)
    """The names of the parts that hold the older releases, newest first."""


def catalog_files(releases: Sequence[Release]) -> dict[str, bytes]:
    """Return the catalog's files by name, with `releases.json` last.

    A part's name is a hash of its content, so a part never changes.
    """
    single_file = Catalog(releases=tuple(releases)).encode()
    if len(single_file) <= MAX_DOCUMENT_BYTES:
        return {CATALOG: single_file}

    newest_group, *older_groups = _split_by_size(releases)
    parts = {}
    for group in older_groups:
        data = Catalog(releases=group).encode()
        digest = hashlib.sha256(data).hexdigest()
        parts[f"releases-{digest[:16]}.json"] = data
    catalog = _CatalogWithParts(releases=newest_group, older=tuple(parts))
    return parts | {CATALOG: catalog.encode()}


def _split_by_size(releases: Sequence[Release]) -> list[tuple[Release, ...]]:
    """Split the releases into groups that each fit in a file. The order stays newest first."""
    groups: list[list[Release]] = [[]]
    group_size = 0
    # Start with the oldest release, so that adding a release does not change the older parts.
    for release in reversed(releases):
        release_size = len(Catalog(releases=(release,)).encode())
        if group_size > 0 and group_size + release_size > MAX_DOCUMENT_BYTES // 2:
            groups.append([])
            group_size = 0
        groups[-1].append(release)
        group_size += release_size
    return [tuple(reversed(group)) for group in reversed(groups)]


def read_catalog(root: str, read: Callable[[str], bytes | None]) -> list[Release] | None:
    """Return a site's releases, or None if the site has no catalog.

    `root` is the site's path or URL, and ends in `/`. `read` returns None for a missing file.
    """
    data = read(root + CATALOG)
    if data is None:
        return None
    catalog = _CatalogWithParts.parse(data, root + CATALOG)
    releases = list(catalog.releases)
    for name in catalog.older:
        data = read(root + name)
        if data is None:
            raise UsageError(
                f"{CATALOG} lists {root}{name}, but that file is not there",
                "try again; the site may have been updated just now",
            )
        releases += Catalog.parse(data, root + name).releases
    return releases
