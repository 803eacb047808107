"""Writing a workflow as YAML.

`gen-matrix --check` compares bytes on two machines, so the layout may not depend on a library's
version. And GitHub, linters and scripts read it with YAML 1.1 and 1.2, which must agree on it.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

# Numbers, dates and times all start with something that this leaves out.
_PLAIN = re.compile(r"(?!.*(?:: | #|[: ]$))(?:[A-Za-z$/]|\./|~/)[ -~]*")
_PLAIN_INLINE = re.compile(r"[A-Za-z][A-Za-z0-9_./-]*")
_KEYWORDS = frozenset({"y", "n", "yes", "no", "on", "off", "true", "false", "null"})
_BLOCK = re.compile(r"(?!\s)(?:(?:[ -~\t]*[!-~])?\n)+(?<!\n\n)")
_SPACED = ("jobs",)


@dataclass(frozen=True)
class Inline:
    """A list or mapping that is written on one line."""

    value: object


@dataclass(frozen=True)
class Remarked:
    """A scalar with a comment after it."""

    value: object
    remark: str


def dump(document: Mapping[str, object]) -> str:
    """The document's text, with a blank line between its sections. A None leaves its key out."""
    sections = (
        "\n".join(_entry(name, value, "", spaced=name in _SPACED))
        for name, value in document.items()
        if value is not None
    )
    return "\n\n".join(sections) + "\n"


def one_line(value: object) -> str:
    """The value as it would stand after a key."""
    return _scalar(value, _PLAIN)


def _entry(name: str, value: object, indent: str, spaced: bool = False) -> Iterator[str]:
    lead, inner = f"{indent}{_scalar(name, _PLAIN_INLINE)}:", f"{indent}  "
    if isinstance(value, Mapping) and (entries := _present(value)):
        yield lead
        for index, entry in enumerate(entries):
            if spaced and index:
                yield ""
            yield from _entry(*entry, inner)
    elif isinstance(value, list | tuple) and value:
        yield lead
        for item in value:
            yield from _item(item, inner)
    elif isinstance(value, str) and _BLOCK.fullmatch(value):
        yield f"{lead} |"
        yield from (line and f"{inner}{line}" for line in value.splitlines())
    else:
        yield f"{lead} {_scalar(value, _PLAIN)}"


def _item(value: object, indent: str) -> Iterator[str]:
    if isinstance(value, Mapping) and (entries := _present(value)):
        first, *rest = (line for entry in entries for line in _entry(*entry, f"{indent}  "))
        yield f"{indent}- {first.lstrip()}"
        yield from rest
    else:
        yield f"{indent}- {_scalar(value, _PLAIN)}"


def _present(mapping: Mapping[str, object]) -> list[tuple[str, object]]:
    return [(name, value) for name, value in mapping.items() if value is not None]


def _scalar(value: object, plain: re.Pattern[str]) -> str:
    match value:
        case Remarked():
            return f"{_scalar(value.value, plain)} # {value.remark}"
        case Inline():
            return _scalar(value.value, _PLAIN_INLINE)
        case Mapping():
            pairs = ((_scalar(part, _PLAIN_INLINE) for part in pair) for pair in _present(value))
            return "{" + ", ".join(map(": ".join, pairs)) + "}"
        case list() | tuple():
            return "[" + ", ".join(_scalar(item, _PLAIN_INLINE) for item in value) + "]"
        case str() if plain.fullmatch(value) and value.lower() not in _KEYWORDS:
            return value
        case str():
            return '"' + re.sub(r'["\\]|[^ -~]', _escape, value) + '"'
        case _:
            return str(value).lower()


def _escape(match: re.Match[str]) -> str:
    character = match[0]
    if character in '"\\':
        return f"\\{character}"
    return character if character.isprintable() else character.encode("unicode_escape").decode()
