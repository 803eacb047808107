"""Edits to the text files of a wheel. Whatever an edit does not concern stays byte for byte."""

import re
from collections.abc import Mapping, Sequence

from packaging.version import InvalidVersion, Version

_VERSION_LINE = re.compile(
    rb"^((?:\xef\xbb\xbf)?(?:version *= *)?__version__(?: *: *[\w.\[\]]+)? *= *"
    rb"""(?:version *= *)?(["']))"""
    rb"""([\w.+!-]+)(?=\2[ \t]*(?:#|\r?$))""",
    re.MULTILINE,
)


def _split(text: bytes) -> tuple[list[bytes], bytes]:
    """A header block's fields, each with its continuation lines; and all that follows them."""
    fields = re.match(rb"(?:[^\r\n]+(?:\r?\n|\Z))*", text)
    assert fields
    return re.findall(rb"[^\n]+(?:\n[ \t][^\n]*)*\n?", fields[0]), text[fields.end() :]


def _name(field: bytes) -> str:
    return field.partition(b":")[0].decode(errors="replace").lower()


def get_fields(text: bytes, name: str) -> list[str]:
    """The values of one field of METADATA or WHEEL."""
    found = (field for field in _split(text)[0] if _name(field) == name.lower())
    return [re.sub(r"\r?\n", "", field.partition(b":")[2].decode()).strip() for field in found]


def set_fields(text: bytes, values: Mapping[str, Sequence[str]]) -> bytes:
    """Replace all the values of these fields: where the first stood, else at the end."""
    fields, body = _split(text)
    newline = b"\r\n" if fields and fields[0].endswith(b"\r\n") else b"\n"
    fields = [field if field.endswith(b"\n") else field + newline for field in fields]
    for name, new in values.items():
        names = list(map(_name, fields))
        at = names.index(name.lower()) if name.lower() in names else len(fields)
        rest = [field for field in fields[at:] if _name(field) != name.lower()]
        fields = [*fields[:at], *(f"{name}: {value}".encode() + newline for value in new), *rest]
    return b"".join(fields) + body


def set_module_version(source: bytes, old: Version, new: Version) -> bytes:
    """Change a module's `__version__ = "..."`, where that names the release `old`."""
    if b"__version__.split(" in source:
        return source  # it takes the parts for numbers, and would fail on a label

    def replace(match: re.Match[bytes]) -> bytes:
        try:
            found = Version(match[3].decode())
        except InvalidVersion:
            return match[0]
        is_stale = found != new and Version(found.base_version) == Version(old.base_version)
        return match[1] + str(new).encode() if is_stale else match[0]

    return _VERSION_LINE.sub(replace, source)
