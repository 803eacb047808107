"""Recognise a `PYBIND11_MODULE` block that hands nothing of Python to the project's templates.

Such a block is host code. It can reach device code only by instantiating a template, and then
the template's arguments are the same for every Python.
"""

from __future__ import annotations

import re
from pathlib import Path

from .declarations import LITERAL
from .preprocessed import Piece

_EXPANSION = "pybind11_init_"
_MACRO = r"PYBIND11_MODULE\(\s*\w+\s*,\s*(\w+)\s*(?:, *\w+::mod_gil_not_used\(\))?\)"
_MACRO_LINE = re.compile(rf"(\s*{_MACRO}[\s{{}}]*)(//.*)?")
_BLOCK_START = re.compile(rf"{_MACRO}\s*\{{")
_LITERAL_OR_BRACE = re.compile(rf"{LITERAL}|[{{}}]")
_LITERAL_OR_DIRECTIVE = re.compile(rf"\n\s*#.*|{LITERAL}")

_PY = r"(?:py|pybind11)::"
_STATEMENT_START = r"(?<=[;{}])\s*"
# These arguments describe a binding. Their types hold no structure of Python's.
_ANNOTATION = re.compile(
    rf",\s*{_PY}(arg|kw_only|pos_only|return_value_policy)\b"
    rf"|,\s*{_PY}call_guard<{_PY}gil_scoped_release>"
    rf"|=\s*{_PY}none\(\)(?=\s*[,)])"
    rf"|\.def\(\s*{_PY}init\b"
)


def restore_macro(pieces: list[Piece]) -> list[Piece]:
    """Put the source's `PYBIND11_MODULE(name, m)` back in place of what it expanded to."""
    macros = {}
    for piece in pieces:
        if _EXPANSION in piece.text:
            number = piece.line + piece.text.count("\n", 0, piece.text.index(_EXPANSION)) - 1
            macro = _MACRO_LINE.fullmatch(_read_line(piece.file, number))
            if macro:
                macros[piece.file, number] = macro[1]

    restored = pieces
    for (file, number), text in macros.items():
        restored = _replace_line(restored, file, number, text)
    return restored


def _read_line(file: str, number: int) -> str:
    try:
        return Path(file).read_text(encoding="latin-1").split("\n")[number - 1]
    except (OSError, IndexError):
        return ""


def _replace_line(pieces: list[Piece], file: str, number: int, text: str) -> list[Piece]:
    """Replace a source line. A macro's expansion may be spread over several pieces."""
    replaced = []
    for piece in pieces:
        index = number - piece.line + 1
        if piece.file != file or not 0 < index <= piece.text.count("\n"):
            replaced.append(piece)
            continue
        lines = piece.text.split("\n")
        replaced.append(piece._replace(text="\n".join(lines[:index])))
        replaced.append(piece._replace(line=number, text=f"\n{text}", is_system_header=False))
        replaced.append(piece._replace(line=number + 1, text="\n".join(["", *lines[index + 1 :]])))
        text = ""
    return replaced


def has_module(text: str) -> bool:
    return bool(_BLOCK_START.search(text))


def without_harmless_uses(text: str) -> str:
    """Remove the ordinary uses of pybind11 from each module block.

    Any other use stays for the caller to find. So does the module's variable, as `pybind11::`.
    """
    start = _BLOCK_START.search(text)
    if not start:
        return text
    end = _end_of_block(text, start.end())
    variable = start[1]
    block = "{" + _LITERAL_OR_DIRECTIVE.sub(" ", text[start.end() : end])
    block = _ANNOTATION.sub(" ", block)
    block = re.sub(rf"{_STATEMENT_START}{variable}\s*\.\s*(def|doc|attr)\s*\(", "(", block)
    new_class = rf"{_STATEMENT_START}{_PY}(?:class_|enum_)(<[^;()]*>)\s*\(\s*{variable}\s*,"
    block = re.sub(new_class, r"\1(", block)
    block = re.sub(rf"\b{variable}\b", "pybind11::", block)
    return text[: start.start()] + block + without_harmless_uses(text[end:])


def _end_of_block(text: str, start: int) -> int:
    depth = 1
    for token in _LITERAL_OR_BRACE.finditer(text, start):
        depth += (token[0] == "{") - (token[0] == "}")
        if depth == 0:
            return token.end()
    return len(text)
