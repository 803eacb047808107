"""Write a static site with the pip indexes of all releases in a store.

The site is made from the releases' manifests, and has one PEP 503 index for each channel.
It links to the wheels in the store, and does not copy them.

examples:
  pipeline index matrix/demo.yml --from github --out pages
  pipeline index matrix/demo.yml --from site
"""

import argparse
from pathlib import Path

from pipeline.cli import output
from pipeline.cli.options import recipe_path
from pipeline.cli.store_options import add_store


def configure(parser: argparse.ArgumentParser) -> None:
    add_store(parser)
    parser.add_argument(
        "--out",
        metavar="DIR",
        type=Path,
        help="where to write the site (default: the folder that --from names)",
    )


def run(args: argparse.Namespace) -> int:
    from pipeline.site.command import index_releases

    result = index_releases(recipe_path(args), args.store, args.out, output.Stderr())

    if args.json:
        output.print_json(
            {"out": str(result.folder), "releases": result.tags, "indexes": result.indexes}
        )
    else:
        noun = "release" if len(result.tags) == 1 else "releases"
        place = args.out or result.store_name
        indexes = ", ".join(result.indexes) or "no channel"
        print(f"indexed {len(result.tags)} {noun} in {place}: {indexes}")
    return 0
