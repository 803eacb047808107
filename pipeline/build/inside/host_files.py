"""Add to sccache's key the inputs of a C or C++ compile that sccache does not see.

sccache hashes the preprocessed text, without line numbers. So it does not notice a moved line,
which changes the debug information. It also does not notice the files that the compiler or the
assembler reads after preprocessing. A compile that may read such files is not cached.
"""

from __future__ import annotations

import hashlib
import os
import re
import subprocess
from pathlib import Path

from .native_cpu import NATIVE_CPU_FLAG, describe_cpu
from .store import digest

KEY_VARIABLE = "SCCACHE_C_CUSTOM_CACHE_BUSTER"
"""sccache adds this variable's value to its key."""

# These flags depend on the machine, or name files that the preprocessor does not read.
_UNCACHEABLE_FLAG = re.compile(
    r"@|-Wa,(?!--noexecstack$)|-Wp,-M|-Xassembler|-Xclang|--?(specs|config|coverage|wrapper)"
    r"|-m(?!arch=|cpu=|tune=)\w+=native"
    r"|-include-pch|-ivfsoverlay|-mllvm|-f[\w-]*(profile|coverage|plugin|module|list=)"
)
_DEBUG_PREFIX_MAP = re.compile(r"-fdebug-prefix-map=(/[^=]+)=[^=]*")
_OUTPUT_FLAGS = {"-c", "-P", "-MD", "-MMD", "-MP"}
_OUTPUT_FLAGS_WITH_VALUE = ("-o", "-MF", "-MT", "-MQ")

# These patterns are matched against the preprocessor's output.
_LINE_MARKER = re.compile(rb'\n# \d+ "((?:[^"\\\n]|\\.)*)"')
_CURRENT_FOLDER_MARKER = re.compile(rb'\n# \d+ ".*//"')
_PRECOMPILED_HEADER = b"#pragma GCC pch_preprocess"
_GAP_BETWEEN_STRINGS = re.compile(rb'"(?:\s|(?<=\n)# \d+ .*)*"')
_ASSEMBLER_READS_FILE = re.compile(rb'\.(?i:incbin\b|include(?:\s|\\t)*\\?")')


def without_idle_flags(arguments: list[str]) -> list[str]:
    """Drop the flags that cannot change an object, and that would split the cache by Python.

    Each Python from conda adds two: a -B folder with only a linker, and a prefix map for the
    folder in which that Python was built.
    """
    kept = []
    words = iter(arguments)
    for word in words:
        if word == "-B":
            word += next(words, "")
        if not _names_linker_folder(word) and not _maps_missing_folder(word):
            kept.append(word)
    return kept


def _names_linker_folder(word: str) -> bool:
    folder = Path(word.removeprefix("-B"))
    if not word.startswith("-B") or not folder.is_dir():
        return False
    return {path.name for path in folder.iterdir()} <= {"ld", "README"}


def _maps_missing_folder(word: str) -> bool:
    """The flag's path is a plain prefix. No file here starts with it if its parent is missing."""
    match = _DEBUG_PREFIX_MAP.fullmatch(word)
    return bool(match and not Path(match[1]).parent.exists())


def extra_key(compiler: str, arguments: list[str], toolchain: str, embeds_cwd: bool) -> str | None:
    """Return the hash to add to sccache's key, or None if the compile must not be cached.

    `embeds_cwd` says that the object will contain the path of the current folder.
    """
    if any(_UNCACHEABLE_FLAG.match(word) for word in arguments):
        return None
    cpu = describe_cpu() if NATIVE_CPU_FLAG.search(" ".join(arguments)) else []
    if cpu is None:
        return None
    text = _preprocess(compiler, arguments)
    if text is None or _has_hidden_inputs(text):
        return None

    names = _preprocessed_files(text)
    if any(_has_precompiled_header(name) for name in names):
        return None  # clang would read the precompiled file instead of the header.
    files = [Path(name) for name in names]
    for folder in _program_folders(arguments):
        if not folder.is_dir():
            return None  # Then -B gives a prefix for program names, not a folder.
        files += folder.iterdir()

    # Hash the files too. Debug information has column numbers, and preprocessing changes spacing.
    file_hashes = {str(path): _sha256(path.read_bytes()) for path in files if path.is_file()}
    cwd = str(Path.cwd()) if embeds_cwd else None
    implicit_flags = _implicit_flags(compiler)
    files_read = sorted(file_hashes.items())
    return digest([toolchain, cwd, implicit_flags, _sha256(text), files_read, *cpu])


def includes_python(compiler: str, arguments: list[str]) -> bool:
    text = _preprocess(compiler, arguments) or b""
    return any(name.endswith("/Python.h") for name in _preprocessed_files(text))


def _preprocess(compiler: str, arguments: list[str]) -> bytes | None:
    """Return the preprocessor's output without the current folder's name, or None if it fails."""
    command = [compiler, *_without_output_flags(arguments), "-E", "-fpch-preprocess", "-w"]
    result = subprocess.run(command, capture_output=True)
    if result.returncode != 0:
        return None
    return _CURRENT_FOLDER_MARKER.sub(b"", b"\n" + result.stdout, count=1)


def _without_output_flags(arguments: list[str]) -> list[str]:
    kept = []
    words = iter(arguments)
    for word in words:
        if word in _OUTPUT_FLAGS_WITH_VALUE:
            next(words, None)
        elif word not in _OUTPUT_FLAGS and not word.startswith(_OUTPUT_FLAGS_WITH_VALUE):
            kept.append(word)
    return kept


def _has_hidden_inputs(text: bytes) -> bool:
    """Return whether the text uses a precompiled header, or makes the assembler read a file."""
    if _PRECOMPILED_HEADER in text:
        return True
    # A directive may be split over adjacent strings, as in ".inc" "bin".
    joined = _GAP_BETWEEN_STRINGS.sub(b"", text)
    return bool(_ASSEMBLER_READS_FILE.search(joined))


def _preprocessed_files(text: bytes) -> list[str]:
    """List the files that the line markers name. A marker has the escapes of a C string."""
    escaped_names = set(_LINE_MARKER.findall(text))
    return [os.fsdecode(name.decode("unicode_escape").encode("latin-1")) for name in escaped_names]


def _has_precompiled_header(header: str) -> bool:
    return os.access(f"{header}.gch", os.F_OK) or os.access(f"{header}.pch", os.F_OK)


def _program_folders(arguments: list[str]) -> list[Path]:
    """List the folders that -B names. conda's Pythons have -B in their flags for extensions."""
    folders = []
    for word, next_word in zip(arguments, [*arguments[1:], ""], strict=True):
        if word.startswith("-B"):
            folders.append(Path(word.removeprefix("-B") or next_word))
    return folders


def _implicit_flags(compiler: str) -> list[str]:
    """Return the commands that the compiler would run for an empty file.

    If the compiler is a wrapper script, they show the flags and variables that the script adds.
    """
    command = [compiler, "-###", "-S", "-x", "c", os.devnull, "-o", os.devnull]
    output = os.fsdecode(subprocess.run(command, capture_output=True).stderr)
    output = output.replace(f"={Path.cwd()}", "=.")  # clang prints the current folder.
    return [line for line in output.splitlines() if not line.startswith("LIBRARY_PATH=")]


def _sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
