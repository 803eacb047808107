"""What a rule reports."""

from collections.abc import Iterable
from dataclasses import dataclass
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
    kernels: tuple[str, ...] | None = None
    """Mangled: every kernel that is at fault. None where they are not all known."""
    waived: str | None = None
    """The reason of the waiver that made a note of it."""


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
