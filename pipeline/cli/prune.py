"""Delete a recipe's old prereleases, with their tags, and drafts that were left unfinished.

A release that is no prerelease is never deleted; yank it.

examples:
  pipeline prune matrix/demo.yml --from github --dry-run
  pipeline prune matrix/demo.yml --from site --keep 3 -y
"""

import argparse

from pipeline.cli import output
from pipeline.cli.confirm import add_confirmation, confirm
from pipeline.cli.store_options import add_store, recipe_and_store, remind_of_index
from pipeline.errors import UsageError


def configure(parser: argparse.ArgumentParser) -> None:
    add_store(parser)
    parser.add_argument(
        "--keep", metavar="N", type=int, help="how many to leave (release.keep-prereleases)"
    )
    add_confirmation(parser)


def run(args: argparse.Namespace) -> int:
    from pipeline.gate.findings import listed
    from pipeline.release.prune import prunable

    if (args.keep or 0) < 0:
        raise UsageError(f"--keep {args.keep} is no count", "give 0 or more")
    recipe, store = recipe_and_store(args)
    keep = recipe.release.keep_prereleases if args.keep is None else args.keep
    releases, drafts = prunable(store.releases(), store.drafts(), recipe.name, keep)
    tags, unfinished = [each.manifest.tag for each in releases], [each.tag for each in drafts]
    names = [*tags, *(f"{tag} (draft)" for tag in unfinished)]
    if names and not args.dry_run:
        confirm(args, f"Delete {listed(names, 20)} from {store.name}?")
        if tags:
            store.delete(tags[::-1])
        for draft in drafts:
            store.discard(draft)
        remind_of_index(args, recipe, store)
    if args.json:
        output.print_json({"dry_run": args.dry_run, "prereleases": tags, "drafts": unfinished})
    else:
        verb = "would delete" if args.dry_run else "deleted"
        print("\n".join(f"{verb} {name}" for name in names) or "nothing to prune")
    return 0
