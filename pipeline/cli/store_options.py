"""What the commands that look after published releases share."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

from pipeline.cli.options import add_recipe, recipe_path
from pipeline.cli.output import Stderr

if TYPE_CHECKING:
    from pipeline.recipe.model import Recipe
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


def recipe_and_store(args: argparse.Namespace) -> tuple[Recipe, Store]:
    from pipeline.recipe.load import load_recipe
    from pipeline.release.stores.destination import open_existing

    file = load_recipe(recipe_path(args))
    return file.recipe, open_existing(
        args.store, Stderr(), file.root, file.recipe.release.index_url
    )


def remind_of_index(args: argparse.Namespace, recipe: Recipe, store: Store) -> None:
    """A folder's index has already followed; GitHub's is deployed by the workflow."""
    if not store.folder and recipe.release.pages:
        Stderr().step(f"the index follows with: pipeline dispatch {recipe_path(args)} --index-only")
