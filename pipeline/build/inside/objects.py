"""Cache nvcc's objects, and restore them without running any part of nvcc.

The tracer lists a compile's inputs: each file that it read or looked for, each program that it
ran, and each variable that it read. A cached object is used only if none of these has changed.
The include folders may differ, as they do between Python versions, if every header name still
leads to the same files.

The store holds two kinds of entry:

- The *command key* is a hash of the command. Its entry has the lists of inputs seen so far.
- The *object key* is a hash of the command key and the inputs' contents. Its entry is the object.

`passes.py` keeps the outputs of single passes of nvcc in the same way.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from .native_cpu import NATIVE_CPU_FLAG, describe_cpu
from .nvcc_command import IncludeFolder, NvccCommand
from .store import Store, digest
from .trace import Inputs

_FORMAT = 4
# A command that reads Python.h has one list of inputs for each Python version.
_MAX_INPUT_LISTS = 12
_LARGEST_PROGRAM_TO_HASH = 4 << 20
# The tracer cannot see these inputs: a file's modification time, and this machine's CPU or GPU.
_TIMESTAMP_MACRO = b"__TIMESTAMP__"
_NATIVE_ARCH = re.compile(r"[= ]native\b")

OBJECT = "object"
"""The object has this name among a command's outputs."""


class Outputs(NamedTuple):
    files: dict[str, bytes]
    inputs: Inputs
    """The files were made from these."""


def is_cacheable(command: NvccCommand) -> bool:
    """Return whether the command names its output, and has no flag with an untraceable input."""
    # The key can hold the CPU that `native` stands for, but not the GPU.
    flags = NATIVE_CPU_FLAG.sub("", command.flags) if _native_cpu(command) else command.flags
    if _NATIVE_ARCH.search(flags) or _TIMESTAMP_MACRO.decode() in command.flags:
        return False
    return bool(command.output)


def command_key(command: NvccCommand, toolchain: str, shared: bool) -> str:
    """`shared` is the recipe's `share-across-pythons`, which can change the object."""
    return digest([_FORMAT, toolchain, shared, command.identity, *_native_cpu(command)])


def _native_cpu(command: NvccCommand) -> list[str]:
    """Describe this machine's CPU if the command compiles for it."""
    if not NATIVE_CPU_FLAG.search(command.flags):
        return []
    return describe_cpu() or []


def find(key: str, folders: list[IncludeFolder], store: Store) -> Outputs | None:
    """Return the outputs of a command whose inputs are unchanged, or None on a miss."""
    for inputs in _load_input_lists(key, store):
        object_key = _object_key(folders, key, inputs)
        files = store.load_files(object_key) if object_key else None
        if files is not None:
            return Outputs(files, inputs)
    return None


def keep(key: str, folders: list[IncludeFolder], outputs: Outputs, store: Store) -> bool:
    """Cache the outputs of a command that has just run. Return False if they cannot be cached."""
    object_key = _object_key(folders, key, outputs.inputs)
    if not object_key:
        return False
    store.save_files(object_key, outputs.files)
    older_lists = [older for older in _load_input_lists(key, store) if older != outputs.inputs]
    input_lists = [outputs.inputs, *older_lists][:_MAX_INPUT_LISTS]
    store.save(key, json.dumps(input_lists).encode())
    return True


def restore(command: NvccCommand, key: str, store: Store, marker: Path) -> bool:
    """Write the cached object and its dependency file. Return False on a miss.

    Also create the empty file `marker`, if it existed when the object was saved.
    """
    assert command.output
    outputs = find(key, command.include_folders, store)
    if not outputs:
        return False
    Path(command.output).write_bytes(outputs.files[OBJECT])
    if marker.name in outputs.files:
        marker.touch()
    if command.depfile:
        target = command.depfile_target or command.output
        _write_depfile(Path(command.depfile), target, outputs.inputs)
    return True


def save(command: NvccCommand, key: str, inputs: Inputs, store: Store, marker: Path) -> bool:
    """Cache the object that nvcc has just written. Return False if it cannot be cached."""
    assert command.output
    output = Path(command.output)
    if not output.is_file():
        return False
    files = {OBJECT: output.read_bytes()}
    if marker.exists():
        files[marker.name] = b""
    return keep(key, command.include_folders, Outputs(files, inputs), store)


def _load_input_lists(key: str, store: Store) -> list[Inputs]:
    """Return the inputs of the command's earlier compiles, newest first."""
    stored = json.loads(store.load(key) or b"[]")
    return [Inputs(*fields) for fields in stored]


def _write_depfile(depfile: Path, target: str, inputs: Inputs) -> None:
    files = [_escape_for_make(path) for path in inputs.read if os.access(path, os.F_OK)]
    rule = f"{_escape_for_make(target)}: {' '.join(files)}\n"
    depfile.write_bytes(os.fsencode(rule))


def _escape_for_make(path: str) -> str:
    return path.replace(" ", "\\ ").replace("#", "\\#").replace("$", "$$")


def _object_key(folders: list[IncludeFolder], key: str, inputs: Inputs) -> str | None:
    """Hash the current state of the inputs. Return None if the object also depends on a time."""
    # GCC reads this variable only for __DATE__ or __TIME__. If it is unset, GCC uses the clock.
    if "SOURCE_DATE_EPOCH" in inputs.variables and "SOURCE_DATE_EPOCH" not in os.environ:
        return None
    file_hashes = {}
    for path in inputs.read:
        with suppress(OSError), open(path, "rb") as file:  # noqa: PTH123 (Path drops a `./`)
            data = file.read()
            if _TIMESTAMP_MACRO in data:
                return None
            file_hashes[path] = hashlib.sha256(data).hexdigest()
    existing = [path for path in inputs.looked_for if os.access(path, os.F_OK)]
    real_paths = {path: os.path.realpath(path) for path in existing}
    programs = [_identify_program(program) for program in inputs.programs]
    variables = {name: os.environ.get(name) for name in inputs.variables}
    header_names = _possible_include_names([*inputs.read, *inputs.looked_for])
    headers = _find_headers(folders, header_names)
    return digest([key, file_hashes, real_paths, programs, variables, headers])


def _identify_program(program: str) -> list[object]:
    """Return a program's path, its hash, and the program that PATH gives for its short name.

    A large program gets its size instead of a hash. It is part of a compiler, and the compiler's
    version is in the command key.
    """
    path = Path(program)
    content: str | int | None = None
    if path.is_file():
        content = path.stat().st_size
        if content <= _LARGEST_PROGRAM_TO_HASH:
            content = hashlib.sha256(path.read_bytes()).hexdigest()
    short_name = path.name.rpartition("-")[2] or path.name  # `as` for `x86_64-linux-gnu-as`
    return [program, content, shutil.which(short_name)]


def _possible_include_names(paths: list[str]) -> set[str]:
    """Return every name by which a source may have included one of these paths.

    For `/usr/a.h`, the names are `/usr/a.h`, `usr/a.h` and `a.h`.
    """
    names: set[str] = set()
    for name in paths:
        while name and name not in names:
            names.add(name)
            name = name.partition("/")[2]
    return names


def _find_headers(folders: list[IncludeFolder], names: Iterable[str]) -> list[tuple[str, str]]:
    """List each file that one of the names could lead to, with its folder's origin.

    The files are in search order. A folder with no such file adds nothing to the list. So the `-I`
    for another Python version does not change the key.
    """
    names_by_first_part: dict[str, list[str]] = {}
    for name in names:
        first_part = name.partition("/")[0]
        names_by_first_part.setdefault(first_part, []).append(name)

    headers = []
    for origin, folder in folders:
        for first_part in sorted(_list_folder(folder) & names_by_first_part.keys()):
            for name in sorted(names_by_first_part[first_part]):
                path = f"{folder}/{name}"
                if os.path.isfile(path):  # noqa: PTH113
                    headers.append((origin, path))
    return headers


def _list_folder(folder: str) -> set[str]:
    """Return the names in a folder, with `.` and `..`. A missing folder has no names."""
    try:
        names = {entry.name for entry in os.scandir(folder)}
    except (FileNotFoundError, NotADirectoryError):
        return set()
    return names | {".", ".."}
