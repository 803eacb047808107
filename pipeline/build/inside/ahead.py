"""Use idle cores to compile a file for the later Pythons, while it compiles for this one.

The Pythons are built one after another, and a project often has only one file with bindings.
So the launcher guesses the command that each later Python's build will run, and runs it now.
That only fills the cache. The later build looks up its real command, and misses if the guess
was wrong.

The launcher waits for these compiles. So the build system cannot change their inputs.
"""

from __future__ import annotations

import json
import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event, Thread
from typing import NamedTuple

from . import host_files
from .job_slots import count_free_slots
from .nvcc_command import NvccCommand, with_nvcc_variables

AHEAD_VARIABLE = "PIPELINE_AHEAD"
"""This is set for a launcher that compiles ahead."""
PYTHONS_FILE = "pythons.json"
"""This file in the scratch folder has the job's `PythonFlags`, in the order of the builds."""

_OUTPUT_FLAGS = ("-o", "--output-file", "-MF", "--dependency-output")
_LIMITED_API = "Py_LIMITED_API"
_IDLE_CHECKS = 3
_SECONDS_BETWEEN_CHECKS = 0.5


class PythonFlags(NamedTuple):
    """Build systems put these in a compiler command. They differ between Python versions."""

    include_folder: str
    site_packages: str
    compiler_flags: dict[str, list[str]]
    """These follow the compiler's name in Python's own CC and CXX."""
    cflags: list[str]

    def setuptools_flags(self) -> list[list[str]]:
        """List the forms in which setuptools passes Python's flags, the longer ones first."""
        used = [flags for name, flags in self.compiler_flags.items() if name not in os.environ]
        return [[*flags, *self.cflags] for flags in [*used, []]]


class Command(NamedTuple):
    """The build system gave this command to a wrapper script."""

    script: str
    compiler: str
    arguments: list[str]
    source: Path
    env: dict[str, str]

    @property
    def is_nvcc(self) -> bool:
        return Path(self.compiler).name == "nvcc"


@contextmanager
def compiling_ahead(command: Command, scratch: Path, jobs: int, signal: Path) -> Iterator[None]:
    """Compile ahead during the `with` block, which runs the real command.

    Nothing starts until the file `signal` exists. It says that the cache has missed.
    """
    finished = Event()

    def run() -> None:
        while not signal.exists():
            if finished.wait(0.05):
                return
        guesses = _guess_commands(command, _read_pythons(scratch))
        if guesses and _wait_for_idle_core(scratch, jobs, finished):
            guesses = _without_shared_objects(command, guesses)
            _run_together(command, guesses[: count_free_slots(scratch, jobs)], scratch)

    thread = Thread(target=run)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()


def _wait_for_idle_core(scratch: Path, jobs: int, finished: Event) -> bool:
    """Return True when a core is idle, or False if the real command has finished before that."""
    if count_free_slots(scratch, jobs):
        return True
    # A busy build frees a slot between any two files. So a later slot must stay free for a while.
    idle_checks = 0
    while idle_checks < _IDLE_CHECKS:
        if finished.wait(_SECONDS_BETWEEN_CHECKS):
            return False
        idle_checks = idle_checks + 1 if count_free_slots(scratch, jobs) else 0
    return True


def _read_pythons(scratch: Path) -> list[PythonFlags]:
    return [PythonFlags(*fields) for fields in json.loads((scratch / PYTHONS_FILE).read_bytes())]


def _guess_commands(command: Command, pythons: list[PythonFlags]) -> list[list[str]]:
    """List the later Pythons' arguments, or none if they cannot be guessed."""
    arguments = NvccCommand(command.arguments).arguments
    for position, python in enumerate(pythons):
        if any(word.endswith(python.include_folder) for word in arguments):
            later_pythons = pythons[position + 1 :]
            break
    else:
        return []
    if not _can_guess(command, arguments, python):
        return []
    return [for_other_python(arguments, python, later) for later in later_pythons]


def _without_shared_objects(command: Command, guesses: list[list[str]]) -> list[list[str]]:
    """Drop each guess that can use the object of this command, or of an earlier guess."""
    arguments = NvccCommand(command.arguments).arguments
    if command.is_nvcc or host_files.includes_python(command.compiler, arguments):
        return guesses
    first_with_flags: dict[tuple[str, ...], list[str]] = {}
    for guess in (arguments, *guesses):
        flags = NvccCommand(host_files.without_idle_flags(guess)).key_arguments
        first_with_flags.setdefault(tuple(flags), guess)
    return list(first_with_flags.values())[1:]


def _can_guess(command: Command, arguments: list[str], python: PythonFlags) -> bool:
    text = " ".join(with_nvcc_variables(arguments))
    # An abi3 wheel serves the later Pythons too, so they are never built.
    if _LIMITED_API in text or _LIMITED_API.encode() in command.source.read_bytes():
        return False
    # The later Pythons' packages are not installed yet.
    if python.site_packages in text:
        return False
    # Two compilers would use the same temporary files.
    return "save-temps" not in text


def for_other_python(arguments: list[str], this: PythonFlags, other: PythonFlags) -> list[str]:
    """Return the arguments with the other Python's flags and headers."""
    for old, new in zip(this.setuptools_flags(), other.setuptools_flags(), strict=True):
        start = _find_run(old, arguments)
        if start is not None:
            arguments = [*arguments[:start], *new, *arguments[start + len(old) :]]
            break
    return [word.replace(this.include_folder, other.include_folder) for word in arguments]


def _find_run(words: list[str], arguments: list[str]) -> int | None:
    """Return the position at which the arguments have all these words in a row."""
    for start in range(len(arguments)):
        if words and arguments[start : start + len(words)] == words:
            return start
    return None


def with_outputs_in(folder: Path, arguments: list[str]) -> list[str]:
    """Return the arguments with their outputs in `folder`, and not among the build's files."""
    kept = []
    writes_depfile = False
    words = iter(arguments)
    for word in words:
        flag = word.partition("=")[0]
        if word in _OUTPUT_FLAGS:
            next(words, None)
        elif flag not in _OUTPUT_FLAGS and not word.startswith("-MF"):
            kept.append(word)
        writes_depfile |= flag == "--dependency-output" or word.startswith("-MF")
    depfile = ["-MF", str(folder / "ahead.d")] if writes_depfile else []
    return [*kept, *depfile, "-o", str(folder / "ahead.o")]


def _run_together(command: Command, guesses: list[list[str]], scratch: Path) -> None:
    """Run the commands through the launcher. If one fails, the real build will show the error."""
    env = command.env | {AHEAD_VARIABLE: "1"}
    with TemporaryDirectory(dir=scratch) as temporary:
        processes = []
        for number, guess in enumerate(guesses):
            folder = Path(temporary, str(number))
            folder.mkdir()
            words = [command.script, *with_outputs_in(folder, guess)]
            hidden = subprocess.DEVNULL
            processes.append(subprocess.Popen(words, env=env, stdout=hidden, stderr=hidden))
        for process in processes:
            process.wait()
