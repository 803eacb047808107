"""Learn every input of a compile, from the notes that trace.c makes while it runs."""

from __future__ import annotations

import os
import re
import subprocess
from pathlib import Path
from typing import NamedTuple

_NO_FILES = ("/proc/", "/sys/", "/dev/")
# These are read, and do not change the object. The search paths are covered by what they lead to.
_HARMLESS = re.compile(
    r"PATH|(LD_)?LIBRARY_PATH|CPATH|C(PLUS)?_INCLUDE_PATH|PWD|HOME|TE?MP(DIR)?|MAKEFLAGS"
    r"|LANG(UAGE)?|LC_\w+|TERM(_URLS)?|COLORTERM|COLUMNS|GCC_(COLORS|URLS)|NO_?COLOR"
)


class Inputs(NamedTuple):
    read: list[str]
    """Files that were opened, or that would have been if they were there."""
    looked_for: list[str]
    programs: list[str]
    variables: list[str]


def build_tracer(compiler: str | None, library: Path) -> str | None:
    """Compile trace.c with the build's own C compiler. None where that fails."""
    if compiler and not library.exists():
        source = Path(__file__).with_name("trace.c")
        subprocess.run([compiler, "-shared", "-fPIC", "-O1", "-o", library, source, "-ldl"])
    return str(library) if library.exists() else None


def preload(tracer: str) -> dict[str, str]:
    """Return the variable that loads it. That alone keeps the files' times out of cubins."""
    return {"LD_PRELOAD": f"{tracer} {os.environ.get('LD_PRELOAD', '')}".strip()}


def start(folder: Path) -> dict[str, str]:
    """Return the variable with which a command leaves its notes in `folder`."""
    (folder / "trace").write_bytes(b"")
    return {"PIPELINE_TRACE": str(folder / "trace")}


def read_inputs(folder: Path, outputs: set[str]) -> Inputs | None:
    """`folder` also holds the compile's temporary files.

    Return None if the notes are not the whole story, or if it wrote more than the `outputs`.
    """
    if not (folder / "trace").exists():
        return None
    notes: dict[str, set[str]] = {letter: set() for letter in "rlxvw?"}
    for note in os.fsdecode((folder / "trace").read_bytes()).split("\0")[:-1]:
        letter, text = note[0], note[1:]
        if text not in outputs and not text.startswith((f"{folder}/", *_NO_FILES)):
            notes[letter].add(text)
    # Every kernel file includes this. If nobody was seen reading it, the preprocessor is static.
    saw_preprocessor = any(path.endswith("/cuda_runtime.h") for path in notes["r"])
    if notes["w"] or notes["?"] or not saw_preprocessor:
        return None
    return Inputs(
        read=_without_folders(notes["r"]),
        looked_for=_without_folders(notes["l"]),
        programs=sorted(notes["x"]),
        variables=sorted(name for name in notes["v"] if not _HARMLESS.fullmatch(name)),
    )


def _without_folders(paths: set[str]) -> list[str]:
    """A folder matters only through the files in it, and a build's may have a random name."""
    return sorted(path for path in paths if not Path(path).is_dir())
