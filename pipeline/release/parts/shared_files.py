"""Find a file that two parts would both install. pip overwrites it, and says nothing."""

import re
import zipfile
from collections.abc import Mapping, Sequence
from importlib.metadata import PathDistribution
from itertools import combinations
from pathlib import Path

from pipeline.errors import ReleaseError
from pipeline.formatting import join_names
from pipeline.plan.job import Job
from pipeline.plan.parts import go_together

_DATA_FOLDER = re.compile(r"[^/]+\.data/([^/]+)/(.+)")
# Where each kind of `.data` goes, as a path from site-packages. Headers get a folder of their own.
_DATA_TARGETS = {"purelib": "", "platlib": "", "scripts": "../../../bin/", "data": "../../../"}


def require_no_shared_file(
    jobs: Sequence[Job], wheels_by_job: Mapping[str, Sequence[Path]]
) -> None:
    """Even an identical file counts, because uninstalling one part would delete it."""
    files: dict[str, set[str]] = {}
    for job in jobs:
        files[job.id] = set().union(*map(list_installed_files, wheels_by_job[job.id]))
    for job, other in combinations(jobs, 2):
        shared = sorted(files[job.id] & files[other.id]) if go_together(job, other) else []
        if shared:
            names = join_names(name.removeprefix("../../../") for name in shared)
            raise ReleaseError(
                f"{job.distribution} and {other.distribution} both install {names}",
                f"keep each file in one of the parts {job.part} and {other.part}",
            )


def list_installed_files(wheel: Path) -> set[str]:
    """List the paths that installing the wheel writes, from site-packages."""
    paths = set()
    with zipfile.ZipFile(wheel) as archive:
        for name in archive.namelist():
            if data := _DATA_FOLDER.fullmatch(name):
                if data[1] in _DATA_TARGETS:
                    paths.add(_DATA_TARGETS[data[1]] + data[2])
            elif re.fullmatch(r"[^/]+\.dist-info/entry_points\.txt", name):
                dist_info = zipfile.Path(archive, name).parent
                for entry in PathDistribution(dist_info).entry_points:  # type: ignore[arg-type]
                    if entry.group in ("console_scripts", "gui_scripts"):
                        paths.add(_DATA_TARGETS["scripts"] + entry.name)
            else:
                paths.add(name)
    return {path for path in paths if not path.endswith("/")}
