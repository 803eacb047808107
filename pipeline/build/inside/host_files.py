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
    r"@|-B|-Wa,(?!--noexecstack$)|-Wp,-M|-Xassembler|-Xclang|--?(specs|config|coverage|wrapper)"
    r"|-m\w+=native|-include-pch|-ivfsoverlay|-mllvm|-f[\w-]*(profile|coverage|plugin|module|list=)"
)
_CHOOSE_PROGRAMS = ("COMPILER_PATH", "GCC_EXEC_PREFIX", "CCC_OVERRIDE_OPTIONS")
_DROPPED = {"-c", "-P", "-MD", "-MMD", "-MP"}
_DROPPED_WITH_VALUE = ("-o", "-MF", "-MT", "-MQ")
_LINE_MARKER = re.compile(rb'\n# \d+ "((?:[^"\\\n]|\\.)*)"')
_BETWEEN_LITERALS = re.compile(rb'"(?:\s|(?<=\n)# \d+ .*)*"')
_ASSEMBLER_READS = re.compile(rb'\.(?i:incbin\b|include(?:\s|\\t)*\\?")')


def extra_key(compiler: str, arguments: list[str], toolchain: str) -> str | None:
    """None if the object may depend on more than the files that the preprocessor reads."""
    if any(map(_HIDES_INPUTS.match, arguments)):
        return None
    done = subprocess.run([compiler, *_for_preprocessor(arguments), "-E"], capture_output=True)
    text = b"\n" + done.stdout
    if done.returncode or _ASSEMBLER_READS.search(_BETWEEN_LITERALS.sub(b"", text)):
        return None
    # The text has lost the files' spacing, and debug information holds columns.
    contents = {}
    for marker in set(_LINE_MARKER.findall(text)):
        name = os.fsdecode(marker.decode("unicode_escape").encode("latin-1"))
        if any(os.access(name + suffix, os.F_OK) for suffix in (".gch", ".pch")):
            return None  # the compiler would read that in place of the header
        if Path(name).is_file():
            contents[name] = hashlib.sha256(Path(name).read_bytes()).hexdigest()
    has_debug_information = any(word.startswith("-g") for word in arguments)
    folder = str(Path.cwd()) if has_debug_information else None
    variables = [os.environ.get(name) for name in _CHOOSE_PROGRAMS]
    preprocessed = hashlib.sha256(text).hexdigest()
    return digest([toolchain, folder, variables, preprocessed, sorted(contents.items())])


def _for_preprocessor(arguments: list[str]) -> list[str]:
    kept, words = [], iter(arguments)
    for word in words:
        if word in _DROPPED_WITH_VALUE:
            next(words, None)
        elif word not in _DROPPED and not word.startswith(_DROPPED_WITH_VALUE):
            kept.append(word)
    return kept
