"""A report as text: for a terminal, for a job summary, and as a workflow's annotations."""

import re
from collections import Counter
from collections.abc import Callable, Iterator

from pipeline.cuda.arch import TEGRA
from pipeline.cuda.gpus import GPU_NAMES
from pipeline.gate.findings import Finding, in_bytes
from pipeline.gate.report import Report
from pipeline.gate.waivers import waiver_for

_HEADER = ("GPU", "capability", "runs", "driver")
_COLOURS = {"error": "red", "warning": "yellow", "note": "dim"} | {
    "native": "green",
    "JIT": "yellow",
    "partial": "red",
    "none": "dim",
}
# A rule that faults every member of a wheel would bury the rest. The JSON has them all.
_MOST = {"error": 8, "warning": 4, "note": 3}


def terminal(report: Report, paint: Callable[[str, str], str] = lambda text, _: text) -> str:
    """`paint` gives text a style, such as `red`."""
    lines = [paint(_printable(report.facts.file), "bold")]
    if rows := _gpu_rows(report):
        widths = [max(map(len, column)) for column in zip(_HEADER, *rows, strict=True)]
        lines.append("")
        for row in (_HEADER, *rows):
            cells = list(map(str.ljust, row, widths))
            if row is not _HEADER:
                cells[2] = paint(cells[2], _COLOURS[row[2]])
            lines.append(f"  {'  '.join(cells)}".rstrip())
    lines += ["", *(f"  {f'{name}:':15}{_printable(text)}" for name, text in _summary(report)), ""]
    for finding, more in _shown(report):
        first, *rest = _printable(finding.message).split("\n")
        label = paint(f"{finding.severity}:", _COLOURS[finding.severity])
        lines += [f"{label} {first} [{finding.rule}]", *(f"  {line}" for line in rest)]
        lines += [f"  {f'{key}:':6} {_printable(text)}" for key, text in _details(report, finding)]
        lines += [f"  ...and {more} more of this rule; --json lists them"] if more else []
    verdict = paint(_verdict(report), "green" if report.ok else "red")
    return "\n".join([*lines, *([""] if report.findings else []), verdict])


def markdown(report: Report) -> str:
    lines = [
        f"### {':white_check_mark:' if report.ok else ':x:'} {_escaped(report.facts.file)}",
        "",
    ]
    if rows := _gpu_rows(report):
        table = (_HEADER, ("---",) * len(_HEADER), *rows)
        lines += [*(f"| {' | '.join(row)} |" for row in table), ""]
    lines += [f"- {name}: {_escaped(text)}" for name, text in _summary(report)]
    lines += ["", f"**{_verdict(report)}**", ""]
    for finding, more in _shown(report):
        first, *rest = finding.message.split("\n")
        lines.append(f"- **{finding.severity}** `{finding.rule}`: {_escaped(first)}")
        rest += [f"{key}: {text}" for key, text in _details(report, finding)]
        rest += [f"and {more} more of this rule"] if more else []
        lines += [f"  - {_escaped(line)}" for line in rest]
    return "\n".join(lines).rstrip() + "\n"


def annotations(report: Report) -> str:
    """GitHub's workflow commands, one to a line."""
    lines = []
    for finding, _ in _shown(report):
        if finding.severity != "note":
            details = (f"{key}: {text}" for key, text in _details(report, finding))
            title = _command(f"{finding.rule} in {report.facts.file}")
            title = title.replace(":", "%3A").replace(",", "%2C")
            body = _command("\n".join((finding.message, *details)))
            lines.append(f"::{finding.severity} title={title}::{body}")
    return "\n".join(lines)


def _gpu_rows(report: Report) -> list[tuple[str, str, str, str]]:
    subject = report.subject
    arm = any(platform.machine == "aarch64" for platform in subject.platforms)
    return [
        (
            GPU_NAMES.get(gpu, "other"),
            str(gpu),
            "JIT" if verdict == "jit" else verdict,
            str(need or ""),
        )
        for gpu, (verdict, need) in subject.coverage.items()
        if arm or gpu not in TEGRA or gpu in subject.expect.gpus
    ]


def _summary(report: Report) -> Iterator[tuple[str, str]]:
    if need := report.subject.lowest_need:
        yield "lowest driver", f"{need} ({need.cause})"
    sizes = (f"{target} {in_bytes(size)}" for target, size in report.arch_bytes.items())
    yield "device code", ", ".join(sizes) or "none"
    if features := [name for name, proof in report.subject.proofs.items() if proof]:
        yield "features", ", ".join(features)
    yield "size", in_bytes(report.facts.size)


def _shown(report: Report) -> Iterator[tuple[Finding, int]]:
    """Each finding to show, and how many like it are left out after it. No waiver is left out."""
    total = Counter((each.rule, each.severity) for each in report.findings if not each.waived)
    seen: Counter[tuple[str, str]] = Counter()
    for finding in report.findings:
        kind, most = (finding.rule, finding.severity), _MOST[finding.severity]
        if finding.waived:
            yield finding, 0
            continue
        seen[kind] += 1
        if seen[kind] <= most:
            yield finding, total[kind] - most if seen[kind] == most else 0


def _details(report: Report, finding: Finding) -> Iterator[tuple[str, str]]:
    if finding.path != report.facts.file and finding.path not in finding.message:
        yield "in", finding.path
    yield ("waived", finding.waived) if finding.waived else ("fix", finding.fix)
    if finding.severity == "error":
        yield "allow", waiver_for(finding, report.facts.file)


def _verdict(report: Report) -> str:
    counts = Counter("waived finding" if f.waived else f.severity for f in report.findings)
    parts = [f"{count} {kind}{'s' * (count > 1)}" for kind, count in counts.items()]
    return f"{'passed' if report.ok else 'failed'}{': ' * bool(parts)}{', '.join(parts)}"


def _printable(text: str) -> str:
    """A wheel's names are a stranger's text: no control character, and no workflow command."""
    text = "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)
    return re.sub(r"(?m)^(\s*):(?=:)|#(?=#\[)", lambda match: f"{match[0]} ", text)


def _escaped(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|~&$@#!]", r"\\\g<0>", _printable(text).replace("\n", " "))


def _command(text: str) -> str:
    return _printable(text).replace("%", "%25").replace("\n", "%0A")
