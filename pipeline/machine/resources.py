"""Find how many cores, and how much memory and disk space, this process can use.

The limits of a container (its cgroups) are included.
"""

import math
import os
import shutil
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_PROC = Path("/proc/self")
# The types of file system, as /proc/self/mountinfo names them.
_CGROUP_V1 = "cgroup"
_CGROUP_V2 = "cgroup2"


def usable_cores(proc: Path = _PROC) -> int:
    """Return the number of cores that this process can use."""
    if hasattr(os, "sched_getaffinity"):
        limits = [len(os.sched_getaffinity(0))]
    else:
        limits = [os.cpu_count() or 1]
    for cgroup in _cgroup_folders(proc, "cpu"):
        # Version 2 has the quota and its period in one file. Version 1 has a file for each.
        numbers = _read_limits(cgroup, "cpu.max")
        if not numbers:
            numbers = _read_limits(cgroup, "cpu.cfs_quota_us", "cpu.cfs_period_us")
        if len(numbers) == 2:
            quota, period = numbers
            limits.append(math.ceil(quota / period))
    return min(limits)


def usable_memory(proc: Path = _PROC) -> int:
    """Return the bytes of memory that this process can use."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for cgroup in _cgroup_folders(proc, "memory"):
        limits += _read_limits(cgroup, "memory.max", "memory.limit_in_bytes")
    return min(limits)


def free_disk(folder: Path) -> int:
    """Return the free bytes on the disk of `folder`. The folder does not have to exist yet."""
    return shutil.disk_usage(nearest_existing_path(folder)).free


def nearest_existing_path(path: Path) -> Path:
    """Return `path` if it exists, or else its nearest parent that exists."""
    path = path.absolute()
    # Path.exists would raise an error for a path that this user is not allowed to see.
    while not os.path.exists(path):  # noqa: PTH110
        path = path.parent
    return path


def _cgroup_folders(proc: Path, controller: str) -> Iterator[Path]:
    """List the folders of this process's cgroup and of its parents. Each may set a limit."""
    cgroups = _process_cgroups(proc, controller)
    for line in _read_if_possible(proc / "mountinfo").splitlines():
        fields = line.split()
        mount_root, mount_point = fields[3], Path(fields[4])
        file_system, mount_options = fields[-3], fields[-1]
        if file_system not in cgroups:
            continue
        if file_system == _CGROUP_V1 and controller not in mount_options.split(","):
            continue

        cgroup = cgroups[file_system]
        if cgroup.is_relative_to(mount_root):
            relative = cgroup.relative_to(mount_root)
        else:
            # A container's mount starts at the container's cgroup, even if the paths do not match.
            relative = PurePosixPath()
        for folder in (relative, *relative.parents):
            yield mount_point / folder


def _process_cgroups(proc: Path, controller: str) -> dict[str, PurePosixPath]:
    """Return the path of this process's cgroup for a controller, by type of file system."""
    cgroups = {}
    for line in _read_if_possible(proc / "cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers:
            cgroups[_CGROUP_V2] = PurePosixPath(path)
        elif controller in controllers.split(","):
            cgroups[_CGROUP_V1] = PurePosixPath(path)
    return cgroups


def _read_limits(cgroup: Path, *file_names: str) -> list[int]:
    """List the numbers in a cgroup's files. Skip `max` and -1, which mean "no limit"."""
    limits = []
    for name in file_names:
        words = _read_if_possible(cgroup / name).split()
        limits += [int(word) for word in words if word.isdecimal()]
    return limits


def _read_if_possible(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""
