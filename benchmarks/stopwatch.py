"""Time a command, and say how busy the machine was with other work."""

import os
import resource
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Times:
    wall: float = 0
    cpu: float = 0
    """The CPU seconds of the child processes. A container's processes are not among them."""
    other_cpu: float = 0
    """The CPU seconds of every other process on the machine."""

    def __str__(self) -> str:
        return f"{self.wall:.1f} s ({self.cpu:.0f} CPU s, other work {self.other_cpu:.0f} CPU s)"


@contextmanager
def stopwatch() -> Iterator[Times]:
    """Yield the times of the `with` block. They are filled in when it ends."""
    times = Times()
    wall, cpu, busy = time.monotonic(), _children_seconds(), _busy_seconds()
    yield times
    times.wall = time.monotonic() - wall
    times.cpu = _children_seconds() - cpu
    times.other_cpu = max(0, _busy_seconds() - busy - times.cpu)


def _children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _busy_seconds() -> float:
    user, nice, system = Path("/proc/stat").read_text().split()[1:4]
    return (int(user) + int(nice) + int(system)) / os.sysconf("SC_CLK_TCK")
