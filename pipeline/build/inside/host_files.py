"""Tell sccache what it would overlook in a C or C++ compile, or that it must not cache one.

sccache goes by the preprocessed text with no line numbers. That misses a moved line, which changes
debug information, and all that the assembler or the compiler proper reads.
"""

from __future__ import annotations

import hashlib
import os
import re
import subprocess
from pathlib import Path

from .store import digest

KEY_VARIABLE = "SCCACHE_C_CUSTOM_CACHE_BUSTER"
"""sccache adds its value to the key."""

# Flags that lead to files which the preprocessor does not read, or that depend on the machine.
_HIDES_INPUTS = re.compile(
    r"@|-Wa,(?!--noexecstack$)|-Wp,-M|-Xassembler|-Xclang|--?(specs|config|coverage|wrapper)"
    r"|-m\w+=native|-include-pch|-ivfsoverlay|-mllvm|-f[\w-]*(profile|coverage|plugin|module|list=)"
)
_DROPPED = {"-c", "-P", "-MD", "-MMD", "-MP"}
_DROPPED_WITH_VALUE = ("-o", "-MF", "-MT", "-MQ")
_LINE_MARKER = re.compile(rb'\n# \d+ "((?:[^"\\\n]|\\.)*)"')
_CURRENT_FOLDER = re.compile(rb'\n# \d+ ".*//"')
_PRECOMPILED = b"#pragma GCC pch_preprocess"
_BETWEEN_LITERALS = re.compile(rb'"(?:\s|(?<=\n)# \d+ .*)*"')
_ASSEMBLER_READS = re.compile(rb'\.(?i:incbin\b|include(?:\s|\\t)*\\?")')


def extra_key(
    compiler: str, arguments: list[str], toolchain: str, names_folder: bool
) -> str | None:
    """None if the object may depend on more than the files that the preprocessor reads.

    `names_folder` says that the object will hold the name of the current folder.
    """
    if any(map(_HIDES_INPUTS.match, arguments)):
        return None
    command = [compiler, *_for_preprocessor(arguments), "-E", "-fpch-preprocess", "-w"]
    done = subprocess.run(command, capture_output=True)
    text = _CURRENT_FOLDER.sub(b"", b"\n" + done.stdout, count=1)
    if done.returncode or _PRECOMPILED in text:
        return None
    if _ASSEMBLER_READS.search(_BETWEEN_LITERALS.sub(b"", text)):
        return None
    # The text has lost the files' spacing, and debug information holds columns.
    files = []
    for marker in set(_LINE_MARKER.findall(text)):
        name = os.fsdecode(marker.decode("unicode_escape").encode("latin-1"))
        if any(os.access(name + suffix, os.F_OK) for suffix in (".gch", ".pch")):
            return None  # clang would read that in place of the header
        files.append(Path(name))
    for folder in _folders_of_programs(arguments):
        if not folder.is_dir():
            return None  # the start of some programs' names
        files += folder.iterdir()
    contents = {str(path): _sha256(path.read_bytes()) for path in files if path.is_file()}
    here = str(Path.cwd()) if names_folder else None
    return digest([toolchain, here, _own_flags(compiler), _sha256(text), sorted(contents.items())])


def _own_flags(compiler: str) -> list[str]:
    """What the compiler would run for an empty file. A wrapper's flags and variables show there."""
    command = [compiler, "-###", "-S", "-x", "c", os.devnull, "-o", os.devnull]
    said = os.fsdecode(subprocess.run(command, capture_output=True).stderr)
    lines = said.replace(f"={Path.cwd()}", "=.").splitlines()  # clang names the current folder
    return [line for line in lines if not line.startswith("LIBRARY_PATH=")]


def _sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _folders_of_programs(arguments: list[str]) -> list[Path]:
    """Those that -B names, as conda's Pythons do in their flags for extensions."""
    pairs = zip(arguments, [*arguments[1:], ""], strict=True)
    return [Path(word[2:] or after) for word, after in pairs if word.startswith("-B")]


def _for_preprocessor(arguments: list[str]) -> list[str]:
    kept, words = [], iter(arguments)
    for word in words:
        if word in _DROPPED_WITH_VALUE:
            next(words, None)
        elif word not in _DROPPED and not word.startswith(_DROPPED_WITH_VALUE):
            kept.append(word)
    return kept
