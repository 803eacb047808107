"""Choose wheels by the platform and the Python in their file names."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from packaging.specifiers import SpecifierSet
from packaging.tags import Tag, compatible_tags, cpython_tags
from packaging.utils import parse_wheel_filename

from pipeline.errors import UsageError
from pipeline.wheel.platforms import Platform, parse_platform_tag

_SYSTEMS = {"linux": "linux", "macos": "macosx", "macosx": "macosx", "windows": "win", "win": "win"}
_MACHINES = {"x86_64": "x86_64", "amd64": "x86_64", "aarch64": "aarch64", "arm64": "aarch64"}


class _Python(NamedTuple):
    minor: int
    free_threaded: bool


@dataclass(frozen=True)
class WheelFilter:
    """The platforms and Pythons that a user asked for.

    A wheel must fit one of the platforms and one of the Pythons. An empty list fits every wheel.
    """

    platforms: tuple[Platform, ...] = ()
    pythons: tuple[_Python, ...] = ()

    @classmethod
    def parse(cls, platform_names: Iterable[str], python_names: Iterable[str]) -> "WheelFilter":
        """Parse the values of `--platform` and `--python`. Raise UsageError for a bad value."""
        platforms = []
        for name in _split_words(platform_names):
            platforms += _parse_platform(name)
        pythons = [_parse_python(name) for name in _split_words(python_names)]
        return cls(tuple(platforms), tuple(pythons))

    def accepts(self, file: str, requires_python: str | None = None) -> bool:
        """Check whether the wheel with this file name passes the filter."""
        try:
            _, _, _, tags = parse_wheel_filename(file)
            supported = SpecifierSet(requires_python or "")
        except ValueError:
            return True  # reading the wheel will report what is wrong
        return any(self._fits_platform(tag) and self._fits_python(tag, supported) for tag in tags)

    def _fits_platform(self, tag: Tag) -> bool:
        if not self.platforms:
            return True
        for built_for in parse_platform_tag(tag.platform):
            if any(_installs_on(built_for, wanted) for wanted in self.platforms):
                return True
        return False

    def _fits_python(self, tag: Tag, supported: SpecifierSet) -> bool:
        if not self.pythons:
            return True
        for python in self.pythons:
            # Requires-Python may allow only the early or the late patch releases of a version.
            is_supported = any(f"3.{python.minor}.{patch}" in supported for patch in (0, 99))
            if is_supported and tag in _installable_tags(python, tag.platform):
                return True
        return False


def _split_words(texts: Iterable[str]) -> list[str]:
    words = []
    for text in texts:
        words += re.findall(r"[^,;\s]+", text.lower())
    return words


def _parse_platform(name: str) -> list[Platform]:
    """Parse a machine, a system, a system with a machine, or a wheel's platform tag.

    In the result, the family `any` means every system, and the machine None means every machine.
    """
    tag = name.replace("-", "_")
    if tag in _MACHINES:
        return [Platform("any", None, tag)]
    system, _, machine = tag.partition("_")
    if system in _SYSTEMS and not machine:
        return [Platform(_SYSTEMS[system])]
    if system in _SYSTEMS and machine in _MACHINES:
        return [Platform(_SYSTEMS[system], None, machine)]
    platforms = parse_platform_tag(tag)
    if all(platform.format for platform in platforms):
        return platforms
    fix = "give linux, windows, macos, x86_64, aarch64, linux_x86_64 or a wheel's platform tag"
    raise UsageError(f"{name} is no platform", fix)


def _installs_on(built_for: Platform, wanted: Platform) -> bool:
    if built_for.family == "any":
        return True
    if wanted.machine and _normalize(built_for.machine) != _normalize(wanted.machine):
        return False
    if wanted.family == "any":
        return True
    if "linux" in (built_for.family, wanted.family):
        # Plain `linux` names no C library, so it matches both manylinux and musllinux.
        return built_for.format == wanted.format
    if built_for.version and wanted.version and built_for.version > wanted.version:
        return False
    return built_for.family == wanted.family


def _normalize(machine: str | None) -> str | None:
    """Return the Linux name of a machine, such as aarch64 for arm64."""
    if machine is None:
        return None
    return _MACHINES.get(machine, machine)


def _parse_python(name: str) -> _Python:
    match = re.fullmatch(r"(?:cp|py|python)?3\.?([0-9]{1,2})(?:\.[0-9]+)?(t?)", name)
    if not match:
        raise UsageError(f"{name} is no Python version", "give a version such as 3.12 or 3.14t")
    return _Python(minor=int(match[1]), free_threaded=bool(match[2]))


def _installable_tags(python: _Python, platform: str) -> set[Tag]:
    """Return the tags of the wheels that this Python can install on `platform`."""
    version = (3, python.minor)
    interpreter = f"cp3{python.minor}"
    abi = interpreter
    if python.free_threaded:
        abi += "t"
    elif python.minor < 8:
        abi += "m"
    tags = set(cpython_tags(version, [abi], [platform]))
    tags.update(compatible_tags(version, interpreter, [platform]))
    return tags
