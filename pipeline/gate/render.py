"""A report as text: for a terminal, for a job summary, and as a workflow's annotations."""

import re
import textwrap
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from pipeline.cuda.arch import TEGRA, Capability
from pipeline.cuda.coverage import Verdict
from pipeline.cuda.gpus import GPU_NAMES
from pipeline.gate.coverage import Missing
from pipeline.gate.findings import Finding, in_bytes, listed, one_for_each_cause
from pipeline.gate.report import Report
from pipeline.gate.waivers import waiver_for

_HEADER = ("GPU", "capability", "runs", "driver", "missing")
_COLOURS = {"error": "red", "warning": "yellow", "note": "dim"} | {
    "native": "green",
    "JIT": "yellow",
    "partial": "red",
    "none": "dim",
    "passed": "green",
    "failed": "red",
}
# A rule that faults every member of a wheel would bury the rest. The JSON has them all.
_MOST = {"error": 8, "warning": 4, "note": 3}
_MOST_PATHS = 6

Paint = Callable[[str, str], str]
"""Gives text a style, such as `red`."""
_Table = Sequence[Sequence[str]]


def terminal(report: Report, paint: Paint = lambda text, _: text) -> str:
    lines = [paint(_printable(report.facts.file), "bold")]
    if table := _gpu_table(report):
        lines += ["", *_aligned(table, paint)]
    lines += ["", *(f"  {f'{name}:':15}{_printable(text)}" for name, text in _summary(report)), ""]
    for finding, more in _shown(report):
        first, *rest = _printable(finding.message).split("\n")
        label = paint(f"{finding.severity}:", _COLOURS[finding.severity])
        lines += [f"{label} {first} [{finding.rule}]", *(f"  {line}" for line in rest)]
        for key, text in _details(report, finding):
            lines.append(f"  {key and f'{key}:':6} {_printable(text)}")
        lines += [f"  ...and {more} more of this rule; --json lists them"] if more else []
    verdict = paint(_verdict(report), "green" if report.ok else "red")
    return "\n".join([*lines, *([""] if report.findings else []), verdict])


def markdown(report: Report) -> str:
    lines = [
        f"### {':white_check_mark:' if report.ok else ':x:'} {_escaped(report.facts.file)}",
        "",
    ]
    if table := _gpu_table(report):
        lines += [*_markdown_table(table), ""]
    lines += [f"- {name}: {_escaped(text)}" for name, text in _summary(report)]
    lines += ["", f"**{_verdict(report)}**", ""]
    for finding, more in _shown(report):
        first, *rest = finding.message.split("\n")
        lines.append(f"- **{finding.severity}** `{finding.rule}`: {_escaped(first)}")
        rest += _detail_lines(report, finding)
        rest += [f"and {more} more of this rule"] if more else []
        lines += [f"  - {_escaped(line)}" for line in rest]
    return "\n".join(lines).rstrip() + "\n"


def annotations(report: Report) -> str:
    """GitHub's workflow commands, one to a line."""
    lines = []
    for finding, _ in _shown(report):
        if finding.severity != "note":
            details = _detail_lines(report, finding)
            title = _command(f"{finding.rule} in {report.facts.file}")
            title = title.replace(":", "%3A").replace(",", "%2C")
            body = _command("\n".join((finding.message, *details)))
            lines.append(f"::{finding.severity} title={title}::{body}")
    return "\n".join(lines)


def terminal_overview(reports: Sequence[Report], paint: Paint) -> str:
    """One table of wheels against GPUs."""
    lines = _aligned(_overview(reports), paint)
    gpus = _overview_gpus(reports)
    key = "; ".join(f"{gpu} {GPU_NAMES[gpu].split(',')[0]}" for gpu in gpus if gpu in GPU_NAMES)
    return "\n".join([*lines, *(["", *textwrap.wrap(key, 98)] if key else [])])


def markdown_overview(reports: Sequence[Report]) -> str:
    return "\n".join(_markdown_table(_overview(reports)))


def _overview(reports: Sequence[Report]) -> _Table:
    gpus = _overview_gpus(reports)
    rows = [["wheel", *map(str, gpus), "result"]]
    for report in reports:
        coverage = report.subject.coverage
        cells = (_runs(coverage[gpu].verdict) if gpu in coverage else "-" for gpu in gpus)
        rows.append([report.facts.file, *cells, "passed" if report.ok else "failed"])
    return rows


def _overview_gpus(reports: Sequence[Report]) -> list[Capability]:
    """The GPUs that were asked about, or else the well-known ones."""
    asked = {gpu for report in reports for gpu in report.subject.expect.gpus}
    return sorted(asked or {gpu for each in reports for gpu in _gpus(each) if gpu in GPU_NAMES})


def _gpus(report: Report) -> list[Capability]:
    subject = report.subject
    arm = any(platform.machine == "aarch64" for platform in subject.platforms)
    return [
        gpu for gpu in subject.coverage if arm or gpu not in TEGRA or gpu in subject.expect.gpus
    ]


def _gpu_table(report: Report) -> _Table:
    """With its header. The last column is there only if some GPU is partial."""
    rows = []
    for gpu in _gpus(report):
        verdict, need = report.subject.coverage[gpu]
        missing = _missing(report.subject.missing.get(gpu))
        name = GPU_NAMES.get(gpu, "other")
        rows.append((name, str(gpu), _runs(verdict), str(need or ""), missing))
    columns = len(_HEADER) if any(row[-1] for row in rows) else -1
    return [row[:columns] for row in (_HEADER, *rows)] if rows else []


def _runs(verdict: Verdict) -> str:
    return "JIT" if verdict is Verdict.JIT else verdict.value


def _missing(missing: Missing | None) -> str:
    if missing is None:
        return ""
    names = (name.rpartition("::")[2][:40] for name in missing.kernels)
    return f"{missing.fatbins} of {missing.of} files: {listed(names, 2)}"


def _aligned(table: _Table, paint: Paint) -> list[str]:
    table = [[_printable(cell).replace("\n", " ") for cell in row] for row in table]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = []
    for row in table:
        cells = []
        for text, width in zip(row, widths, strict=True):
            padding = " " * (width - len(text))
            cells.append((paint(text, _COLOURS[text]) if text in _COLOURS else text) + padding)
        lines.append(f"  {'  '.join(cells)}".rstrip())
    return lines


def _markdown_table(table: _Table) -> list[str]:
    header, *rows = table
    return [
        f"| {' | '.join(map(_escaped, row))} |" for row in (header, ["---"] * len(header), *rows)
    ]


def _summary(report: Report) -> Iterator[tuple[str, str]]:
    if need := report.subject.lowest_need:
        yield "lowest driver", f"{need} ({need.cause})"
    if glibc := report.compatibility.glibc:
        yield "lowest glibc", str(glibc)
    sizes = (f"{target} {in_bytes(size)}" for target, size in report.arch_bytes.items())
    yield "device code", ", ".join(sizes) or "none"
    if features := [name for name, proof in report.subject.proofs.items() if proof]:
        yield "features", ", ".join(features)
    yield "size", in_bytes(report.facts.size)


def _shown(report: Report) -> Iterator[tuple[Finding, int]]:
    """Each finding to show, and how many like it are left out after it. No waiver is left out."""
    findings = one_for_each_cause(report.findings)
    total = Counter((each.rule, each.severity) for each in findings if not each.waived)
    seen: Counter[tuple[str, str]] = Counter()
    for finding in findings:
        kind, most = (finding.rule, finding.severity), _MOST[finding.severity]
        if finding.waived:
            yield finding, 0
            continue
        seen[kind] += 1
        if seen[kind] <= most:
            yield finding, total[kind] - most if seen[kind] == most else 0


def _details(report: Report, finding: Finding) -> Iterator[tuple[str, str]]:
    if finding.also_in:
        yield "in", f"{len(finding.paths)} files"
        yield from (("", path) for path in finding.paths[:_MOST_PATHS])
        if len(finding.paths) > _MOST_PATHS:
            yield "", f"...and {len(finding.paths) - _MOST_PATHS} more; --json lists them"
    elif finding.path != report.facts.file and finding.path not in finding.message:
        yield "in", finding.path
    yield ("waived", finding.waived) if finding.waived else ("fix", finding.fix)
    if finding.severity == "error":
        yield "allow", waiver_for(finding, report.facts.file)


def _detail_lines(report: Report, finding: Finding) -> list[str]:
    return [f"{key}: {text}" if key else text for key, text in _details(report, finding)]


def _verdict(report: Report) -> str:
    findings = one_for_each_cause(report.findings)
    counts = Counter("waived finding" if each.waived else each.severity for each in findings)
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
