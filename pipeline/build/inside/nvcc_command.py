"""Take an nvcc command apart, and make it give the same bytes on every run."""

from __future__ import annotations

import os
import re
from pathlib import Path

from .build_folder import hide_build_folder
from .store import digest

_SEARCH_VARIABLES = ("CPATH", "CPLUS_INCLUDE_PATH", "C_INCLUDE_PATH")
_FLAG_VARIABLES = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")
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
_OPTIONS_FILE = ("--options-file", "-optf")
_ONLY_INCLUDES = re.compile(r'\s*((-I|-isystem[ =])("[\w./+@~-]+"|[\w./+@~-]+)(\s+|$))*')
_OWN_TEMPORARY_FILES = re.compile(
    r"(^|\s)--?(keep|save-temps|objdir-as-tempdir|objtemp|clean|dryrun)"
)
_DEVICE_DEBUG = re.compile(r"(^|\s)(-G|--device-debug)\b")
_INPUT = re.compile(r"[^-].*\.(cu|c|cc|cpp|cxx|o|a)")


class NvccCommand:
    def __init__(self, arguments: list[str]) -> None:
        self.arguments = _with_includes_spelt_out(arguments)
        self.folders: list[tuple[str, str]] = []
        """Where headers are searched for, each with the flag or variable that names it."""
        self.named: dict[str, str] = {}
        """By role, the arguments that do not change the object."""
        self.rest: list[str] = []
        words = iter(self.arguments)
        for word in words:
            flag, joined, value = word.partition("=")
            if word.startswith("-I") and flag != "-I":
                flag, joined, value = "-I", "=", word[2:]
            elif re.fullmatch("-t[0-9]+", word):
                flag, joined, value = "-t", "=", word[2:]
            role = _ROLES.get(flag)
            if not role:
                self.rest.append(word)
            elif role.startswith("-"):
                given = value if joined else next(words, "")
                self.folders += [(role, folder) for folder in given.split(",")]
            else:
                self.named[role] = value if joined else next(words, "")
        for name in _SEARCH_VARIABLES:
            self.folders += [(name, each) for each in os.environ.get(name, "").split(":") if each]
        self.flags = " ".join([*self.rest, *(os.environ.get(name, "") for name in _FLAG_VARIABLES)])
        self.inputs = [word for word in self.rest if _INPUT.fullmatch(word)]
        self.sources = [word for word in self.inputs if not word.endswith((".o", ".a"))]

    @property
    def identity(self) -> list[object]:
        """All of the command that decides the object, but for the include folders."""
        sources = [str(Path(each).resolve()) for each in self.sources]
        return [self.rest, sources, None if self._hiding_flag else str(Path.cwd())]

    @property
    def _hiding_flag(self) -> str | None:
        return None if _DEVICE_DEBUG.search(self.flags) else hide_build_folder(self.sources)

    def steady_flags(self, temporary: Path, takes_seed: bool) -> list[str]:
        """By itself nvcc puts its process id into the names of its files, and so into the object.

        It also makes up random names for the kernels of a file that defines nothing external.
        """
        stems = [Path(each).stem for each in self.sources]
        if _OWN_TEMPORARY_FILES.search(self.flags) or len(set(stems)) < len(stems):
            return []
        flags = ["--keep", f"--keep-dir={temporary}"]
        flags.append(f"-Xcompiler=-fdebug-prefix-map={temporary}=/nvcc")
        if self._hiding_flag:
            flags.append(f"-Xcompiler={self._hiding_flag}")
        if takes_seed and len(stems) == 1 and "frandom-seed" not in self.flags:
            flags.append(f"--frandom-seed={int(digest(self.identity)[:7], 16)}")
        return flags


def _with_includes_spelt_out(arguments: list[str]) -> list[str]:
    """CMake's makefiles pass the include folders in a file, and one of them is the Python's."""
    result: list[str] = []
    for word in arguments:
        if result and result[-1] in _OPTIONS_FILE and Path(word).is_file():
            text = os.fsdecode(Path(word).read_bytes())
            if _ONLY_INCLUDES.fullmatch(text):
                result[-1:] = text.replace('"', "").split()
                continue
        result.append(word)
    return result
