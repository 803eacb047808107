"""List every input of an nvcc compile, from the notes that trace.c writes during the compile."""

from __future__ import annotations

import os
import re
import subprocess
from pathlib import Path
from typing import NamedTuple

_TRACE_FILE = "trace"

# Each note starts with one of these letters. trace.c uses the same letters.
_READ = "r"
_LOOKED_FOR = "l"
_PROGRAM = "x"
_VARIABLE = "v"
_WRITTEN = "w"
_UNTRACEABLE = "?"
_NOTE_KINDS = (_READ, _LOOKED_FOR, _PROGRAM, _VARIABLE, _WRITTEN, _UNTRACEABLE)

_VIRTUAL_FOLDERS = ("/proc/", "/sys/", "/dev/")
# Compilers read these variables, but the values do not change the object. A search path matters
# only through the files that it leads to, and those files are in the key.
_HARMLESS_VARIABLES = re.compile(
    r"PATH|(LD_)?LIBRARY_PATH|CPATH|C(PLUS)?_INCLUDE_PATH|PWD|HOME|TE?MP(DIR)?|MAKEFLAGS"
    r"|LANG(UAGE)?|LC_\w+|TERM(_URLS)?|COLORTERM|COLUMNS|GCC_(COLORS|URLS)|NO_?COLOR"
)


class Inputs(NamedTuple):
    """These are the names of everything that one compile asked the system for."""

    read: list[str]
    """The compile opened these files, or tried to."""
    looked_for: list[str]
    """The compile checked whether these files exist, or resolved their links."""
    programs: list[str]
    variables: list[str]


class Activity(NamedTuple):
    """This is what one traced program did, also in nvcc's folder of temporary files."""

    inputs: Inputs
    temporary_read: set[str]
    temporary_written: set[str]


def build_tracer(compiler: str | None, library: Path) -> str | None:
    """Compile trace.c with the build's C compiler. Return the library, or None if that fails."""
    if compiler and not library.exists():
        source = Path(__file__).with_name("trace.c")
        subprocess.run([compiler, "-shared", "-fPIC", "-O1", "-o", library, source, "-ldl"])
    return str(library) if library.exists() else None


def preload_variable(tracer: str) -> dict[str, str]:
    """Return the variable that loads the tracer.

    The tracer is useful even without `start`: it keeps the sources' times out of cubins.
    """
    return {"LD_PRELOAD": f"{tracer} {os.environ.get('LD_PRELOAD', '')}".strip()}


def start(folder: Path) -> dict[str, str]:
    """Create an empty trace in `folder`. Return the variable that makes the tracer write to it."""
    trace_file = folder / _TRACE_FILE
    trace_file.write_bytes(b"")
    return {"PIPELINE_TRACE": str(trace_file)}


def read_inputs(folder: Path, outputs: set[str]) -> Inputs | None:
    """Read the trace of a whole nvcc command. The other files in `folder` are not inputs.

    Return None if the trace is incomplete, or if the compile wrote a file that is not in `outputs`.
    """
    activity = read_activity(folder, folder, outputs)
    # Every kernel file includes this header. If the trace lacks it, the preprocessor is statically
    # linked, and the tracer was not loaded into it.
    if activity and any(path.endswith("/cuda_runtime.h") for path in activity.inputs.read):
        return activity.inputs
    return None


def read_activity(folder: Path, temporary: Path, outputs: set[str]) -> Activity | None:
    """Read the trace in `folder`. Return None in the same cases as `read_inputs`."""
    trace_file = folder / _TRACE_FILE
    if not trace_file.exists():  # trace.c deletes the trace if it cannot write a note.
        return None
    notes: dict[str, set[str]] = {kind: set() for kind in _NOTE_KINDS}
    temporary_notes: dict[str, set[str]] = {kind: set() for kind in _NOTE_KINDS}
    for note in os.fsdecode(trace_file.read_bytes()).split("\0")[:-1]:
        kind, text = note[0], note[1:]
        if text.startswith(f"{temporary}/"):
            temporary_notes[kind].add(text)
        elif text not in outputs and not text.startswith(_VIRTUAL_FOLDERS):
            notes[kind].add(text)

    if notes[_WRITTEN] or notes[_UNTRACEABLE]:
        return None
    variables = [name for name in notes[_VARIABLE] if not _HARMLESS_VARIABLES.fullmatch(name)]
    inputs = Inputs(
        read=_without_folders(notes[_READ]),
        looked_for=_without_folders(notes[_LOOKED_FOR]),
        programs=sorted(notes[_PROGRAM]),
        variables=sorted(variables),
    )
    return Activity(inputs, temporary_notes[_READ], temporary_notes[_WRITTEN])


def add_inputs(folder: Path, inputs: Inputs | None) -> None:
    """Add one pass's inputs to the trace in `folder`. None means that they are not known."""
    notes = [f"{_UNTRACEABLE}a pass\0"]
    if inputs:
        notes = []
        for kind, texts in zip((_READ, _LOOKED_FOR, _PROGRAM, _VARIABLE), inputs, strict=True):
            notes += [f"{kind}{text}\0" for text in texts]
    trace_file = folder / _TRACE_FILE
    data = os.fsencode("".join(notes))
    try:
        descriptor = os.open(trace_file, os.O_WRONLY | os.O_APPEND)
    except FileNotFoundError:
        return  # The trace is incomplete already.
    # As in trace.c, use a single write, and let nobody use an incomplete trace.
    if os.write(descriptor, data) != len(data):
        trace_file.unlink(missing_ok=True)
    os.close(descriptor)


def _without_folders(paths: set[str]) -> list[str]:
    """Drop the folders. Only their files matter, and a build folder may have a random name."""
    return sorted(path for path in paths if not Path(path).is_dir())
