"""Writing the static site into a folder, so that a reader never meets half a file."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

from pipeline.errors import UsageError
from pipeline.release.catalog import PART_PATTERN, read_catalog
from pipeline.release.manifest import Release, read_if_there
from pipeline.release.stores.folder_lock import WORK, lock_site, write_durably
from pipeline.site.index import index_files, site_files


@contextmanager
def switching_site(root: Path, releases: Sequence[Release], base_url: str) -> Iterator[None]:
    """Write the new site aside, run the block, then move the site into place. Hold the lock.

    So a full disk stops everything before the block, and only renames come after it.
    """
    files = site_files(releases, base_url)
    stale = sorted(_present_pages(root) - files.keys(), key=len, reverse=True)
    aside = root / WORK / "site"
    shutil.rmtree(aside, ignore_errors=True)
    moves: dict[Path, Path] = {}
    for name, data in files.items():
        target = root / name
        if not target.is_file() or target.read_bytes() != data:
            aside.mkdir(exist_ok=True)
            target.parent.mkdir(parents=True, exist_ok=True)
            moves[target] = aside / str(len(moves))
            write_durably(moves[target], data)
    yield
    for name in stale:
        (root / name).unlink(missing_ok=True)
        with suppress(OSError):
            os.removedirs((root / name).parent)
    for target, written in moves.items():
        written.replace(target)
    for part in root.glob(PART_PATTERN):
        if part.name not in files:
            part.unlink()


def _present_pages(root: Path) -> set[str]:
    try:
        return set(index_files(read_catalog(f"{root}/", read_if_there) or ()))
    except UsageError:
        # Writing the site again is how a damaged one is mended.
        return set()


def write_site(root: Path, releases: Sequence[Release], base_url: str) -> None:
    with lock_site(root), switching_site(root, releases, base_url):
        pass


def seen_from(root: Path, store: Path, release: Release) -> Release:
    """A folder's release, with links that work from a site in another folder."""
    way = quote(Path(os.path.relpath(store, root)).as_posix())
    urls = {name: f"{way}/{url}" for name, url in release.urls.items()}
    return release.model_copy(update={"urls": urls})
