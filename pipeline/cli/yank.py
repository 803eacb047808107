"""Yank a release's wheels (PEP 592): installers pass them over unless they are pinned exactly.

No file changes, so lock files keep working.

examples:
  pipeline yank matrix/demo.yml demo-20260614 --from github --reason "wrong results on B200"
  pipeline yank matrix/demo.yml demo-20260614 --from site --wheel "*aarch64*" --dry-run
  pipeline yank matrix/demo.yml demo-20260614 --from site --undo
"""

import argparse

from pipeline.cli import output
from pipeline.cli.confirm import add_confirmation, confirm
from pipeline.cli.store_options import add_store, recipe_and_store, remind_of_index
from pipeline.errors import UsageError

MAX_REASON = 500


def configure(parser: argparse.ArgumentParser) -> None:
    add_store(parser)
    parser.add_argument("tag", metavar="TAG", help="the release")
    parser.add_argument(
        "--wheel",
        metavar="PATTERN",
        action="append",
        default=[],
        help="only the wheels of this job, or with such a file name; repeatable",
    )
    how = parser.add_mutually_exclusive_group()
    how.add_argument("--reason", metavar="TEXT", default="", help="what installers tell users")
    how.add_argument("--undo", action="store_true", help="take the yank back")
    add_confirmation(parser)


def run(args: argparse.Namespace) -> int:
    from pipeline.release.manifest import find_release
    from pipeline.release.yank import chosen_wheels, rightful_latest

    reason = " ".join(args.reason.encode(errors="replace").decode().split())
    if len(reason) > MAX_REASON:
        raise UsageError(f"the reason is over {MAX_REASON} characters", "link to the rest")
    recipe, store = recipe_and_store(args)
    ours = [each for each in store.releases() if each.manifest.recipe == recipe.name]
    release = find_release(ours, args.tag)
    wheels = chosen_wheels(release, args.wheel)
    yanked = {file: why for file, why in release.yanked.items() if file not in wheels}
    if not args.undo:
        yanked |= {file: reason or release.yanked.get(file, "") for file in wheels}
    verb = "restore" if args.undo else "yank"
    output.Stderr().step("\n  ".join([f"to {verb} in {args.tag}:", *wheels]))
    if not args.dry_run:
        confirm(args, f"{verb.capitalize()} them?")
        store.set_yanked(args.tag, yanked)
        changed = release.model_copy(update={"yanked": yanked})
        latest = rightful_latest([changed if each is release else each for each in ours])
        if recipe.release.latest and latest:
            store.set_latest(latest.manifest.tag)
        remind_of_index(args, recipe, store)
    if args.json:
        output.print_json({"tag": args.tag, "dry_run": args.dry_run, "yanked": yanked})
    else:
        count = f"{len(yanked)} of {len(release.manifest.wheels)} wheels"
        print(f"{args.tag} {'would have' if args.dry_run else 'has'} {count} yanked")
    return 0
