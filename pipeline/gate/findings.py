"""Define Finding, which is what a rule reports, and the formatting that messages share."""

import posixpath
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

from pipeline.cuda.arch import Arch

Severity = Literal["error", "warning", "note"]


@dataclass(frozen=True)
class Finding:
    """One problem that a rule found in a wheel."""

    rule: str
    severity: Severity
    """An error means that the wheel will fail for some of the users that it claims to support.

    A warning means that it might. A note is a waived finding, or something that was not checked.
    """
    path: str
    """The file in the wheel that has the problem. If there is no such file, the wheel's name."""
    message: str
    fix: str
    archs: tuple[Arch, ...] = ()
    """The archs on which the problem occurs."""
    kernels: tuple[str, ...] = ()
    """The mangled names of all affected kernels."""
    waived: str | None = None
    """If a waiver accepted this finding, the reason that the waiver gives."""
    also_in: tuple[str, ...] = ()
    """The other files in the wheel that have the same problem."""
    shared: str | None = None
    """The message to show if this finding is merged with others that have the same cause.

    A rule needs to set this only if their messages differ in more than the file name.
    """

    @property
    def paths(self) -> tuple[str, ...]:
        """All files that have the problem."""
        return (self.path, *self.also_in)


def merge_by_cause(findings: Iterable[Finding]) -> list[Finding]:
    """Merge the findings that report the same problem in several files. Skip waived findings."""
    groups: dict[Finding, list[Finding]] = {}
    for finding in findings:
        key = finding if finding.waived else _without_file(finding)
        groups.setdefault(key, []).append(finding)
    return [_merge(group) for group in groups.values()]


def _without_file(finding: Finding) -> Finding:
    """Remove the file from a finding, and from the start of its message."""
    file_name = posixpath.basename(finding.path)
    message = finding.shared or finding.message.removeprefix(finding.path).removeprefix(file_name)
    return replace(finding, path="", message=message, also_in=())


def _merge(group: list[Finding]) -> Finding:
    first = group[0]
    if len(group) == 1:
        return first
    paths: list[str] = []
    for finding in group:
        paths += finding.paths
    unique_paths = tuple(dict.fromkeys(paths))
    return replace(first, message=first.shared or first.message, also_in=unique_paths[1:])
