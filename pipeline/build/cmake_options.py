"""List the CMake variables that a recipe sets, so that the build can check their final values."""

import re
import shlex
from collections.abc import Callable
from fnmatch import fnmatchcase

from pipeline.plan.expectation import CMAKE_OPTION_RULE
from pipeline.recipe.model import Settings

_Expand = Callable[[str], str]
"""Fills in the placeholders of a recipe's value."""

_DEFINITION = re.compile(r"([^:=]+)(?::\w+)?=(.*)", re.DOTALL)
_PLAIN_NAME = re.compile(r"[\w.+-]+", re.ASCII)


def block_options(settings: Settings, expand: _Expand) -> dict[str, str]:
    """Return the options that the recipe's `cmake` block gives to CMake."""
    if settings.cmake is None:
        return {}
    options = _options_in_cmake_args(settings, expand)
    for name, value in settings.cmake.defines.items():
        options |= _parse_definitions([f"{name}={expand(value)}"])
    for name in settings.cmake.unset:
        options.pop(name, None)
    return _select_checked(options, settings)


def backend_options(settings: Settings, expand: _Expand) -> dict[str, str]:
    """Return the options that the recipe gives to a backend that runs CMake."""
    groups = [
        _options_in_cmake_args(settings, expand),
        _parse_flags(expand(settings.env.get("SKBUILD_CMAKE_ARGS", "")).split(";")),
        _parse_definitions(expand(settings.env.get("SKBUILD_CMAKE_DEFINE", "")).split(";")),
    ]
    for key, texts in settings.config_settings.items():
        name = key.removeprefix("skbuild.")
        values = [expand(text) for text in texts]
        if name == "cmake.args":
            groups.append(_parse_flags(";".join(values).split(";")))
        elif name.startswith("cmake.define."):
            variable = name.removeprefix("cmake.define.")
            groups.append(_parse_definitions([f"{variable}={';'.join(values)}"]))

    options: dict[str, str] = {}
    conflicts = set()
    for group in groups:
        for name, value in group.items():
            if options.setdefault(name, value) != value:
                conflicts.add(name)
    # If the recipe gives two values, only the backend knows which one wins.
    for name in conflicts:
        del options[name]
    return _select_checked(options, settings)


def _options_in_cmake_args(settings: Settings, expand: _Expand) -> dict[str, str]:
    text = expand(settings.env.get("CMAKE_ARGS", ""))
    try:
        return _parse_flags(shlex.split(text))
    except ValueError:  # A quote is not closed. Some backends split only at spaces.
        return _parse_flags(text.split())


def _parse_flags(flags: list[str]) -> dict[str, str]:
    """Read the `-DNAME=value` and `-D NAME=value` flags. As in CMake, a name's last one wins."""
    definitions = []
    for previous, flag in zip(["", *flags], flags, strict=False):
        if previous == "-D":
            definitions.append(flag)
        elif flag.startswith("-D"):
            definitions.append(flag.removeprefix("-D"))
    return _parse_definitions(definitions)


def _parse_definitions(definitions: list[str]) -> dict[str, str]:
    """Read `NAME=value` and `NAME:TYPE=value`."""
    matches = [_DEFINITION.fullmatch(text.strip()) for text in definitions]
    return {match[1]: match[2] for match in matches if match}


def _select_checked(options: dict[str, str], settings: Settings) -> dict[str, str]:
    waived: list[str] = []
    for entry in settings.allow:
        if entry.rule == CMAKE_OPTION_RULE:
            waived += entry.options or ["*"]
    checked = {}
    for name, value in options.items():
        # CMake's own variables act where a target is defined, and projects change them as they go.
        is_cmakes_own = name.startswith("CMAKE_") or name == "BUILD_SHARED_LIBS"
        is_waived = any(fnmatchcase(name, glob) for glob in waived)
        if value and _PLAIN_NAME.fullmatch(name) and not is_cmakes_own and not is_waived:
            checked[name] = value
    return checked
