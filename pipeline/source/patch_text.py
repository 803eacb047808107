"""Split a unified diff into its files and hunks, and undo what editors do to a saved patch.

`git apply` ignores in silence whatever it does not understand. This module refuses such text.
"""

import codecs
import re
from dataclasses import dataclass, field

NO_FILE = b"/dev/null"

_HUNK_HEADER = re.compile(rb"@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@")
_GIT_NAMES = re.compile(rb'diff --git ("[^"]+"|.+(?= b/)|\S+) (.+)')
_MAIL_START = re.compile(rb"From [0-9a-f]{40,64} ")
_MAIL_SIGNATURE = (b"-- ", b"--")
# A patch mentions these changes, but does not hold them.
_CHANGES_NOT_HELD = {
    rb"Binary files .+ differ$": "make the patch with git diff --binary",
    rb"Only in .+: ": "make the patch with diff -ruN, or delete that line",
    rb"[-+]Subproject commit [0-9a-f]{40}": "make the patch with git diff --submodule=diff",
    rb"\*{15}$|diff --cc |\d+(,\d+)?[acd]\d+(,\d+)?$": "make the patch with git diff or diff -u",
}


class PatchError(Exception):
    def __init__(self, message: str, fix: str) -> None:
        super().__init__(message)
        self.message = message
        self.fix = fix


@dataclass
class Hunk:
    header: bytes
    old_start: int
    lines: list[bytes]
    """Like all the lines here, these have no line feed. They may end in a carriage return."""


@dataclass
class FileDiff:
    """The changes to one file."""

    names: list[bytes]
    """The old name and the new name, with any prefix such as `a/`."""
    is_from_git: bool
    header: list[bytes]
    """The lines before the first hunk. They include the data of a binary file."""
    hunks: list[Hunk] = field(default_factory=list)


def parse_patch(data: bytes) -> list[FileDiff]:
    """Return the diff of each file. Skip the text around them, such as a commit message."""
    lines = _split_lines(data)
    diffs: list[FileDiff] = []
    in_git_header = False
    in_commit_message = False
    at = 0
    while at < len(lines):
        line = lines[at]
        if line.startswith(b"diff --"):
            in_commit_message = False
        if in_commit_message and not _starts_plain_diff(lines, at):
            pass
        elif diffs and _HUNK_HEADER.match(line):
            hunk = _read_hunk(lines, at)
            diffs[-1].hunks.append(hunk)
            in_git_header = False
            at += len(hunk.lines)
        elif git_names := _GIT_NAMES.match(line):
            diffs.append(FileDiff([_unquote(name) for name in git_names.groups()], True, [line]))
            in_git_header = True
        elif not in_git_header and _starts_plain_diff(lines, at):
            header = lines[at : at + 2]
            diffs.append(FileDiff([_name_in(text) for text in header], False, header))
            in_commit_message = False
            at += 1
        elif line in _MAIL_SIGNATURE or _MAIL_START.match(line):
            in_git_header = False
            in_commit_message = line not in _MAIL_SIGNATURE
        else:
            _require_change_is_held(lines, at)
            if in_git_header:
                diffs[-1].header.append(line)
        at += 1
    if not diffs:
        raise PatchError("it holds no changes", "make the patch with git diff or diff -u")
    return diffs


def _split_lines(data: bytes) -> list[bytes]:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):  # PowerShell's `>` does this.
        data = data.decode("utf-16", "replace").encode()
    lines = data.removeprefix(codecs.BOM_UTF8).removesuffix(b"\n").split(b"\n")
    # If only the lines inside hunks end in CRLF, those endings belong to the patched file.
    headers = [line for line in lines if line.startswith((b"diff --git ", b"+++ "))]
    if headers and headers[0].endswith(b"\r"):
        return [line.removesuffix(b"\r") for line in lines]
    return lines


def _starts_plain_diff(lines: list[bytes], at: int) -> bool:
    return [line[:4] for line in lines[at : at + 3]] == [b"--- ", b"+++ ", b"@@ -"]


def _name_in(header_line: bytes) -> bytes:
    """Return the file name in a `---` or `+++` line, without the date that may follow it."""
    return _unquote(re.split(rb"\t| +\d{4}-\d\d-\d\d ", header_line[4:])[0].strip())


def _unquote(name: bytes) -> bytes:
    if name.startswith(b'"'):
        return name[1:-1].decode("unicode_escape").encode("latin-1")
    return name


def _read_hunk(lines: list[bytes], start: int) -> Hunk:
    """Read as many lines as the hunk's header counts."""
    match = _HUNK_HEADER.match(lines[start])
    assert match
    old_start, old_left, _, new_left = (int(number or 1) for number in match.groups())
    hunk = Hunk(match[0], old_start, [])
    miscounted = PatchError(
        f"the hunk at line {start + 1} does not have the number of lines that its header gives",
        "make the patch again; after an edit by hand, the numbers in the @@ line must change too",
    )
    at = start + 1
    while old_left or new_left or _line_at(lines, at).startswith(b"\\"):
        # Editors remove the space from an empty line of context, and empty lines from the end.
        line = _line_at(lines, at)
        if line in (b"", b"\r"):
            line = b" " + line
        old_left -= line.startswith((b" ", b"-"))
        new_left -= line.startswith((b" ", b"+"))
        if line[:1] not in b" +-\\" or old_left < 0 or new_left < 0:
            raise miscounted
        if line[1:].startswith(b"Subproject commit "):
            _require_change_is_held(lines, at)
        hunk.lines.append(line)
        at += 1
    if _continues_hunk(lines, at):
        raise miscounted
    return hunk


def _line_at(lines: list[bytes], at: int) -> bytes:
    return lines[at] if at < len(lines) else b""


def _continues_hunk(lines: list[bytes], start: int) -> bool:
    """Return whether an added or removed line follows, with only lines of context before it."""
    for at in range(start, len(lines)):
        line = lines[at]
        if line in _MAIL_SIGNATURE or _starts_plain_diff(lines, at):
            return False
        if line and not line.startswith(b" "):
            return line.startswith((b"+", b"-", b"@@")) and not _HUNK_HEADER.match(line)
    return False


def _require_change_is_held(lines: list[bytes], at: int) -> None:
    text = lines[at].decode(errors="replace")
    lacks_hunk = text.startswith("+++ ") and not _HUNK_HEADER.match(_line_at(lines, at + 1))
    if lacks_hunk or text.startswith("@@"):
        fix = "a file's changes start with a --- line, a +++ line and a line like @@ -1,4 +1,5 @@"
        raise PatchError(f"the diff is damaged at line {at + 1}: {text}", fix)
    for pattern, fix in _CHANGES_NOT_HELD.items():
        if re.match(pattern, lines[at]):
            raise PatchError(f"line {at + 1} is a change that cannot be applied: {text}", fix)
