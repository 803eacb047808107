"""Ask the user before making a change that other people will see."""

import argparse
import sys

from pipeline.errors import ReleaseError


def add_confirmation(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--dry-run", action="store_true", help="show what would happen, and change nothing"
    )
    add_yes(parser)


def add_yes(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-y", "--yes", action="store_true", help="do not ask for confirmation")


def confirm(args: argparse.Namespace, question: str) -> None:
    """Raise ReleaseError unless the user answers yes. Without a terminal, raise at once."""
    if args.yes:
        return
    if not sys.stdin or not sys.stdin.isatty():
        raise ReleaseError(
            f"cannot ask for confirmation without a terminal: {question}",
            "give -y to continue, or --dry-run to see what would happen",
        )
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    answer = sys.stdin.readline().strip().lower()
    if answer not in ("y", "yes"):
        raise ReleaseError("stopped; nothing was changed")
