"""Apply a recipe's waivers to findings, and suggest the waiver that would accept a finding."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from itertools import product

from pipeline.cuda.arch import Arch
from pipeline.formatting import join_names
from pipeline.gate.findings import Finding
from pipeline.gate.names import path_matches
from pipeline.plan.expectation import CMAKE_OPTION_RULE, IMPORT_RULE, SDIST_RULE, Waiver
from pipeline.wheel.demangle import demangle, plain_name

# A suggested waiver lists at most this many kernels and paths. With more, it omits that key.
_MAX_KERNELS = 8
_MAX_PATHS = 8
# The parts of a path that differ from one build to the next.
_VARYING_PART = re.compile(
    r"cpython-[^/]*(?=\.so$)"  # the Python version in a module's name
    r"|(?<=-)[0-9a-f]{8}(?=\.so)"  # the hash that repair adds to a vendored library
    r"|(?<=-)[^/-]+(?=\.d[\w-]+/)"  # the version, with its date, in .dist-info and .data
)


@dataclass(frozen=True)
class _Match:
    """The result of comparing a finding with the waivers, for one arch."""

    waivers: list[Waiver]
    """The waivers that accept the finding, or some of its kernels."""
    unwaived_kernels: list[str] = field(default_factory=list)

    @property
    def is_complete(self) -> bool:
        return bool(self.waivers) and not self.unwaived_kernels


def apply_waivers(
    findings: Iterable[Finding], waivers: Sequence[Waiver], wheel_name: str
) -> list[Finding]:
    """Turn each waived finding into a note. Add a note for each waiver that accepts nothing."""
    result = []
    used: set[Waiver] = set()
    for finding in findings:
        updated, accepting = _waive(finding, waivers)
        result.append(updated)
        used.update(accepting)

    for waiver in waivers:
        if waiver not in used and waiver.rule not in (IMPORT_RULE, SDIST_RULE, CMAKE_OPTION_RULE):
            message = f"a waiver accepts nothing in this wheel: {waiver.reason}"
            fix = "remove it, unless another job needs it"
            result.append(Finding(waiver.rule, "note", wheel_name, message, fix))
    return result


def _waive(finding: Finding, waivers: Sequence[Waiver]) -> tuple[Finding, list[Waiver]]:
    """Return the finding after waiving, and the waivers that accept at least a part of it."""
    candidates = [waiver for waiver in waivers if _covers_rule_and_path(waiver, finding)]
    matches = [_match(candidates, finding, arch) for arch in finding.archs or (None,)]
    accepting = []
    unwaived_kernels = []
    for match in matches:
        accepting += match.waivers
        unwaived_kernels += match.unwaived_kernels

    if all(match.is_complete for match in matches):
        reasons = dict.fromkeys(waiver.reason for waiver in accepting)
        finding = replace(finding, severity="note", waived="; ".join(reasons))
    elif accepting and unwaived_kernels:
        names = join_names(demangle(kernel) for kernel in unwaived_kernels[:50])
        finding = replace(
            finding,
            message=f"{finding.message}\nnot waived: {names}",
            kernels=tuple(dict.fromkeys(unwaived_kernels)),
        )
    return finding, accepting


def _match(candidates: Sequence[Waiver], finding: Finding, arch: Arch | None) -> _Match:
    """Compare a finding with the waivers. `arch` is None for a finding that has no archs."""
    waivers = [waiver for waiver in candidates if _covers_arch(waiver, arch)]
    if not waivers:
        return _Match([])
    for_all_kernels = [waiver for waiver in waivers if not waiver.kernels]
    if for_all_kernels:
        return _Match(for_all_kernels)

    accepting = []
    unwaived_kernels = []
    for kernel in finding.kernels:
        first_match = next((waiver for waiver in waivers if _covers_kernel(waiver, kernel)), None)
        if first_match is None:
            unwaived_kernels.append(kernel)
        elif first_match not in accepting:
            accepting.append(first_match)
    return _Match(accepting, unwaived_kernels)


def _covers_rule_and_path(waiver: Waiver, finding: Finding) -> bool:
    if waiver.rule != finding.rule:
        return False
    return not waiver.paths or any(path_matches(finding.path, path) for path in waiver.paths)


def _covers_arch(waiver: Waiver, arch: Arch | None) -> bool:
    if not waiver.archs:
        return True
    if arch is None:
        return False
    return any(waived.capability == arch.capability for waived in waiver.archs)


def _covers_kernel(waiver: Waiver, kernel: str) -> bool:
    """Match a kernel's symbol, or its name with or without namespaces and template arguments."""
    qualified_name = plain_name(kernel)
    names = [kernel, qualified_name, qualified_name.rpartition("::")[2]]
    if any("<" in pattern for pattern in waiver.kernels):
        names.append(demangle(kernel))
    return any(fnmatchcase(name, pattern) for name, pattern in product(names, waiver.kernels))


def suggest_waiver(finding: Finding, wheel_name: str) -> str:
    """Write the narrowest `allow` entry that accepts a finding, in this build and later ones."""
    entries = [f"rule: {finding.rule}"]
    if finding.path != wheel_name and len(finding.paths) <= _MAX_PATHS:
        patterns = list(dict.fromkeys(_stable_pattern(path) for path in finding.paths))
        entries.append(f"path: {json.dumps(patterns if len(patterns) > 1 else patterns[0])}")
    kernels = sorted({plain_name(kernel) for kernel in finding.kernels})
    if 0 < len(kernels) <= _MAX_KERNELS:
        entries.append(f"kernels: {json.dumps(kernels)}")
    if finding.archs:
        archs = ", ".join(str(arch) for arch in finding.archs)
        entries.append(f"archs: [{archs}]")
    entries.append("reason: WHY")
    return "{" + ", ".join(entries) + "}"


def _stable_pattern(path: str) -> str:
    """Return a pattern that matches this path, and the same file in the next build."""
    escaped = re.sub(r"([*?[])", r"[\1]", path)
    return _VARYING_PART.sub("*", escaped)
