"""Read pip's settings: where it looks for packages, and how it connects."""

import ast
import sys
from dataclasses import dataclass

from pipeline.doctor.redact import redact
from pipeline.errors import BuildError, UsageError
from pipeline.process import capture

_PYPI_URL = "https://pypi.org/simple"
# A later section overrides an earlier one. ":env:" holds the PIP_* environment variables.
_SECTIONS = ("global", "install", ":env:")
_OPTION_BY_ALIAS = {"pypi-url": "index-url", "default-timeout": "timeout"}
_TRUE_SPELLINGS = ("1", "y", "yes", "t", "true", "on")
_DEFAULT_TIMEOUT_SECONDS = 60


@dataclass(frozen=True)
class PipSettings:
    """The pip options that affect finding and downloading a wheel."""

    indexes: tuple[str, ...] = ()
    """The index-url and every extra-index-url. This is empty if no-index is set."""
    find_links: tuple[str, ...] = ()
    cert: str | None = None
    client_cert: str | None = None
    trusted_hosts: tuple[str, ...] = ()
    proxy: str | None = None
    timeout: float = _DEFAULT_TIMEOUT_SECONDS


def read_pip_settings() -> PipSettings:
    options = _read_options()
    return PipSettings(
        indexes=_list_indexes(options),
        find_links=tuple(options.get("find-links", "").split()),
        cert=options.get("cert"),
        client_cert=options.get("client-cert"),
        trusted_hosts=tuple(options.get("trusted-host", "").split()),
        proxy=options.get("proxy"),
        timeout=_parse_timeout(options),
    )


def _list_indexes(options: dict[str, str]) -> tuple[str, ...]:
    if options.get("no-index", "").lower() in _TRUE_SPELLINGS:
        return ()
    extra_indexes = options.get("extra-index-url", "").split()
    return (options.get("index-url", _PYPI_URL), *extra_indexes)


def _parse_timeout(options: dict[str, str]) -> float:
    try:
        timeout = float(options.get("timeout", _DEFAULT_TIMEOUT_SECONDS))
    except ValueError:
        raise UsageError(f"pip's timeout setting is not a number: {options['timeout']}") from None
    return timeout if timeout > 0 else _DEFAULT_TIMEOUT_SECONDS


def _read_options() -> dict[str, str]:
    """Return the options that `pip install` would use, by name."""
    options_by_section: dict[str, dict[str, str]] = {section: {} for section in _SECTIONS}
    # A line looks like this: global.index-url='https://example.org/simple'
    for line in _run_pip_config_list().splitlines():
        key, _, quoted_value = line.partition("=")
        section, _, name = key.rpartition(".")
        if section not in _SECTIONS:
            continue
        value = ast.literal_eval(quoted_value)
        if value:
            option = _OPTION_BY_ALIAS.get(name, name)
            options_by_section[section][option] = value

    options: dict[str, str] = {}
    for section in _SECTIONS:
        options |= options_by_section[section]
    return options


def _run_pip_config_list() -> str:
    """Ask pip for its settings, because it knows where each system keeps the config files."""
    try:
        # -P stops Python from importing a folder named pip in the current folder.
        return capture(sys.executable, "-P", "-m", "pip", "config", "list", timeout=60)
    except BuildError as error:
        message = f"cannot read pip's settings: {redact(error.message)}"
        raise UsageError(message, "run `pip config list` to see the problem") from None
