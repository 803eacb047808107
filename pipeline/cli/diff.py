"""Show what changed between two wheels or releases: GPUs, archs, floors, features, size.

Each side is a wheel, a release's folder or its manifest.json; with --from, it may be a tag.

examples:
  pipeline diff old/x-1.0-py3-none-linux_x86_64.whl dist/x-1.1-py3-none-linux_x86_64.whl
  pipeline diff site/releases/demo-20260613 site/releases/demo-20260614
  pipeline diff demo-20260613 demo-20260614 --from github:acme/demo --check
"""

import argparse

from pipeline.cli import output
from pipeline.cli.store_options import open_existing


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("old", metavar="OLD", help="the earlier wheel or release")
    parser.add_argument("new", metavar="NEW", help="the later one")
    parser.add_argument(
        "--from",
        dest="store",
        metavar="DEST",
        help="the folder or github[:OWNER/REPO] with the tags",
    )
    parser.add_argument("--check", action="store_true", help="exit 1 if a GPU or a feature is lost")


def run(args: argparse.Namespace) -> int:
    from pipeline.release.diff import change_lines
    from pipeline.release.diff_inputs import compare_sides, read_side

    releases = open_existing(args.store).releases() if args.store else None
    changes = compare_sides(read_side(args.old, releases), read_side(args.new, releases))
    loss = any(change.loss for change in changes)
    if args.json:
        listed = [change.model_dump() for change in changes]
        output.print_json({"old": args.old, "new": args.new, "loss": loss, "changes": listed})
    else:
        print("\n".join(change_lines(changes)) or "no change in GPUs, floors, features or size")
    return int(args.check and loss)
