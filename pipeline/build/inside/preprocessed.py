"""Split the preprocessor's output by the file that each part of it came from."""

from __future__ import annotations

import re
from typing import NamedTuple

_LINE_MARKER = re.compile(r'\n# (\d+) "(.*)"((?: \d)*)(?=\n)')
_ENTERS_FILE, _RETURNS_TO_FILE, _SYSTEM_HEADER = "1", "2", "3"


class Piece(NamedTuple):
    """This is the text between two line markers."""

    file: str
    line: int
    text: str
    """Each of its lines starts with a newline."""
    is_system_header: bool
    included_by: tuple[str, ...]
    """These files were being included, outermost first."""


def split_pieces(text: str) -> list[Piece]:
    _, *parts = _LINE_MARKER.split(f"\n{text}")
    pieces: list[Piece] = []
    included_by: tuple[str, ...] = ()
    for start in range(0, len(parts), 4):
        line, file, flags, body = parts[start : start + 4]
        if _ENTERS_FILE in flags and pieces:
            included_by = (*included_by, pieces[-1].file)
        elif _RETURNS_TO_FILE in flags:
            included_by = included_by[:-1]
        pieces.append(Piece(file, int(line), body, _SYSTEM_HEADER in flags, included_by))
    return pieces


def join_pieces(pieces: list[Piece]) -> str:
    """Return text that a compiler can read. It starts with the source's name, as nvcc expects."""
    parts = []
    for position, piece in enumerate(pieces):
        # Leave out the empty lines at both ends. They depend on where the markers happened to be.
        text = piece.text.rstrip()
        code = text.lstrip("\n")
        if position == 0 or code:
            line = piece.line + max(len(text) - len(code) - 1, 0)
            flag = f" {_SYSTEM_HEADER}" if piece.is_system_header else ""
            parts.append(f'# {line} "{piece.file}"{flag}\n{code}\n')
    return "".join(parts)
