"""Run `pipeline index`: write the site for all releases in a store."""

import os
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from pipeline.errors import UsageError
from pipeline.progress import Progress
from pipeline.recipe.load import load_recipe
from pipeline.release.manifest import Release
from pipeline.release.stores.destination import open_store, require_releases
from pipeline.release.stores.store import Store
from pipeline.site.index import list_index_paths
from pipeline.site.write import switching_site, write_site


@dataclass(frozen=True)
class IndexResult:
    folder: Path
    """The folder that holds the site."""
    store_name: str
    tags: tuple[str, ...]
    """The tags of the indexed releases, newest first."""
    indexes: tuple[str, ...]
    """The path of each index inside the site, such as `cu130` or `pre/cpu`."""


def index_releases(
    recipe_path: Path, store_name: str, out: Path | None, progress: Progress
) -> IndexResult:
    """Write the site to `out`. If `out` is None, write it to the store's own folder."""
    recipe_file = load_recipe(recipe_path)
    index_url = recipe_file.recipe.release.index_url
    store = open_store(store_name, switching_site, progress, recipe_file.root, index_url)
    require_releases(store)
    folder = _choose_site_folder(store, out)

    releases = store.releases()
    if not store.folder:
        write_site(folder, releases, store.site_url())
    elif folder == store.folder:
        store.refresh()
    else:
        relinked = [_link_to_store(release, store.folder, folder) for release in releases]
        write_site(folder, relinked, index_url or folder.as_uri())

    tags = tuple(release.manifest.tag for release in releases)
    return IndexResult(folder, store.name, tags, tuple(list_index_paths(releases)))


def _choose_site_folder(store: Store, out: Path | None) -> Path:
    folder = out.resolve() if out else store.folder
    if not folder:
        raise UsageError(
            f"{store.name} is not a folder, so the site cannot be written there", "give --out DIR"
        )
    if folder != store.folder and (folder / "releases").is_dir():
        raise UsageError(
            f"{out} holds other releases, whose index would be lost", "give --out another folder"
        )
    return folder


def _link_to_store(release: Release, store_folder: Path, site_folder: Path) -> Release:
    """Return the release with URLs that lead from the site's folder to the store's folder."""
    prefix = quote(Path(os.path.relpath(store_folder, site_folder)).as_posix())
    urls = {name: f"{prefix}/{url}" for name, url in release.urls.items()}
    return release.model_copy(update={"urls": urls})
