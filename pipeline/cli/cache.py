"""Show the size of each kind of content in the cache, or delete that content.

A later build downloads or compiles the deleted content again if it needs it.

examples:
  pipeline cache
  pipeline cache clean
  pipeline cache clean torch downloads
"""

import argparse
from typing import TYPE_CHECKING

from pipeline.cli import output

if TYPE_CHECKING:
    from pipeline.build.cache.command import CacheUsage, CleanResult


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "action", nargs="?", choices=["clean"], help="delete content instead of showing it"
    )
    parser.add_argument(
        "kinds", metavar="KIND", nargs="*", help="the kinds of content to delete (default: all)"
    )


def run(args: argparse.Namespace) -> int:
    from pipeline.build.cache.command import clean_cache, measure_cache

    if args.action == "clean":
        _print_clean_result(clean_cache(args.kinds), args.json)
    else:
        _print_usage(measure_cache(), args.json)
    return 0


def _print_usage(usage: "CacheUsage", as_json: bool) -> None:
    from pipeline.formatting import format_size

    if as_json:
        output.print_json(_usage_json(usage))
        return
    rows = [(kind.name, format_size(kind.size), kind.description) for kind in usage.kinds]
    output.print_table(("kind", "size", "holds"), rows)
    print(f"{format_size(usage.size)} in {usage.path}")


def _print_clean_result(result: "CleanResult", as_json: bool) -> None:
    from pipeline.formatting import format_size

    usage = result.after
    if as_json:
        output.print_json(_usage_json(usage) | {"freed": result.freed})
        return
    print(f"freed {format_size(result.freed)}; {format_size(usage.size)} are left in {usage.path}")
    if result.downloads_keep_files:
        print("downloads shared some of those files; to free them, clean downloads too")


def _usage_json(usage: "CacheUsage") -> dict[str, object]:
    return {"ok": True, "path": str(usage.path), "size": usage.size, "kinds": usage.size_by_kind}
