"""Identify this machine's CPU, for the cache key of a compile with `-march=native`."""

from __future__ import annotations

import re
from pathlib import Path

NATIVE_CPU_FLAG = re.compile(r"-m(?:arch|cpu|tune)=native\b")
_CPU_INFO = Path("/proc/cpuinfo")
# These lines decide what `native` means, on x86 and on Arm. The others change from run to run.
_LASTING_LINE = re.compile(
    r"(?m)^(?:vendor_id|cpu family|model|stepping|cache size|flags|Features"
    r"|CPU (?:implementer|architecture|variant|part|revision))\s*:.*"
)


def describe_cpu() -> list[str] | None:
    """Return the CPU's model and features, or None if this system does not list them."""
    if not _CPU_INFO.exists():
        return None
    lines = _LASTING_LINE.findall(_CPU_INFO.read_text(encoding="utf-8", errors="replace"))
    return sorted(set(lines)) or None
