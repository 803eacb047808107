"""Search a log for the reason why a build or an import failed.

The known causes, with their patterns and fixes, are in causes.toml.
"""

import re
import tomllib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from pathlib import Path

from pipeline.doctor.redact import redact
from pipeline.errors import UsageError

_BLOCK_BYTES = 1 << 20
_MAX_QUOTE_LENGTH = 300
# A line can be megabytes long. Only this many characters on each side of a match are examined.
_MAX_CONTEXT_LENGTH = 20 * _MAX_QUOTE_LENGTH

# The second form is a link, which GCC puts around the name of a warning.
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|\x1b\]8;[^\a\x1b\n]*(?:\a|\x1b\\)")
# GitHub starts each line with a timestamp. `gh run view --log` puts the job and step before it.
_TIMESTAMP = re.compile(r"^(?:[^\t]*\t[^\t]*\t)?\ufeff?\d{4}-\d\d-\d\dT[\d:.]+Z ?")
# These lines can contain the text of an error although nothing failed.
_HARMLESS_LINE = re.compile(
    r"(?:^|\s)(?:\d+ \| |raise \w+\()"  # quoted source code
    r"|[:(]\d+\)?: (?:warning|note)\b"  # a compiler's warning
    r"|\b(?:SKIPPED|XFAIL)\b"  # pytest's reason for a skip
    r"|^note {3}"  # a note from `pipeline doctor`, in a workflow's log
)
_PYTHON_WARNING = re.compile(r":\d+: \w*Warning: ")
# nvcc quotes the source code on the line after a warning, and does not mark that line as a quote.
_NVCC_WARNING = re.compile(r"\(\d+\): (?:warning|remark)\b")


@dataclass(frozen=True)
class KnownCause:
    """One entry of causes.toml."""

    id: str
    patterns: tuple[re.Pattern[str], ...]
    message: str
    fix: str
    warns: bool = False
    """True if libraries report this cause in a Python warning. Otherwise warnings are skipped."""


@dataclass(frozen=True)
class Cause:
    """A known cause that was found in a log."""

    id: str
    message: str
    fix: str
    line: int
    """The number of the first line that shows the cause, counted from 1."""
    text: str
    """The text of that line, without its timestamp, colours and secrets."""


@dataclass(frozen=True)
class _Block:
    """A piece of a log, without colour codes."""

    first_line_number: int
    text: str


@dataclass(frozen=True)
class _MatchedLine:
    match: re.Match[str]
    text: str
    """The line that contains the match, without its timestamp."""


@cache
def known_causes() -> tuple[KnownCause, ...]:
    table = tomllib.loads(files("pipeline.doctor").joinpath("causes.toml").read_text("utf-8"))
    causes = []
    for cause_id, entry in table.items():
        patterns = tuple(re.compile(pattern) for pattern in entry.pop("patterns"))
        causes.append(KnownCause(cause_id, patterns, **entry))
    return tuple(causes)


def find_causes(log: Path, start: int = 0) -> list[Cause]:
    """List the known causes in a log from byte `start`, in the order that they first appear."""
    return _find_causes(_read_blocks(log, start))


def find_causes_in_text(text: str) -> list[Cause]:
    return _find_causes([_Block(1, _COLOUR_CODE.sub("", text))])


def read_lines(log: Path, start: int = 0) -> Iterator[str]:
    """Yield a log's lines from byte `start`, without their timestamps and colours."""
    for block in _read_blocks(log, start):
        for line in block.text.removesuffix("\n").split("\n"):
            # A progress bar starts its line again with a carriage return.
            yield _TIMESTAMP.sub("", line.rstrip("\r")).rpartition("\r")[2]


def _find_causes(blocks: Iterable[_Block]) -> list[Cause]:
    table = known_causes()
    causes: dict[str, Cause] = {}
    for block in blocks:
        for index, known in enumerate(table):
            if known.id in causes:
                continue
            cause = _find_cause(known, block, narrower_causes=table[:index])
            if cause:
                causes[known.id] = cause
    return sorted(causes.values(), key=lambda cause: cause.line)


def _read_blocks(log: Path, start: int) -> Iterator[_Block]:
    """Read a log in blocks of whole lines, so that a long log does not have to fit in memory."""
    with log.open("rb") as stream:
        if b"\0" in stream.peek(16)[:16]:
            raise UsageError(
                f"{log} is not UTF-8 text",
                "unpack it if it is an archive, or save it as UTF-8 if it is UTF-16",
            )
        if start:  # A pipe cannot seek.
            stream.seek(start)
        line_number = 1
        while data := stream.read(_BLOCK_BYTES):
            data += stream.readline(_BLOCK_BYTES)
            # `gh run view --log` writes the escape character as ^[.
            text = data.decode(errors="replace").replace("^[[", "\x1b[")
            yield _Block(line_number, _COLOUR_CODE.sub("", text))
            line_number += data.count(b"\n")


def _find_cause(
    known: KnownCause, block: _Block, narrower_causes: Sequence[KnownCause]
) -> Cause | None:
    """Find the first line in a block that shows this cause, and not a narrower one."""
    candidates = []
    for pattern in known.patterns:
        candidate = _first_error_line(pattern, known, block, narrower_causes)
        if candidate:
            candidates.append(candidate)
    if not candidates:
        return None

    first = min(candidates, key=lambda candidate: candidate.match.start())
    groups = first.match.groupdict()
    return Cause(
        id=known.id,
        message=redact(known.message.format(**groups)),
        fix=redact(known.fix.format(**groups)),
        line=block.first_line_number + block.text.count("\n", 0, first.match.start()),
        text=_quote(first),
    )


def _first_error_line(
    pattern: re.Pattern[str],
    known: KnownCause,
    block: _Block,
    narrower_causes: Sequence[KnownCause],
) -> _MatchedLine | None:
    """Find the first line that matches one pattern of `known`, and is a real error."""
    # A log can repeat one line thousands of times. Examine it only once.
    skipped_lines = set()
    for match in pattern.finditer(block.text):
        previous_line, line = _previous_and_matched_line(match)
        if line in skipped_lines or _NVCC_WARNING.search(previous_line):
            continue
        if _is_harmless(line, known) or _matches_any(line, narrower_causes):
            skipped_lines.add(line)
            continue
        return _MatchedLine(match, line)
    return None


def _is_harmless(line: str, known: KnownCause) -> bool:
    if _HARMLESS_LINE.search(line):
        return True
    return not known.warns and bool(_PYTHON_WARNING.search(line))


def _matches_any(line: str, causes: Sequence[KnownCause]) -> bool:
    for cause in causes:
        for pattern in cause.patterns:
            if pattern.search(line):
                return True
    return False


def _previous_and_matched_line(match: re.Match[str]) -> tuple[str, str]:
    """Return the line before a match, and the line that contains the match."""
    start = max(0, match.start() - _MAX_CONTEXT_LENGTH)
    end = match.end() + _MAX_CONTEXT_LENGTH
    earlier_lines, _, line_start = match.string[start : match.start()].rpartition("\n")
    previous_line = earlier_lines.rpartition("\n")[2]

    # A progress bar starts its line again with a carriage return.
    line_start = line_start.rpartition("\r")[2]
    line_end = match.string[match.start() : end].splitlines()[0]
    return previous_line, _TIMESTAMP.sub("", line_start + line_end)


def _quote(line: _MatchedLine) -> str:
    """Make a line safe to print. If it is long, keep only the part around the match."""
    # Remove the secrets first. Half of a secret would not be recognised after the line is cut.
    text = redact(line.text)
    text = " ".join(text.split())
    text = "".join(character for character in text if character.isprintable())

    # Start a little before the match, or earlier if the line would end before the quote is full.
    match_start = text.find(line.match[0][:20])
    latest_start = len(text) - _MAX_QUOTE_LENGTH
    start = max(0, min(match_start - _MAX_QUOTE_LENGTH // 3, latest_start))
    end = start + _MAX_QUOTE_LENGTH
    prefix = "..." if start > 0 else ""
    suffix = "..." if end < len(text) else ""
    return prefix + text[start:end] + suffix
