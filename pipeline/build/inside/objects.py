"""Finding a kernel file's object again without running the preprocessor.

sccache learns that a file is unchanged by preprocessing it once for each arch, which for CUB or
CUTLASS costs a seventh of compiling it. So in front of sccache each finished object is kept with
the files that *every* pass read, as GCC itself reports them. It is used again only while all of
those are unchanged, and no folder that is searched has gained or lost a file that could be found
in place of one. Whatever is in doubt is left to sccache.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

REPORT_VARIABLE = "SUNPRO_DEPENDENCIES"
"""GCC appends all that a pass read to the file that this names."""

_SEARCH_VARIABLES = ("CPATH", "CPLUS_INCLUDE_PATH", "C_INCLUDE_PATH")
_FLAG_VARIABLES = (
    "NVCC_PREPEND_FLAGS",
    "NVCC_APPEND_FLAGS",
    "NVCC_CCBIN",
    "INCLUDES",
    "SYSTEM_INCLUDES",
    "CUDAFE_FLAGS",
    "NVVM_FLAGS",
    "PTXAS_FLAGS",
    "OCG_FLAGS",
)
_ROLES = {
    flag: role
    for role, flags in {
        "-I": ("-I", "--include-path"),
        "-isystem": ("-isystem", "--system-include"),
        "output": ("-o", "--output-file"),
        "depfile": ("-MF", "--dependency-output"),
        "target": ("-MT", "--dependency-target-name"),
        "threads": ("-t", "--threads"),
    }.items()
    for flag in flags
}
# Flags that read or write files which we would not know of, or that depend on the machine.
_OPAQUE = re.compile(
    r"(^|[ ,=])@|-optf|options-file|-keep|save-temps|-time\b|-odir|output-directory|=native"
    r"|split-dwarf|profile|coverage|plugin|-specs|-iquote|-idirafter|[ ,=]-(I|isystem|M)"
)
_NVCCS_OWN = re.compile(r"\.(cudafe1\.\w+(\.c)?|fatbin\.c|module_id|reg\.c|ii)$")
_CLOCK = re.compile(rb"__(DATE|TIME|TIMESTAMP)__")
# Libraries wrap __has_include in macros of their own, such as CUB's _CCCL_HAS_INCLUDE.
_ASKED_FOR = re.compile(rb"_(?:has_include|HAS_INCLUDE)\w*\s*\(\s*[<\"]([^>\"\n]+)")
_ASKED_BY_MACRO = re.compile(rb"#\s*(?:el)?if\b.*__has_include\s*\(\s*\w")


class Command:
    """An nvcc command that compiles one file, apart from where its output goes."""

    def __init__(self, arguments: list[str], toolchain: str) -> None:
        self.folders: list[tuple[str, str]] = []
        self.named: dict[str, str] = {}
        rest, words = [], iter(arguments)
        for word in words:
            flag, joined, value = word.partition("=")
            if word.startswith("-I") and flag != "-I":
                flag, joined, value = "-I", "=", word[2:]
            elif re.fullmatch("-t[0-9]+", word):
                flag, joined, value = "-t", "=", word[2:]
            role = _ROLES.get(flag)
            if not role:
                rest.append(word)
            elif role.startswith("-"):
                given = value if joined else next(words, "")
                self.folders += [(role, folder) for folder in given.split(",")]
            else:
                self.named[role] = value if joined else next(words, "")
        flags = [os.environ.get(name, "") for name in _FLAG_VARIABLES]
        for name in _SEARCH_VARIABLES:
            self.folders += [(name, each) for each in os.environ.get(name, "").split(":") if each]
        opaque = any(_OPAQUE.search(word) for word in (*rest, *(f" {each}" for each in flags)))
        self.understood = "output" in self.named and not opaque
        self.key = _digest([toolchain, rest, flags])


def restore(command: Command, store: Path) -> bool:
    """Write the object, and the dependency file, if they are in the store."""
    try:
        read = json.loads(_load(store, command.key))
        state = _state(command, read)
        if not state:
            return False
        Path(command.named["output"]).write_bytes(_load(store, state))
    except (OSError, zlib.error):
        return False
    if "depfile" in command.named:
        names = [command.named.get("target", command.named["output"]), *read]
        target, *files = (name.replace(" ", "\\ ") for name in names)
        Path(command.named["depfile"]).write_bytes(os.fsencode(f"{target}: {' '.join(files)}\n"))
    return True


def reports(report: Path) -> list[Path]:
    """The report, and those that the passes wrote beside it under their process ids."""
    return [*report.parent.glob(report.name), *report.parent.glob(f"{report.name}.*")]


def keep(command: Command, source: str, report: Path, store: Path) -> None:
    with suppress(OSError):  # no report, or one in which two passes' lines ran together
        text = os.fsdecode(b"".join(map(Path.read_bytes, reports(report)))).replace("\\\n", " ")
        words = {word.replace("\\ ", " ") for word in re.findall(r"(?:\\ |\S)+", text)}
        read = {word for word in words if not word.endswith(":") and not _NVCCS_OWN.search(word)}
        files = sorted({source, *read})
        if read and (state := _state(command, files)):
            _save(store, state, Path(command.named["output"]).read_bytes())
            _save(store, command.key, json.dumps(files).encode())


def _state(command: Command, read: list[str]) -> str | None:
    """A digest of all that decides the object; None if that is more than we can see."""
    contents, names = [], set()
    for name in read:
        data = Path(name).read_bytes()
        if _CLOCK.search(data) or (b"__has_include" in data and _ASKED_BY_MACRO.search(data)):
            return None
        contents.append((name, hashlib.sha256(data).hexdigest()))
        parts = name.split("/")
        names |= {"/".join(parts[start:]) for start in range(len(parts))}
        names |= set(map(os.fsdecode, _ASKED_FOR.findall(data)))
    # `#include "x"` also looks beside the file that says it.
    beside = sorted({name.rpartition("/")[0] or "." for name in read} | {"/usr/local/include"})
    folders = [*command.folders, *(("", folder) for folder in beside)]
    return _digest([command.key, contents, list(_findable(folders, names))])


def _findable(folders: list[tuple[str, str]], names: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Each file that one of the names could lead to, in the order of the search.

    A folder that has none leaves no trace, and so another Python's `-I` changes nothing.
    """
    by_first_part: dict[str, list[str]] = {}
    for name in sorted(names):
        by_first_part.setdefault(name.partition("/")[0], []).append(name)
    for kind, folder in folders:
        with suppress(FileNotFoundError, NotADirectoryError):
            entries = {"..", *(entry.name for entry in os.scandir(folder))}
            for first in sorted(entries & by_first_part.keys()):
                paths = (f"{folder}/{name}" for name in by_first_part[first])
                yield from ((kind, path) for path in paths if os.access(path, os.F_OK))


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


# Laid out as sccache's own entries are, so that its size limit and a shard's export cover them.
def _path(store: Path, key: str) -> Path:
    return store / key[0] / key[1] / key


def _load(store: Path, key: str) -> bytes:
    data = zlib.decompress(_path(store, key).read_bytes())
    os.utime(_path(store, key))
    return data


def _save(store: Path, key: str, data: bytes) -> None:
    path = _path(store, key)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(f".{os.getpid()}")
    partial.write_bytes(zlib.compress(data, 1))
    partial.replace(path)
