"""Write the static index of every release in a store, from their manifests.

The site has one PEP 503 index for each channel, and links to the wheels where they are.

examples:
  pipeline index matrix/demo.yml --from github --out pages
  pipeline index matrix/demo.yml --from site
"""

import argparse
from pathlib import Path

from pipeline.cli import output
from pipeline.cli.store_options import add_store, recipe_and_store
from pipeline.errors import UsageError


def configure(parser: argparse.ArgumentParser) -> None:
    add_store(parser)
    parser.add_argument(
        "--out", metavar="DIR", type=Path, help="where to write the site (the releases' folder)"
    )


def run(args: argparse.Namespace) -> int:
    from pipeline.site.write import seen_from, write_site

    recipe, store = recipe_and_store(args)
    root = args.out.resolve() if args.out else store.folder
    if not root:
        raise UsageError(f"{store.name} is no folder to write the site to", "give --out DIR")
    if root != store.folder and (root / "releases").is_dir():
        raise UsageError(
            f"{args.out} holds releases, whose index would be lost", "give another --out"
        )
    releases = store.releases()
    if root == store.folder:
        store.refresh()
    elif store.folder:
        moved = [seen_from(root, store.folder, release) for release in releases]
        write_site(root, moved, recipe.release.index_url or root.as_uri())
    else:
        write_site(root, releases, store.site_url())
    tags = [release.manifest.tag for release in releases]
    indexes = sorted({r.manifest.index_path(w) for r in releases for w in r.manifest.wheels})
    if args.json:
        output.print_json({"out": str(root), "releases": tags, "indexes": indexes})
    else:
        count = f"{len(tags)} release{'s' * (len(tags) != 1)}"
        print(f"indexed {count} in {args.out or store.name}: {', '.join(indexes) or 'no channel'}")
    return 0
