"""Keep a kernel file's object, and find it again without running any part of nvcc.

An object is kept with all that its compile asked the system for: each file that was read, each
that was looked for, each program and each variable. It is used again only while all of those give
the same answers. The include folders may differ, as they do from one Python to the next, provided
that every header's name still leads to the same files.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from .nvcc_command import NvccCommand
from .store import Store, digest
from .trace import Inputs

_FORMAT = 3
# One command has several sets of inputs if it reads Python.h: one for each Python.
_MOST_SETS_OF_INPUTS = 12
_LARGEST_PROGRAM_TO_HASH = 4 << 20
# A file's time and the machine's processor reach the compiler by no path and no variable.
_FILE_TIME = b"__TIMESTAMP__"
_THIS_MACHINE = re.compile(r"[= ]native\b")


def can_be_kept(command: NvccCommand) -> bool:
    unseen = _THIS_MACHINE.search(command.flags) or _FILE_TIME.decode() in command.flags
    return "output" in command.named and not unseen


def command_key(command: NvccCommand, toolchain: str) -> str:
    return digest([_FORMAT, toolchain, command.identity])


def restore(command: NvccCommand, key: str, store: Store) -> bool:
    """Write the object, and the dependency file, if they are in the store."""
    for inputs in _known_inputs(key, store):
        state = _state(command, key, inputs)
        content = store.load(state) if state else None
        if content is not None:
            Path(command.named["output"]).write_bytes(content)
            if "depfile" in command.named:
                _write_depfile(command, inputs)
            return True
    return False


def keep(command: NvccCommand, key: str, inputs: Inputs, store: Store) -> bool:
    state = _state(command, key, inputs)
    output = Path(command.named["output"])
    if not state or not output.is_file():
        return False
    store.save(state, output.read_bytes())
    others = [each for each in _known_inputs(key, store) if each != inputs]
    store.save(key, json.dumps([inputs, *others][:_MOST_SETS_OF_INPUTS]).encode())
    return True


def _known_inputs(key: str, store: Store) -> list[Inputs]:
    """The newest first."""
    return [Inputs(*each) for each in json.loads(store.load(key) or b"[]")]


def _write_depfile(command: NvccCommand, inputs: Inputs) -> None:
    names = [command.named.get("target", command.named["output"])]
    names += [path for path in inputs.read if os.access(path, os.F_OK)]
    target, *files = (re.sub(r"[ #]", r"\\\g<0>", name).replace("$", "$$") for name in names)
    Path(command.named["depfile"]).write_bytes(os.fsencode(f"{target}: {' '.join(files)}\n"))


def _state(command: NvccCommand, key: str, inputs: Inputs) -> str | None:
    """A digest of what the inputs are now. None if something else decides the object too."""
    # GCC asks for this only to expand __DATE__ or __TIME__, and without it reads the clock.
    if "SOURCE_DATE_EPOCH" in inputs.variables and "SOURCE_DATE_EPOCH" not in os.environ:
        return None
    contents = {}
    for path in inputs.read:
        with suppress(OSError), open(path, "rb") as file:  # noqa: PTH123 (Path drops a `./`)
            data = file.read()
            if _FILE_TIME in data:
                return None
            contents[path] = hashlib.sha256(data).hexdigest()
    found = {path: os.path.realpath(path) for path in inputs.looked_for if os.access(path, os.F_OK)}
    programs = list(map(_program, inputs.programs))
    variables = {name: os.environ.get(name) for name in inputs.variables}
    findable = list(_findable(command.folders, _names([*inputs.read, *inputs.looked_for])))
    return digest([key, contents, found, programs, variables, findable])


def _program(name: str) -> list[object]:
    """A large one is a part of a compiler, whose version is in the key."""
    path = Path(name)
    size = path.stat().st_size if path.is_file() else None
    is_small = size is not None and size <= _LARGEST_PROGRAM_TO_HASH
    content = hashlib.sha256(path.read_bytes()).hexdigest() if is_small else size
    return [name, content, shutil.which(path.name.rpartition("-")[2] or path.name)]


def _names(paths: list[str]) -> set[str]:
    """Every way in which the source may have spelt one of these paths."""
    names: set[str] = set()
    for name in paths:
        while name and name not in names:
            names.add(name)
            name = name.partition("/")[2]
    return names


def _findable(folders: list[tuple[str, str]], names: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Each file that one of the names could lead to, in the order of the search.

    A folder that has none leaves no trace, and so another Python's `-I` changes nothing.
    """
    by_first_part: dict[str, list[str]] = {}
    for name in names:
        by_first_part.setdefault(name.partition("/")[0], []).append(name)
    for kind, folder in folders:
        with suppress(FileNotFoundError, NotADirectoryError):
            entries = {".", "..", *(entry.name for entry in os.scandir(folder))}
            for first in sorted(entries & by_first_part.keys()):
                paths = (f"{folder}/{name}" for name in sorted(by_first_part[first]))
                yield from ((kind, path) for path in paths if os.path.isfile(path))  # noqa: PTH113
