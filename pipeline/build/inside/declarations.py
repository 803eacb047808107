"""List the names that a preprocessed C or C++ header declares outside classes and functions.

This is no full parser. It may list a name too many, which costs only a compile.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

LITERAL = (
    r'(?:u8|[uUL])?R"(?P<mark>[^\s()\\]*)\((?s:.*?)\)(?P=mark)"'
    r'|"(?:[^"\\\n]|\\.)*"'
    r"|\b\d(?:'?[\w.])*"
    r"|'(?:[^'\\\n]|\\.)*'"
)
"""This pattern matches a raw string, a string, a number or a character."""
_TOKEN = re.compile(rf"\n\s*#.*|{LITERAL}|\w+|::|->|<<|[<>=!]=|\S")

_TYPE_KEYWORDS = {"struct", "class", "union", "enum"}
_KEYWORDS = re.compile(
    r"__attribute__|__asm__|__typeof__|__extension__|__restrict|alignas|asm|decltype|noexcept"
    r"|throw|static_assert|requires|const|final|override|operator|struct|class|union|enum"
    r"|void|bool|char|short|int|long|float|double|signed|unsigned|auto"
    r"|extern|inline|static|constexpr|typedef"
)
_FOLLOWS_DECLARED_NAME = {"(", "[", "{", ";", ",", "=", ":", "final", "__attribute__"}
_NAME_IN_PARENTHESES = re.compile(r"^\( (?:[*&] |const )*(\w+) \) [(\[]")
_SPECIALISATION = re.compile(r"^(extern )?template (< >|[^<])|> (struct|class) [\w: ]+<")


class Declaration(NamedTuple):
    words: frozenset[str]
    """These are the tokens outside its braces."""
    names: frozenset[str]
    """Other code can use the declaration through these names."""
    is_type: bool
    applies_unnamed: bool
    """Code can use an operator, a specialisation or a `using namespace` without naming it."""


def list_declarations(text: str, closed_namespace: str) -> Iterator[Declaration]:
    """Look inside every namespace except `closed_namespace`, which counts as one declaration."""
    tokens = (match[0] for match in _TOKEN.finditer(text) if not match[0].startswith("\n"))
    head: list[str] = []
    for token in tokens:
        if token == ";":
            yield _describe([*head, token], [])
        elif token == "{" and head.count("(") > head.count(")"):
            _take_until_closing_brace(tokens)  # It is part of a default argument.
            continue
        elif token == "{":
            opens_scope = "namespace" in head or head in (["extern", '"C"'], ["extern", '"C++"'])
            if not opens_scope:
                yield _describe([*head, token], _take_until_closing_brace(tokens))
            elif head[:2] == ["namespace", closed_namespace]:
                _take_until_closing_brace(tokens)
        elif token != "}":
            head.append(token)
            continue
        head = []


def _take_until_closing_brace(tokens: Iterator[str]) -> list[str]:
    body = []
    depth = 1
    for token in tokens:
        depth += (token == "{") - (token == "}")
        if depth == 0:
            break
        body.append(token)
    return body


def _describe(head: list[str], body: list[str]) -> Declaration:
    text = " ".join(head)
    names = _declared_names(head)
    if "enum" in head and not re.search(r"\benum (class|struct)\b", text):
        names |= {word for before, word in zip([",", *body], body, strict=False) if before == ","}
    only_announces_type = len(head) == 3 and head[0] in _TYPE_KEYWORDS and head[-1] == ";"
    if only_announces_type:
        names = set()
    is_specialisation = bool(_SPECIALISATION.search(text))
    return Declaration(
        words=frozenset(head),
        names=frozenset(name for name in names if _is_name(name)),
        is_type="typedef" in head or not _TYPE_KEYWORDS.isdisjoint(head),
        applies_unnamed="operator" in head or is_specialisation or "using namespace" in text,
    )


def _is_name(token: str) -> bool:
    return token.isidentifier() and not _KEYWORDS.fullmatch(token)


def _declared_names(head: list[str]) -> set[str]:
    """Find the names among the tokens that are outside all brackets and initialisers."""
    names = set()
    brackets: list[str] = []
    in_initialiser = False
    for position, token in enumerate(head[:-1]):
        following = head[position + 1 : position + 3]
        if token == "(" and not brackets:
            names.update(_NAME_IN_PARENTHESES.findall(" ".join(head[position : position + 8])))
        if token in ("(", "[") or (token == "<" and brackets[-1:] in ([], ["<"])):
            brackets.append(token)
        elif token in (")", "]") or (token == ">" and brackets[-1:] == ["<"]):
            del brackets[-1:]
        elif brackets:
            continue
        elif token in (":", "->"):
            break  # Base classes, member initialisers or a return type follow.
        elif token in ("=", ","):
            in_initialiser = token == "="
        elif following[0] in _FOLLOWS_DECLARED_NAME and not in_initialiser:
            is_return_type = following == ["(", "*"]
            defines_member = head[position - 1] == "::" and head[0] != "using"
            if not is_return_type and not defines_member:
                names.add(token)
    # A `<` that never closed was a comparison, and may have hidden a name.
    return set(head) if brackets else names
