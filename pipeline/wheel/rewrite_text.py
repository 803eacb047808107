"""Edit the text files of a wheel. Every byte outside an edit stays the same."""

import re
from collections.abc import Mapping, Sequence

from packaging.version import InvalidVersion, Version

_HEADER = re.compile(rb"(?:[^\r\n]+(?:\r?\n|\Z))*")
_FIELD_WITH_CONTINUATION_LINES = re.compile(rb"[^\n]+(?:\n[ \t][^\n]*)*\n?")
_VERSION_ASSIGNMENT = re.compile(
    rb"""
    ^(?P<prefix>
        (?:\xef\xbb\xbf)?            # a byte order mark
        (?:version[ ]*=[ ]*)?        # version = __version__ = ...
        __version__
        (?:[ ]*:[ ]*[\w.\[\]]+)?     # a type annotation
        [ ]*=[ ]*
        (?:version[ ]*=[ ]*)?        # __version__ = version = ...
        (?P<quote>["'])
    )
    (?P<version>[\w.+!-]+)
    (?=(?P=quote)[ \t]*(?:\#|\r?$))  # only a comment may follow the string
    """,
    re.MULTILINE | re.VERBOSE,
)


def get_fields(text: bytes, name: str) -> list[str]:
    """List the values of the field `name` in a METADATA or WHEEL file."""
    fields, _ = _split_fields(text)
    values = []
    for field in fields:
        if _has_name(field, name):
            value = field.partition(b":")[2].decode()
            values.append(re.sub(r"\r?\n", "", value).strip())
    return values


def set_fields(text: bytes, values: Mapping[str, Sequence[str]]) -> bytes:
    """Replace all the values of each field in `values`.

    The new values go where the field first appeared. A new field goes after the other fields.
    """
    fields, body = _split_fields(text)
    newline = b"\r\n" if fields and fields[0].endswith(b"\r\n") else b"\n"
    fields = [field if field.endswith(b"\n") else field + newline for field in fields]
    for name, new_values in values.items():
        position = _find_field(fields, name)
        before = fields[:position]
        new_fields = [f"{name}: {value}".encode() + newline for value in new_values]
        after = [field for field in fields[position:] if not _has_name(field, name)]
        fields = before + new_fields + after
    return b"".join(fields) + body


def _split_fields(text: bytes) -> tuple[list[bytes], bytes]:
    """Return the fields before the first empty line, and the rest of the text."""
    header = _HEADER.match(text)
    assert header
    return _FIELD_WITH_CONTINUATION_LINES.findall(header[0]), text[header.end() :]


def _has_name(field: bytes, name: str) -> bool:
    field_name = field.partition(b":")[0].decode(errors="replace")
    return field_name.lower() == name.lower()


def _find_field(fields: list[bytes], name: str) -> int:
    """Return the index of the first field called `name`, or the end of the list."""
    for index, field in enumerate(fields):
        if _has_name(field, name):
            return index
    return len(fields)


def set_module_version(source: bytes, old: Version, new: Version) -> bytes:
    """Set a module's `__version__ = "..."` to `new`, if it has the same base version as `old`."""
    if b"__version__.split(" in source:
        # The module probably turns the parts into numbers, which would fail on a local version.
        return source

    def replace(match: re.Match[bytes]) -> bytes:
        try:
            current = Version(match["version"].decode())
        except InvalidVersion:
            return match[0]
        if current == new or Version(current.base_version) != Version(old.base_version):
            return match[0]
        return match["prefix"] + str(new).encode()

    return _VERSION_ASSIGNMENT.sub(replace, source)
