"""What a rule reports."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

from pipeline.cuda.arch import Arch

Severity = Literal["error", "warning", "note"]


@dataclass(frozen=True)
class Finding:
    rule: str
    severity: Severity
    """An error: some user whom the wheel claims to serve will fail. A warning: they might."""
    path: str
    """The member at fault; the wheel's own name where it is no one member."""
    message: str
    fix: str
    archs: tuple[Arch, ...] = ()
    kernels: tuple[str, ...] = ()
    """Mangled: every kernel that is at fault."""
    waived: str | None = None
    """The reason of the waiver that made a note of it."""
    also_in: tuple[str, ...] = ()
    """The other members that have the same fault."""
    shared: str | None = None
    """The message for all members with this cause, where their own differ in more than the name."""

    @property
    def paths(self) -> tuple[str, ...]:
        return (self.path, *self.also_in)


def one_for_each_cause(findings: Iterable[Finding]) -> list[Finding]:
    """Merge the findings that say the same of several members. A waived one stays as it is."""
    groups: dict[object, list[Finding]] = {}
    for finding in findings:
        name = finding.path.rpartition("/")[2]
        said = finding.shared or finding.message.removeprefix(finding.path).removeprefix(name)
        cause = replace(finding, path="", message=said, also_in=())
        groups.setdefault(finding if finding.waived else cause, []).append(finding)
    merged = []
    for first, *others in groups.values():
        if others:
            paths = dict.fromkeys(path for each in (first, *others) for path in each.paths)
            first = replace(first, message=first.shared or first.message, also_in=tuple(paths)[1:])
        merged.append(first)
    return merged


def listed(names: Iterable[object], most: int = 4) -> str:
    """`a, b and c`; or `a, b, c, d and 3 more`."""
    words = list(dict.fromkeys(map(str, names)))
    if len(words) > most:
        words[most:] = [f"{len(words) - most} more"]
    return " and ".join(filter(None, (", ".join(words[:-1]), *words[-1:])))


def in_bytes(size: int) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return f"{size} B"
