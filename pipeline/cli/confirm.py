"""Asking before a change that others will see."""

import argparse
import sys

from pipeline.errors import ReleaseError


def add_confirmation(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--dry-run", action="store_true", help="show the plan and change nothing")
    parser.add_argument("-y", "--yes", action="store_true", help="do not ask first")


def confirm(args: argparse.Namespace, question: str) -> None:
    """Raises unless the answer is yes. It never waits where nobody can answer."""
    if args.yes:
        return
    if not sys.stdin or not sys.stdin.isatty():
        raise ReleaseError(
            f"there is no terminal to ask: {question}", "give -y to go ahead, or --dry-run"
        )
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise ReleaseError("stopped; nothing was changed")
