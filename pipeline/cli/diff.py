"""Show what changed between two wheels or releases: GPUs, archs, minimum versions, features, size.

OLD and NEW can each be a wheel, a release's folder or a release's manifest.json. With --from, they
can also be tags.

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
    parser.add_argument("new", metavar="NEW", help="the later wheel or release")
    parser.add_argument(
        "--from",
        dest="store",
        metavar="DEST",
        help="where to look up tags: a folder, github or github:OWNER/REPO",
    )
    parser.add_argument(
        "--check", action="store_true", help="exit with 1 if NEW loses a GPU or a feature"
    )


def run(args: argparse.Namespace) -> int:
    from pipeline.release.changes import change_lines
    from pipeline.release.diff import diff

    store = open_existing(args.store) if args.store else None
    result = diff(args.old, args.new, store)

    if args.json:
        changes = [change.model_dump() for change in result.changes]
        output.print_json(
            {"old": args.old, "new": args.new, "loss": result.has_loss, "changes": changes}
        )
    elif result.changes:
        print("\n".join(change_lines(result.changes)))
    else:
        print("no change in GPUs, minimum versions, features or size")
    return 1 if args.check and result.has_loss else 0
