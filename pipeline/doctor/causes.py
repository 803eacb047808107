"""Finding why a build or an import failed, from its log. The causes are in causes.toml."""

import re
import tomllib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from io import BufferedReader
from pathlib import Path

from pipeline.doctor.redact import redact
from pipeline.errors import UsageError

_BLOCK = 1 << 20
_QUOTED = 300
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_TIMESTAMP = re.compile(r"^(?:[^\t]*\t[^\t]*\t)?\ufeff?\d{4}-\d\d-\d\dT[\d:.]+Z ?")
# Lines that may hold the text of an error that did no harm.
_HARMLESS = re.compile(
    r"(?:^|\s)(?:\d+ \| |raise \w+\()"  # quoted source code
    r"|[:(]\d+\)?: (?:warning|note)\b"  # a compiler's warning
    r"|\b(?:SKIPPED|XFAIL)\b"  # pytest's reason for a skip
    r"|^note {3}"  # the doctor's own report, in a workflow's log
)
_PYTHON_WARNING = re.compile(r":\d+: \w*Warning: ")
# nvcc quotes the source on the line after its warning, with nothing to mark it as a quotation.
_NVCC_WARNING = re.compile(r"\(\d+\): (?:warning|remark)\b")


@dataclass(frozen=True)
class Cause:
    id: str
    message: str
    fix: str
    line: int
    """The number of the first line that shows it, from 1."""
    text: str
    """That line, less timestamp, colours and secrets."""


@dataclass(frozen=True)
class KnownCause:
    id: str
    patterns: tuple[re.Pattern[str], ...]
    message: str
    fix: str
    warns: bool = False


@cache
def known_causes() -> tuple[KnownCause, ...]:
    table = tomllib.loads(files("pipeline.doctor").joinpath("causes.toml").read_text("utf-8"))
    return tuple(
        KnownCause(name, tuple(map(re.compile, row.pop("patterns"))), **row)
        for name, row in table.items()
    )


def explain(log: Path) -> list[Cause]:
    """Each known cause that the log shows, earliest first."""
    known = known_causes()
    found: dict[str, Cause] = {}
    with log.open("rb") as stream:
        if b"\0" in stream.peek(16)[:16]:
            raise UsageError(
                f"{log} is not UTF-8 text",
                "unpack it if it is an archive, or save it as UTF-8 if it is UTF-16",
            )
        for number, block in _blocks(stream):
            for index, cause in enumerate(known):
                if cause.id not in found and (hit := _first(cause, known[:index], block, number)):
                    found[cause.id] = hit
    return sorted(found.values(), key=lambda cause: cause.line)


def _blocks(stream: BufferedReader) -> Iterator[tuple[int, str]]:
    """Runs of whole lines without colours, each with the number of its first."""
    number = 1
    while data := stream.read(_BLOCK) + stream.readline(_BLOCK):
        # `gh run view --log` spells the escape character as ^[.
        text = data.decode(errors="replace").replace("^[[", "\x1b[")
        yield number, _COLOUR.sub("", text)
        number += data.count(b"\n")


def _first(
    cause: KnownCause, narrower: Sequence[KnownCause], block: str, number: int
) -> Cause | None:
    """The cause at its first line in `block` that no cause above it in the table explains."""
    hits = []
    for pattern in cause.patterns:
        passed = set()
        for match in pattern.finditer(block):
            above, line = _lines(block, match)
            if line in passed or _NVCC_WARNING.search(above):
                continue
            explained = any(other.search(line) for each in narrower for other in each.patterns)
            harmless = _HARMLESS.search(line) or (not cause.warns and _PYTHON_WARNING.search(line))
            if not explained and not harmless:
                hits.append((match, line))
                break
            passed.add(line)
    if not hits:
        return None
    match, line = min(hits, key=lambda hit: hit[0].start())
    message, fix = (redact(text.format(**match.groupdict())) for text in (cause.message, cause.fix))
    return Cause(
        cause.id, message, fix, number + block.count("\n", 0, match.start()), _quote(line, match[0])
    )


def _lines(block: str, match: re.Match[str]) -> tuple[str, str]:
    """The line above a match, and its own. A progress bar's carriage return starts a line too."""
    reach = 20 * _QUOTED
    earlier, _, before = block[max(0, match.start() - reach) : match.start()].rpartition("\n")
    after = block[match.start() : match.end() + reach].splitlines()[0]
    line = _TIMESTAMP.sub("", before.rpartition("\r")[2] + after)
    return earlier.rpartition("\n")[2], line


def _quote(line: str, matched: str) -> str:
    # Secrets go first, so that no cut leaves half of one.
    line = "".join(filter(str.isprintable, " ".join(redact(line).split())))
    start = max(0, min(line.find(matched[:20]) - _QUOTED // 3, len(line) - _QUOTED))
    end = start + _QUOTED
    return ("..." if start else "") + line[start:end] + ("..." if end < len(line) else "")
