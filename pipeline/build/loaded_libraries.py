"""Find the libraries that a wheel's tests have loaded from this machine, for `clean-test`.

The gate sees the libraries that a binary links. Only the loader sees those that the code opens at
run time, so glibc's loader is asked to write a log.
"""

import os
import re
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from pipeline.cuda.libraries import is_driver_library
from pipeline.errors import BuildError
from pipeline.gate.policy import all_policies
from pipeline.plan.job import Job

_REQUEST = re.compile(
    r"file=(?P<name>.+) \[\d+\];  (?:needed|dynamically loaded) by (?P<by>.+) \[\d+\]"
)
_ATTEMPT = re.compile(r"trying file=(?P<path>.+)")
_SUCCESS = re.compile(r"file=.+ \[\d+\];  generating link map")
# These open a library for Python code. ctypes is a part of some interpreters.
_OPENS_FOR_PYTHON = re.compile(r"_ctypes\..*|_cffi_backend\..*|(lib)?python[\d.]*t?(\.so[.\d]*)?")
_PART_OF_PYTHON = re.compile(r".*\.(cpython-[^.]+|abi3t?)\.so|libpython3.*")


@dataclass(frozen=True)
class Load:
    """One library that the loader has loaded."""

    path: Path
    by: Path
    """The file that links or opens the library."""
    is_opened: bool


def loader_log_variables(folder: Path) -> dict[str, str]:
    """Return the variables with which each process writes a log into `folder`."""
    folder.mkdir()
    return {"LD_DEBUG": "files,libs", "LD_DEBUG_OUTPUT": str(folder / "process")}


def require_no_machine_libraries(
    logs: Path, wheel: Path, job: Job, own_folders: Iterable[Path]
) -> None:
    """Raise BuildError if the wheel's code has loaded a library that a user may not have.

    `own_folders` hold the test's environment.
    """
    loads = [load for log in sorted(logs.iterdir()) for load in read_loads(log)]
    if not loads:
        raise BuildError(
            "clean-test cannot see which libraries the test loads, because the loader wrote no log",
            "run the test on a system with glibc, or turn clean-test off",
        )
    with zipfile.ZipFile(wheel) as archive:
        wheels_files = {Path(name).name for name in archive.namelist()}
    folders = [folder.resolve() for folder in own_folders]

    def is_in_environment(path: Path) -> bool:
        # The file itself may be a link into the installer's cache.
        return any(path.parent.resolve().is_relative_to(folder) for folder in folders)

    problems = set()
    for load in loads:
        if is_in_environment(load.path) or _every_user_has(load.path.name, job):
            continue
        if load.by.name in wheels_files and is_in_environment(load.by):
            problems.add(f"{load.by.name} loads {load.path}")
        elif load.is_opened and _OPENS_FOR_PYTHON.fullmatch(load.by.name):
            problems.add(f"Python code opens {load.path}")
    if problems:
        heading = "the test has used libraries of this machine, which a user may not have:"
        raise BuildError(
            "\n".join([heading, *sorted(problems)]),
            "put each library into the wheel, or require it with cuda-libs or pip-libs."
            " If users must install it themselves, list it in repair.exclude",
        )


def read_loads(log: Path) -> Iterator[Load]:
    """List what one log has loaded. A forked process writes to the log of its parent."""
    pending: dict[str, Load] = {}
    for line in os.fsdecode(log.read_bytes()).splitlines():
        process, _, text = (part.strip() for part in line.partition(":"))
        if request := _REQUEST.match(text):
            is_opened = "dynamically loaded by" in text
            pending[process] = Load(Path(request["name"]), Path(request["by"]), is_opened)
        elif process not in pending:
            continue
        elif attempt := _ATTEMPT.fullmatch(text):
            load = pending[process]
            pending[process] = Load(Path(attempt["path"]), load.by, load.is_opened)
        elif _SUCCESS.fullmatch(text):
            load = pending.pop(process)
            # A relative path starts at the folder in which the test runs.
            if load.path.is_absolute():
                yield load


def _every_user_has(library: str, job: Job) -> bool:
    if is_driver_library(library) or _PART_OF_PYTHON.fullmatch(library):
        return True
    for glob in job.settings.repair.exclude:
        if fnmatchcase(library, glob) or fnmatchcase(library, f"{glob}.*"):
            return True
    return all_policies("manylinux", job.machine)[-1].supplies(library)
