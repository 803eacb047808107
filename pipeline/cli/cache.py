"""Show what the cache holds, by kind and size; or remove all of it, or some kinds.

Whatever is removed is fetched or compiled again when a build needs it.

examples:
  pipeline cache
  pipeline cache clean
  pipeline cache clean torch downloads
"""

import argparse

from pipeline.cli import output
from pipeline.errors import UsageError, suggest


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", choices=["clean"], help="remove, and do not just show")
    parser.add_argument("kinds", metavar="KIND", nargs="*", help="what to remove (everything)")


def run(args: argparse.Namespace) -> int:
    from pipeline.build.cache.contents import KINDS, clean, sizes
    from pipeline.cache import cache_dir
    from pipeline.gate.findings import in_bytes

    for kind in args.kinds:
        if kind not in KINDS:
            raise UsageError(f"the cache has no kind {kind!r}", suggest(kind, KINDS))
    held = before = sizes()
    if args.action:
        clean(args.kinds or KINDS)
        held = sizes()
    total, freed = sum(held.values()), sum(before.values()) - sum(held.values())
    if args.json:
        document = {"ok": True, "path": str(cache_dir()), "size": total, "kinds": held}
        output.print_json(document | ({"freed": freed} if args.action else {}))
    elif args.action:
        print(f"freed {in_bytes(freed)}; {in_bytes(total)} are left in {cache_dir()}")
        if held["downloads"] > before["downloads"]:
            print("downloads shared some of those files; clean that too to free them")
    else:
        rows = [(kind, in_bytes(size), KINDS[kind].holds) for kind, size in held.items()]
        output.print_table(("kind", "size", "holds"), rows)
        print(f"{in_bytes(total)} in {cache_dir()}")
    return 0
