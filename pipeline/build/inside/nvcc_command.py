"""Parse an nvcc command, and choose the flags that make its output the same on every run."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import NamedTuple

from .build_folder import flag_to_hide_build_folder
from .store import digest

_INCLUDE_VARIABLES = ("CPATH", "CPLUS_INCLUDE_PATH", "C_INCLUDE_PATH")
FLAG_VARIABLES = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")
# These options are left out of the command's key. Each spelling maps to the option's short name.
_OPTIONS_OUTSIDE_KEY = {
    "-I": "-I",
    "--include-path": "-I",
    "-isystem": "-isystem",
    "--system-include": "-isystem",
    "-o": "-o",
    "--output-file": "-o",
    "-MF": "-MF",
    "--dependency-output": "-MF",
    "-MT": "-MT",
    "--dependency-target-name": "-MT",
    "-t": "-t",
    "--threads": "-t",
}
OPTIONS_FILE_FLAGS = ("--options-file", "-optf")
_ONLY_INCLUDE_FLAGS = re.compile(r'\s*((-I|-isystem[ =])("[\w./+@~-]+"|[\w./+@~-]+)(\s+|$))*')
_CONTROLS_TEMPORARY_FILES = re.compile(
    r"(^|\s)--?(keep|save-temps|objdir-as-tempdir|objtemp|clean|dryrun)"
)
_DEVICE_DEBUG = re.compile(r"(^|\s)(-G|--device-debug)\b")
# Build systems test the compiler in folders with random names. Those tests would never hit.
_COMPILER_TEST = re.compile(r"CMakeTmp|CMakeScratch|CompilerId|meson-private|conftest\.c")
_SOURCE = re.compile(r"[^-].*\.(cu|c|cc|cpp|cxx|c\+\+|C|m|mm)")
_OBJECT_OR_ARCHIVE = re.compile(r"[^-].*\.(o|a)")


class IncludeFolder(NamedTuple):
    origin: str
    """This flag or variable names the folder, such as `-I` or `CPATH`."""
    path: str


class NvccCommand:
    """This is an nvcc command, split by how each argument affects the object."""

    def __init__(self, arguments: list[str]) -> None:
        self.arguments = _expand_include_files(arguments)
        self.key_arguments, options = _split_arguments(self.arguments)
        """These are all the arguments but the include folders, output names and thread count."""
        self.include_folders = _list_include_folders(options)

        last_values = dict(options)
        self.output = last_values.get("-o")
        self.depfile = last_values.get("-MF")
        self.depfile_target = last_values.get("-MT")
        self.sets_threads = "-t" in last_values

        flags_from_variables = [os.environ.get(name, "") for name in FLAG_VARIABLES]
        self.flags = " ".join([*self.key_arguments, *flags_from_variables])
        """This text has the key arguments, and the flags that nvcc reads from variables."""
        self.sources = list_sources(self.key_arguments)
        self.objects = [word for word in self.key_arguments if _OBJECT_OR_ARCHIVE.fullmatch(word)]

    @property
    def identity(self) -> list[object]:
        """Return every part of the command that affects the object, except the include folders."""
        sources = [str(Path(source).resolve()) for source in self.sources]
        build_folder = None if self.hiding_flag else str(Path.cwd())
        return [self.key_arguments, sources, build_folder]

    @property
    def debugs_device_code(self) -> bool:
        return bool(_DEVICE_DEBUG.search(self.flags))

    @property
    def hiding_flag(self) -> str | None:
        """Return the host compiler flag that keeps the build folder out of the object, if any."""
        if self.debugs_device_code:
            return None
        return flag_to_hide_build_folder(self.sources)

    def reproducible_flags(self, temporary: Path, takes_seed: bool) -> list[str]:
        """Return the flags that make nvcc write the same bytes on every run.

        By default, nvcc puts its process id in the names of its temporary files, and those names
        end up in the object. It also gives random names to the kernels of a file that defines no
        external symbol.
        """
        stems = [Path(source).stem for source in self.sources]
        # With --keep, two sources with the same stem would overwrite each other's temporary files.
        stems_collide = len(set(stems)) < len(stems)
        if _CONTROLS_TEMPORARY_FILES.search(self.flags) or stems_collide:
            return []
        flags = [
            "--keep",
            f"--keep-dir={temporary}",
            f"-Xcompiler=-fdebug-prefix-map={temporary}=/nvcc",
        ]
        hiding_flag = self.hiding_flag
        if hiding_flag:
            flags.append(f"-Xcompiler={hiding_flag}")
        if takes_seed and len(stems) == 1 and "frandom-seed" not in self.flags:
            seed = int(digest(self.identity)[:7], 16)
            flags.append(f"--frandom-seed={seed}")
        return flags


def list_sources(arguments: list[str]) -> list[str]:
    """List the source files among the arguments of nvcc or of a host compiler."""
    return [word for word in arguments if _SOURCE.fullmatch(word)]


def is_compiler_test(first_input: str) -> bool:
    """Return whether a build system compiles this file only to test the compiler."""
    return bool(_COMPILER_TEST.search(f"{Path.cwd()} {first_input}"))


def with_nvcc_variables(arguments: list[str]) -> list[str]:
    """Return the arguments together with those that nvcc takes from its variables."""
    before, after = (os.environ.get(name, "").split() for name in FLAG_VARIABLES)
    return [*before, *arguments, *after]


def without_ccbin(arguments: list[str]) -> list[str]:
    """Return the arguments without those that choose nvcc's host compiler."""
    kept = []
    words = iter(arguments)
    for word in words:
        if word in ("-ccbin", "--compiler-bindir"):
            next(words, None)
        elif not word.startswith(("-ccbin=", "--compiler-bindir=")):
            kept.append(word)
    return kept


def _split_arguments(arguments: list[str]) -> tuple[list[str], list[tuple[str, str]]]:
    """Return the arguments that go in the key, and the short name and value of the others."""
    key_arguments = []
    options = []
    words = iter(arguments)
    for word in words:
        flag, value = _split_flag(word)
        if flag not in _OPTIONS_OUTSIDE_KEY:
            key_arguments.append(word)
            continue
        if value is None:
            value = next(words, "")
        options.append((_OPTIONS_OUTSIDE_KEY[flag], value))
    return key_arguments, options


def _split_flag(word: str) -> tuple[str, str | None]:
    """Split `--flag=value`, `-Ifolder` or `-t4`. The value is None if the word holds no value."""
    flag, equals_sign, value = word.partition("=")
    if word.startswith("-I") and flag != "-I":
        return "-I", word[2:]
    if re.fullmatch("-t[0-9]+", word):
        return "-t", word[2:]
    return flag, value if equals_sign else None


def _list_include_folders(options: list[tuple[str, str]]) -> list[IncludeFolder]:
    """List the folders that are searched for headers, from the flags and then the variables."""
    folders = []
    for flag, value in options:
        if flag in ("-I", "-isystem"):
            folders += [IncludeFolder(flag, path) for path in value.split(",")]
    for name in _INCLUDE_VARIABLES:
        paths = os.environ.get(name, "").split(":")
        folders += [IncludeFolder(name, path) for path in paths if path]
    return folders


def _expand_include_files(arguments: list[str]) -> list[str]:
    """Replace `--options-file FILE` with the file's flags, if they only name include folders.

    CMake's makefiles pass the include folders in such a file. One of the folders is Python's, so
    the file differs for each Python version, and would cause a miss.
    """
    expanded: list[str] = []
    for word in arguments:
        follows_options_flag = bool(expanded) and expanded[-1] in OPTIONS_FILE_FLAGS
        if follows_options_flag and Path(word).is_file():
            text = os.fsdecode(Path(word).read_bytes())
            if _ONLY_INCLUDE_FLAGS.fullmatch(text):
                expanded.pop()
                expanded += text.replace('"', "").split()
                continue
        expanded.append(word)
    return expanded
