"""Open the store of releases that a command's `--to` or `--from` flag names."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from pipeline.cli.options import add_recipe, recipe_path
from pipeline.cli.output import Stderr
from pipeline.errors import UsageError

if TYPE_CHECKING:
    from pipeline.recipe.model import Recipe
    from pipeline.release.stores.github.client import Client
    from pipeline.release.stores.store import Store


def add_store(parser: argparse.ArgumentParser) -> None:
    add_recipe(parser)
    parser.add_argument(
        "--from",
        dest="store",
        metavar="DEST",
        required=True,
        help="where the releases are: a folder, github or github:OWNER/REPO",
    )


def add_tag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--tag", metavar="TAG", help="the release (default: the newest)")


def open_recipe_and_store(args: argparse.Namespace) -> tuple[Recipe, Store]:
    """Load the recipe and open the store, for a command that called `add_store`."""
    from pipeline.recipe.load import load_recipe

    file = load_recipe(recipe_path(args))
    return file.recipe, open_existing(args.store, file.root, file.recipe.release.index_url)


def open_store(name: str, root: Path = Path(), index_url: str | None = None) -> Store:
    """Open the store that `--to` names. A folder store also keeps its site up to date."""
    from pipeline.release.stores import destination
    from pipeline.site.write import switching_site

    return destination.open_store(name, switching_site, Stderr(), root, index_url)


def open_existing(name: str, root: Path = Path(), index_url: str | None = None) -> Store:
    """Open the store that `--from` names. A folder must already hold releases."""
    from pipeline.release.stores.destination import require_releases

    store = open_store(name, root, index_url)
    require_releases(store)
    return store


def connect_to_github(name: str, root: Path) -> Client:
    """Connect to the repository that `--to` names, for a command that cannot use a folder."""
    from pipeline.release.stores.destination import is_github
    from pipeline.release.stores.github.address import find_address
    from pipeline.release.stores.github.client import Client

    if not is_github(name):
        raise UsageError(
            "--to does not name a GitHub repository", "pass --to github, or --to github:OWNER/REPO"
        )
    return Client(find_address(name, root), Stderr())


def remind_to_deploy_index(path: Path, recipe: Recipe, store: Store) -> None:
    """Say how to update the index on GitHub Pages. A folder store updates its index itself."""
    if not store.folder and recipe.release.pages:
        command = f"pipeline dispatch {path} --index-only"
        Stderr().step(f"to update the index, run: {command}")
