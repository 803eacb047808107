"""Note which sources and headers each compile reads, so that the host can check the sdist."""

import json
import os
import re
import shlex
import subprocess
import tempfile
from pathlib import Path

from .nvcc_command import list_sources

NOTES_FILE = "files-read.jsonl"
"""This file is in the results folder. Each line has a source and the files that it read."""

_DEPFILE_FLAGS = ("-MF", "--dependency-output")
_FLAGS_WITH_VALUE = (
    *_DEPFILE_FLAGS,
    "-o",
    "--output-file",
    "-MT",
    "-MQ",
    "--dependency-target-name",
)
_NO_SYSTEM_HEADERS = ("-MMD", "--generate-nonsystem-dependencies-with-compile")
_FLAGS_ALONE = (*_NO_SYSTEM_HEADERS, "-MD", "--generate-dependencies-with-compile", "-MP")
# nvcc refuses these beside -M.
_OUTPUT_KINDS = re.compile(r"--?(cubin|ptx|fatbin|optix-ir|ltoir|lib|shared|link)")
_SYSTEM_FOLDER_FLAG = re.compile(r"-isystem|--system-include|-idirafter|--options-file|-optf")
_WORD_IN_RULE = re.compile(r"(?:\\[ #]|\S)+")


def note_files_read(compiler: str, arguments: list[str], package: str, results: Path) -> None:
    """Add the inputs of a compile that has just succeeded to the notes."""
    arguments = _expand_response_files(arguments)
    sources = list_sources(arguments)
    depfile = _read_depfile(arguments) if len(sources) == 1 else None
    for source in sources:
        headers = parse_make_rules(depfile or _ask_compiler(compiler, arguments, source))
        note = [_path_from(package, path) for path in (source, *headers)]
        with (results / NOTES_FILE).open("ab", buffering=0) as file:  # One write keeps it whole.
            file.write(json.dumps(note).encode() + b"\n")


def read_notes(results: Path) -> tuple[set[str], set[str]]:
    """Return every file that was read, and the sources whose headers are not known."""
    path = results / NOTES_FILE
    files_read, unknown = set(), set()
    for line in path.read_bytes().splitlines() if path.exists() else []:
        source, *listed = json.loads(line)
        files_read.update([source, *listed])
        if not listed:  # A compiler's list has at least the source itself.
            unknown.add(source)
    return files_read, unknown


def parse_make_rules(text: str) -> list[str]:
    """List the prerequisites in the rules that a compiler writes for make."""
    paths = []
    for line in text.replace("\\\n", " ").split("\n"):
        _, _, prerequisites = line.partition(": ")
        for word in _WORD_IN_RULE.findall(prerequisites):
            paths.append(re.sub(r"\\([ #])", r"\1", word).replace("$$", "$"))
    return paths


def _expand_response_files(arguments: list[str]) -> list[str]:
    expanded = []
    for word in arguments:
        if word.startswith("@") and Path(word[1:]).is_file():
            expanded += shlex.split(os.fsdecode(Path(word[1:]).read_bytes()))
        else:
            expanded.append(word)
    return expanded


def _path_from(package: str, path: str) -> str:
    """Keep the name under which the compiler opened the file, even if that is a link."""
    # In `link/../a.h`, only the file system knows where `..` leads.
    parents, separator, rest = path.rpartition("../")
    start = Path(parents + separator).resolve()
    return os.path.relpath(start / rest, Path(package).resolve())


def _read_depfile(arguments: list[str]) -> str | None:
    """Return the list that the build system has asked for, unless it may omit headers."""
    omits_system_headers = any(word in _NO_SYSTEM_HEADERS for word in arguments)
    if omits_system_headers and any(map(_SYSTEM_FOLDER_FLAG.match, arguments)):
        return None
    for flag, value in zip(arguments, arguments[1:], strict=False):  # noqa: RUF007
        if flag in _DEPFILE_FLAGS and Path(value).is_file():
            return os.fsdecode(Path(value).read_bytes())
    return None


def _ask_compiler(compiler: str, arguments: list[str], source: str) -> str:
    """Run only the preprocessor on one source. nvcc does that for every arch.

    Return no text if it fails.
    """
    other_sources = set(list_sources(arguments)) - {source}
    kept = []
    words = iter(arguments)
    for word in words:
        is_joined = (
            word.startswith(("-MF", "-MT", "-MQ")) or word.split("=")[0] in _FLAGS_WITH_VALUE
        )
        is_linked = word.endswith((".o", ".a", ".so")) and not word.startswith("-")
        is_output = word in _FLAGS_ALONE or _OUTPUT_KINDS.fullmatch(word)
        if word in _FLAGS_WITH_VALUE:
            next(words, None)
        elif not (is_joined or is_linked or is_output or word in other_sources):
            kept.append(word)
    # With an output of its own, this cannot overwrite an object that an options file names.
    with tempfile.TemporaryDirectory() as folder:
        rules = Path(folder, "rules.d")
        result = subprocess.run([compiler, *kept, "-M", "-o", rules], capture_output=True)
        return os.fsdecode(rules.read_bytes()) if result.returncode == 0 and rules.exists() else ""
