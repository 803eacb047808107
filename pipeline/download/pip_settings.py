"""Read pip's settings: where it looks for packages, and how it connects."""

import ast
import sys
from dataclasses import dataclass

from pipeline.doctor.redact import redact
from pipeline.errors import BuildError, UsageError
from pipeline.process import capture

_PYPI = "https://pypi.org/simple"
# A later section overrides an earlier one.
_SECTIONS = ("global", "install", ":env:")
_OTHER_NAMES = {"pypi-url": "index-url", "default-timeout": "timeout"}
_TRUE = ("1", "y", "yes", "t", "true", "on")


@dataclass(frozen=True)
class PipSettings:
    indexes: tuple[str, ...] = ()
    find_links: tuple[str, ...] = ()
    cert: str | None = None
    client_cert: str | None = None
    trusted_hosts: tuple[str, ...] = ()
    proxy: str | None = None
    timeout: float = 60


def read_pip_settings() -> PipSettings:
    values = _values()
    indexes = (values.get("index-url", _PYPI), *values.get("extra-index-url", "").split())
    no_index = values.get("no-index", "").lower() in _TRUE
    try:
        timeout = float(values.get("timeout", PipSettings.timeout))
    except ValueError:
        raise UsageError(f"pip's timeout, {values['timeout']}, is no number") from None
    return PipSettings(
        indexes=() if no_index else indexes,
        find_links=tuple(values.get("find-links", "").split()),
        cert=values.get("cert"),
        client_cert=values.get("client-cert"),
        trusted_hosts=tuple(values.get("trusted-host", "").split()),
        proxy=values.get("proxy"),
        timeout=timeout if timeout > 0 else PipSettings.timeout,
    )


def _values() -> dict[str, str]:
    """Ask pip itself, which knows where each system keeps the files."""
    try:
        # With -P, a folder named pip in the current one is not taken for it.
        listing = capture(sys.executable, "-P", "-m", "pip", "config", "list", timeout=60)
    except BuildError as error:
        message = f"cannot read pip's settings: {redact(error.message)}"
        raise UsageError(message, "see what `pip config list` says") from None
    by_section: dict[str, dict[str, str]] = {section: {} for section in _SECTIONS}
    for line in listing.splitlines():
        key, _, quoted = line.partition("=")
        section, _, name = key.rpartition(".")
        if section in by_section and (value := ast.literal_eval(quoted)):
            by_section[section][_OTHER_NAMES.get(name, name)] = value
    values: dict[str, str] = {}
    for section in _SECTIONS:
        values |= by_section[section]
    return values
