"""Write a workflow as YAML text.

We do not use a YAML library, for two reasons:

- `gen-matrix --check` compares text that was generated on two machines, so the layout must not
  depend on a library's version.
- GitHub, linters and scripts read the file as YAML 1.1 or as YAML 1.2. It must mean the same in
  both.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

# Strings that need no quotes. No number, date or time can start with the characters allowed here.
_UNQUOTED = re.compile(r"(?!.*(?:: | #|[: ]$))(?:[A-Za-z$/]|\./|~/)[ -~]*")
# A stricter pattern for keys, and for strings inside [...] or {...}.
_UNQUOTED_WORD = re.compile(r"[A-Za-z][A-Za-z0-9_./-]*")
_KEYWORDS = frozenset({"y", "n", "yes", "no", "on", "off", "true", "false", "null"})
# Strings that a `|` block keeps exactly: ASCII lines with no trailing spaces, where the first is
# not indented and the last ends in one newline.
_LITERAL_BLOCK = re.compile(r"(?!\s)(?:(?:[ -~\t]*[!-~])?\n)+(?<!\n\n)")


@dataclass(frozen=True)
class Inline:
    """A list or mapping that is written on one line."""

    value: object


@dataclass(frozen=True)
class Commented:
    """A scalar that is written with a comment after it."""

    value: object
    comment: str


def dump(document: Mapping[str, object]) -> str:
    """Return the document as YAML, with a blank line between top-level keys and between jobs.

    At any depth, a key whose value is None is left out.
    """
    sections = []
    for key, value in _without_none(document).items():
        lines = _entry_lines(key, value, indent="", blank_lines=key == "jobs")
        sections.append("\n".join(lines))
    return "\n\n".join(sections) + "\n"


def one_line(value: object) -> str:
    """Return the value as one line of YAML, to be written after a key."""
    return _format(value, _UNQUOTED)


def _entry_lines(key: str, value: object, indent: str, blank_lines: bool = False) -> Iterator[str]:
    """Yield the lines of a key and its value. `blank_lines` separates the value's entries."""
    prefix = f"{indent}{_format_word(key)}:"
    inner_indent = f"{indent}  "
    entries = _without_none(value) if isinstance(value, Mapping) else {}
    if entries:
        yield prefix
        for index, (inner_key, inner_value) in enumerate(entries.items()):
            if blank_lines and index > 0:
                yield ""
            yield from _entry_lines(inner_key, inner_value, inner_indent)
    elif isinstance(value, list | tuple) and value:
        yield prefix
        for item in value:
            yield from _list_item_lines(item, inner_indent)
    elif isinstance(value, str) and _LITERAL_BLOCK.fullmatch(value):
        yield f"{prefix} |"
        for line in value.splitlines():
            yield f"{inner_indent}{line}" if line else ""
    else:
        yield f"{prefix} {one_line(value)}"


def _list_item_lines(item: object, indent: str) -> list[str]:
    entries = _without_none(item) if isinstance(item, Mapping) else {}
    if not entries:
        return [f"{indent}- {one_line(item)}"]
    lines: list[str] = []
    for key, value in entries.items():
        lines += _entry_lines(key, value, f"{indent}  ")
    lines[0] = f"{indent}- {lines[0].lstrip()}"
    return lines


def _without_none(mapping: Mapping[str, object]) -> dict[str, object]:
    return {key: value for key, value in mapping.items() if value is not None}


def _format_word(value: object) -> str:
    return _format(value, _UNQUOTED_WORD)


def _format(value: object, unquoted: re.Pattern[str]) -> str:
    """Return the value on one line. A string gets quotes unless it matches `unquoted`."""
    match value:
        case Commented():
            return f"{_format(value.value, unquoted)} # {value.comment}"
        case Inline():
            return _format_word(value.value)
        case Mapping():
            entries = _without_none(value).items()
            pairs = [f"{_format_word(key)}: {_format_word(item)}" for key, item in entries]
            return "{" + ", ".join(pairs) + "}"
        case list() | tuple():
            return "[" + ", ".join(_format_word(item) for item in value) + "]"
        case str() if unquoted.fullmatch(value) and value.lower() not in _KEYWORDS:
            return value
        case str():
            return '"' + re.sub(r'["\\]|[^ -~]', _escape, value) + '"'
        case _:  # A number or a boolean.
            return str(value).lower()


def _escape(match: re.Match[str]) -> str:
    character = match[0]
    if character in '"\\':
        return f"\\{character}"
    if character.isprintable():
        return character
    return character.encode("unicode_escape").decode()
