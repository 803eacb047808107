"""Taking secrets out of text that people paste into a bug report."""

import os
import re
from collections.abc import Iterable

SECRET_NAME = re.compile(
    r"TOKEN(?!IZ)|SECRET|PASSW|PASSPHRASE|CREDENTIAL|CONNECTION_STRING|(API|ACCESS|PRIVATE)KEY"
    r"|(^|_)(KEY|AUTH|PAT)(_|$)"
)
"""Matches within the upper-case name of a variable that holds a secret."""

_SHAPES = re.compile(
    r"(?<=://)[^/\s]{1,2000}(?=@)"
    r"|\b(?:gh[pousr]_|github_pat_|pypi-AgE|glpat-)[\w-]{20,}|\bhf_[A-Za-z0-9]{30,}"
    r"|(?<=Bearer )[\w.~+/=-]{8,}"
)
_SETTING = re.compile(r"\b(\w{1,100})=([\"']?)")
_VALUE = re.compile(r"[^\s&\"']+")


def secret_values(declared: Iterable[str] = ()) -> list[str]:
    """Each line of this process's secret variables, longest first.

    A path or a short value is no secret, unless its variable is among those `declared` to be.
    """
    values = (value for name, value in os.environ.items() if SECRET_NAME.search(name.upper()))
    secrets = (
        value for value in values if not (value.startswith("/") and os.access(value, os.F_OK))
    )
    lines = [line for value in secrets for line in value.splitlines() if len(line) >= 8]
    for name in declared:
        lines += filter(None, map(str.strip, os.environ.get(name, "").splitlines()))
    return sorted(lines, key=len, reverse=True)


def redact(text: str, declared: Iterable[str] = ()) -> str:
    """`text` less secret variables' values, URLs' credentials and well-known kinds of token."""
    for value in secret_values(declared):
        text = text.replace(value, "***")
    # The log may come from another machine, whose secrets are known only by their names.
    for setting in reversed(list(_SETTING.finditer(text))):
        name = setting[1].upper()
        secret = SECRET_NAME.search(name) or name in ("SIG", "SIGNATURE", "JWT")
        if secret and (found := _VALUE.match(text, setting.end())):
            text = f"{text[: found.start()]}***{text[found.end() :]}"
    return _SHAPES.sub("***", text)
