"""The cores, memory and disk that this process may use, inside a container too."""

import math
import os
import shutil
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_PROC = Path("/proc/self")


def cores(proc: Path = _PROC) -> int:
    affinity = getattr(os, "sched_getaffinity", None)
    limits = [len(affinity(0)) if affinity else os.cpu_count() or 1]
    for group in _cgroups(proc, "cpu"):
        quota = _numbers(group, "cpu.max") or _numbers(
            group, "cpu.cfs_quota_us", "cpu.cfs_period_us"
        )
        if len(quota) == 2:
            limits.append(math.ceil(quota[0] / quota[1]))
    return min(limits)


def memory(proc: Path = _PROC) -> int:
    """In bytes."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for group in _cgroups(proc, "memory"):
        limits += _numbers(group, "memory.max", "memory.limit_in_bytes")
    return min(limits)


def free_disk(folder: Path) -> int:
    """The bytes that can be written where `folder` is, or would be."""
    return shutil.disk_usage(nearest_folder(folder)).free


def nearest_folder(folder: Path) -> Path:
    folder = folder.absolute()
    return next(path for path in (folder, *folder.parents) if os.path.exists(path))  # noqa: PTH110


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""


def _numbers(group: Path, *names: str) -> list[int]:
    """The limits in these files, where `max` and -1 mean none."""
    return [int(word) for name in names for word in _text(group / name).split() if word.isdecimal()]


def _cgroups(proc: Path, controller: str) -> Iterator[Path]:
    """The folders of this process's cgroup and its ancestors, since each may set a limit."""
    paths = {}
    for line in _text(proc / "cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            paths["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for line in _text(proc / "mountinfo").splitlines():
        fields = line.split()
        root, mount, kind, options = fields[3], Path(fields[4]), fields[-3], fields[-1]
        if kind in paths and (kind == "cgroup2" or controller in options.split(",")):
            # A container's mount starts at its own cgroup, which the path may not say.
            own = paths[kind]
            inside = own.relative_to(root) if own.is_relative_to(root) else PurePosixPath()
            yield from (mount / part for part in (inside, *inside.parents))
