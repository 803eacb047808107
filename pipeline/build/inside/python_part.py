"""Separate a preprocessed CUDA file from Python's part of it, if the rest does not use that part.

*Python's part* is the text of Python's headers, of pybind11's, and of those headers of torch that
build on them. The file was preprocessed with all of them, so every macro has had its effect.
docs/reference/compile-cache.md explains why the rest then decides the device code.
"""

from __future__ import annotations

import re
from itertools import groupby
from typing import NamedTuple

from . import bindings
from .declarations import Declaration, list_declarations
from .preprocessed import Piece, join_pieces, split_pieces

_PYTHON_HEADER = re.compile(r"(^|/)include/python3\.\d+\w*/")
_PYBIND11_HEADER = re.compile(r"(^|/)include/pybind11/")
_TORCH_HEADER = re.compile(r"(^|/)torch/include/")
_TORCH_BINDING_HEADER = re.compile(r"(^|/)torch/include/torch/csrc/")
# torch's C++ API passes pointers to this type around, and compiles without its definition.
_OPAQUE_IN_TORCH = re.compile(r"\b(?:PyObject|_object)\b")
# These parts of that API, such as `pyobj_slot` and `SafePyObject`, hand out such a pointer.
_OPAQUE_FROM_TORCH = re.compile(r"pyobj|PyObj|getPythonOp")

_WORD = re.compile(r"\w+", re.ASCII)
_TYPE_TAG = re.compile(r"(?:struct|class|union|enum)\s+(\w+)")
_PY_ALIAS = re.compile(r"\bnamespace py = pybind11;")
# Kernels often have a variable `py`, so that word counts only where it can be a namespace.
_USES_PYBIND11 = re.compile(r"\b(py|pybind11)\s*::|\bnamespace\b[^;{]*\b(py|pybind11)\b")
_DEVICE_CODE = re.compile(r"__attribute__\(\((device|global|constant|shared|managed)\)\)|<<<")
_LASTING_PRAGMA = re.compile(r"\n\s*#\s*pragma (?!(GCC|clang) diagnostic|(nv_)?diag|once)")


class Remainder(NamedTuple):
    """This is a preprocessed file without Python's part."""

    text: str
    has_bindings: bool
    """The text has a `PYBIND11_MODULE` block. It can then be a key, but does not compile."""


def without_python(text: str) -> Remainder | None:
    """Return None if the file has no Python part, or if the rest may depend on that part."""
    pieces = split_pieces(text)
    files = dict.fromkeys(piece.file for piece in pieces)
    python_files = {file for file in files if _is_python_or_pybind11(file)}
    if not python_files or pieces[0].file in python_files:
        return None
    first = next(index for index, piece in enumerate(pieces) if piece.file in python_files)
    before, after = pieces[:first], bindings.restore_macro(pieces[first:])
    after = [piece._replace(text=_PY_ALIAS.sub("", piece.text)) for piece in after]

    texts = _text_by_file(after)
    part = _PythonPart()
    for file in python_files:
        part.add(file, texts[file])
    _add_torch_bindings(part, texts)

    rest = {file: text for file, text in texts.items() if file not in part.files}
    if not part.acts_only_through_names() or _is_used_earlier(part, before):
        return None
    if any(_uses(part, file, text) for file, text in rest.items()):
        return None
    kept = _without_unused_system_headers(after, part.files)
    has_bindings = any(bindings.has_module(text) for text in rest.values())
    return Remainder(join_pieces([*before, *kept]), has_bindings)


def _is_python_or_pybind11(file: str) -> bool:
    return bool(_PYTHON_HEADER.search(file) or _PYBIND11_HEADER.search(file))


def _text_by_file(pieces: list[Piece]) -> dict[str, str]:
    parts: dict[str, list[str]] = {}
    for piece in pieces:
        parts.setdefault(piece.file, []).append(piece.text)
    return {file: "".join(texts) for file, texts in parts.items()}


def _words(text: str) -> set[str]:
    return set(_WORD.findall(text))


class _PythonPart:
    def __init__(self) -> None:
        self.files: set[str] = set()
        self.names: set[str] = set()
        """The part declares these names. All of namespace pybind11 comes in addition."""
        self.declarations: list[Declaration] = []
        self._has_other_effects = False

    def add(self, file: str, text: str) -> None:
        self.files.add(file)
        if _DEVICE_CODE.search(text) or _LASTING_PRAGMA.search(text):
            self._has_other_effects = True
        for declaration in list_declarations(text, closed_namespace="pybind11"):
            self.declarations.append(declaration)
            self.names |= declaration.names

    def acts_only_through_names(self) -> bool:
        """Return whether code that uses none of the part's names means the same without it."""
        own_types = self.types() | {"py", "pybind11"}
        for declaration in self.declarations:
            if "namespace" in declaration.words and declaration.applies_unnamed:
                return False
            # An operator or a specialisation for one of the part's own types needs that type.
            if declaration.applies_unnamed and declaration.words.isdisjoint(own_types):
                return False
        return not self._has_other_effects

    def types(self) -> set[str]:
        names: set[str] = set()
        for declaration in self.declarations:
            if declaration.is_type:
                names |= declaration.names
        return names

    def is_named_in(self, text: str) -> bool:
        words = _words(text)
        may_use_pybind11 = "py" in words or "pybind11" in words
        if may_use_pybind11 and _USES_PYBIND11.search(text):
            return True
        return not self.names.isdisjoint(words)


def _add_torch_bindings(part: _PythonPart, texts: dict[str, str]) -> None:
    """Add the headers of torch that use the part, then those that use these, and so on."""
    candidates = [file for file in texts if _TORCH_BINDING_HEADER.search(file)]
    while True:
        users = [file for file in candidates if part.is_named_in(texts[file])]
        if not users:
            return
        for file in users:
            candidates.remove(file)
            part.add(file, texts[file])


def _uses(part: _PythonPart, file: str, text: str) -> bool:
    if _TORCH_HEADER.search(file):
        return part.is_named_in(_OPAQUE_IN_TORCH.sub("", text))
    text = bindings.without_harmless_uses(text)
    return part.is_named_in(text) or bool(_OPAQUE_FROM_TORCH.search(text))


def _is_used_earlier(part: _PythonPart, earlier: list[Piece]) -> bool:
    """Code can reach what is defined later: in a template, or through a forward declaration."""
    texts = _text_by_file(earlier)
    text = "".join(text for file, text in texts.items() if not _TORCH_HEADER.search(file))
    if "PyObject" in text or "pybind11" in text:
        return True
    if not part.types().isdisjoint(_TYPE_TAG.findall(text)):
        return True
    # The system's headers are searched only for types. They use words such as `digit` themselves.
    own_texts = _text_by_file([piece for piece in earlier if not piece.is_system_header])
    own_files = [file for file in own_texts if not _TORCH_HEADER.search(file)]
    return any(_uses(part, file, own_texts[file]) for file in own_files)


def _without_unused_system_headers(pieces: list[Piece], python_files: set[str]) -> list[Piece]:
    """Drop Python's files, and each header that they include and that no later code uses.

    Python's versions differ in the system headers that they include, such as sys/time.h.
    """
    runs = groupby(pieces, key=lambda piece: piece.file in python_files)
    other_runs = [list(run) for is_pythons, run in runs if not is_pythons]
    kept: list[Piece] = []
    used: set[str] = set()
    for run in reversed(other_runs):
        text = "".join(piece.text for piece in run)
        if all(_is_system_header_of_python(piece) for piece in run):
            declarations = list_declarations(text, closed_namespace="pybind11")
            if not any(each.applies_unnamed or each.names & used for each in declarations):
                continue
        kept = run + kept
        used |= _words(text)
    return kept


def _is_system_header_of_python(piece: Piece) -> bool:
    is_for_python = any(_PYTHON_HEADER.search(file) for file in piece.included_by)
    return is_for_python and (piece.is_system_header or not piece.text.strip())
