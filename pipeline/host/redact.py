"""Taking secrets out of text that people paste into a bug report."""

import os
import re

_SECRET_NAME = (
    r"(?:TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIALS?|SIGNATURE|(?:API|ACCESS|PRIVATE)_?KEY)"
)
_SECRETS = re.compile(
    "|".join(
        (
            r"(?<=://)[^/\s]{1,2000}(?=@)",
            r"\b(?:gh[pousr]_|github_pat_|pypi-|hf_|glpat-)[\w-]{20,}",
            r"(?<=Bearer )[\w.~+/=-]{8,}",
            rf"(?P<name>(?i:{_SECRET_NAME})=)[^\s&'\"]+",
        )
    )
)


def redact(text: str) -> str:
    """`text` less URLs' credentials, well-known tokens, and the values of secret variables."""
    for name, value in os.environ.items():
        if len(value) >= 8 and re.search(rf"{_SECRET_NAME}(_|$)", name.upper()):
            text = text.replace(value, "***")
    return _SECRETS.sub(lambda match: f"{match['name'] or ''}***", text)
