"""Accepting findings, and writing the waiver that would accept one."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from pipeline.cuda.arch import Arch
from pipeline.gate.findings import Finding, listed
from pipeline.gate.subject import path_matches
from pipeline.plan.expectation import Waiver
from pipeline.wheel.demangle import demangle, plain_name

_MOST_KERNELS = _MOST_PATHS = 8


def waive(findings: Iterable[Finding], waivers: Sequence[Waiver], file: str) -> list[Finding]:
    """A waived finding stays in the report, as a note. So does a waiver that accepted nothing."""
    used: set[Waiver] = set()
    result = []
    for finding in findings:
        fitting = [waiver for waiver in waivers if _fits(waiver, finding)]
        by_arch = [_accepting(fitting, finding, arch) for arch in finding.archs or (None,)]
        accepting = [waiver for found, _ in by_arch for waiver in found]
        used.update(accepting)
        left = [kernel for _, kernels in by_arch for kernel in kernels]
        if all(found for found, _ in by_arch) and not left:
            reason = "; ".join(dict.fromkeys(waiver.reason for waiver in accepting))
            finding = replace(finding, severity="note", waived=reason)
        elif accepting and left:
            message = f"{finding.message}\nnot waived: {listed(map(demangle, left[:50]))}"
            finding = replace(finding, message=message, kernels=tuple(dict.fromkeys(left)))
        result.append(finding)
    for waiver in waivers:
        if waiver not in used:
            message = f"a waiver accepts nothing in this wheel: {waiver.reason}"
            fix = "remove it, unless another job needs it"
            result.append(Finding(waiver.rule, "note", file, message, fix))
    return result


def _fits(waiver: Waiver, finding: Finding) -> bool:
    paths = waiver.paths or ("*",)
    return waiver.rule == finding.rule and any(path_matches(finding.path, each) for each in paths)


def _accepting(
    waivers: Sequence[Waiver], finding: Finding, arch: Arch | None
) -> tuple[list[Waiver], list[str]]:
    """The waivers that accept some of the finding for one arch, and the kernels that none does."""
    fitting = [
        waiver
        for waiver in waivers
        if not waiver.archs or (arch and arch.capability in (a.capability for a in waiver.archs))
    ]
    if whole := [waiver for waiver in fitting if not waiver.kernels]:
        return whole, []
    accepting: dict[Waiver, None] = {}
    left = []
    for kernel in finding.kernels if fitting else ():
        if waiver := next((each for each in fitting if _names(each, kernel)), None):
            accepting[waiver] = None
        else:
            left.append(kernel)
    return list(accepting), left


def _names(waiver: Waiver, kernel: str) -> bool:
    """By its name with or without namespaces or template arguments, or by its symbol."""
    plain = plain_name(kernel)
    names = [kernel, plain, plain.rpartition("::")[2]]
    if any("<" in pattern for pattern in waiver.kernels):
        names.append(demangle(kernel))
    return any(fnmatchcase(name, pattern) for name in names for pattern in waiver.kernels)


def waiver_for(finding: Finding, file: str) -> str:
    """The narrowest entry of `allow` that accepts it, in the next build too."""
    keys = {"rule": finding.rule}
    if finding.path != file and len(finding.paths) <= _MOST_PATHS:
        patterns = list(dict.fromkeys(map(_pattern_for, finding.paths)))
        keys["path"] = json.dumps(patterns if len(patterns) > 1 else patterns[0])
    kernels = sorted(set(map(plain_name, finding.kernels)))
    if 0 < len(kernels) <= _MOST_KERNELS:
        keys["kernels"] = json.dumps(kernels)
    if finding.archs:
        keys["archs"] = f"[{', '.join(map(str, finding.archs))}]"
    return "{" + ", ".join(f"{key}: {value}" for key, value in keys.items()) + ", reason: WHY}"


def _pattern_for(path: str) -> str:
    # Python's version, the date and repair's hashes differ from one wheel to the next.
    varying = r"cpython-[^/]*(?=\.so$)|(?<=-)[0-9a-f]{8}(?=\.so)|(?<=-)[^/-]+(?=\.d[\w-]+/)"
    return re.sub(varying, "*", re.sub(r"([*?[])", r"[\1]", path))
