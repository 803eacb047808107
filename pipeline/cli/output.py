"""Write to the terminal. Results go to stdout, and everything else to stderr."""

import json
import os
import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TextIO

from pipeline.errors import PipelineError

_STYLES = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33}


def paint(text: str, style: str, stream: TextIO | None = None) -> str:
    """Colour the text if `stream` (by default stdout) is a terminal that allows colour."""
    colour_allowed = not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    if colour_allowed and (stream or sys.stdout).isatty():
        return f"\033[{_STYLES[style]}m{text}\033[0m"
    return text


def print_json(document: Mapping[str, object]) -> None:
    print(json.dumps({"schema": 1, **document}, indent=2))


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    for row in (header, *rows):
        line = "  ".join(map(str.ljust, row, widths)).rstrip()
        print(paint(line, "bold") if row is header else line)


def print_error(error: PipelineError) -> None:
    indented = re.sub(r"\n(?=.)", "\n  ", error.message)
    print(f"{paint('error:', 'red', sys.stderr)} {indented}", file=sys.stderr)
    if error.fix:
        print(f"  fix:   {error.fix}", file=sys.stderr)


def has_summary() -> bool:
    return bool(os.environ.get("GITHUB_STEP_SUMMARY"))


def append_to_summary(markdown: str) -> None:
    """Add to the job's summary page. Outside a GitHub workflow this does nothing."""
    if has_summary():
        with Path(os.environ["GITHUB_STEP_SUMMARY"]).open("a", encoding="utf-8") as summary:
            summary.write(f"{markdown}\n")


def append_to_outputs(values: Mapping[str, str]) -> None:
    """Set outputs of this step of a GitHub workflow."""
    with Path(os.environ["GITHUB_OUTPUT"]).open("a", encoding="utf-8") as stream:
        stream.writelines(f"{name}={value}\n" for name, value in values.items())


class Stderr:
    """The Progress that every command uses. It prints plain lines to stderr."""

    def step(self, text: str) -> None:
        print(text, file=sys.stderr, flush=True)

    def warn(self, text: str) -> None:
        self.step(f"{paint('warning:', 'yellow', sys.stderr)} {text}")
