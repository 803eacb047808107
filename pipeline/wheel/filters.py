"""Choose wheels by the platform and the Python that their file names state."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from packaging.specifiers import SpecifierSet
from packaging.tags import Tag, compatible_tags, cpython_tags
from packaging.utils import parse_wheel_filename

from pipeline.errors import UsageError
from pipeline.wheel.platforms import Platform, platforms

_SYSTEMS = {"linux": "linux", "macos": "macosx", "macosx": "macosx", "windows": "win", "win": "win"}
_MACHINES = {"x86_64": "x86_64", "amd64": "x86_64", "aarch64": "aarch64", "arm64": "aarch64"}


class _Python(NamedTuple):
    minor: int
    free_threaded: bool


@dataclass(frozen=True)
class WheelFilter:
    """A wheel must fit one of the platforms and one of the Pythons, where any are given."""

    platforms: tuple[Platform, ...] = ()
    pythons: tuple[_Python, ...] = ()

    @classmethod
    def parse(cls, platform_names: Iterable[str], python_names: Iterable[str]) -> "WheelFilter":
        wanted = (each for name in _words(platform_names) for each in _parse_platform(name))
        return cls(tuple(wanted), tuple(map(_parse_python, _words(python_names))))

    def admits(self, file: str, requires_python: str | None = None) -> bool:
        try:
            tags = parse_wheel_filename(file)[3]
            supported = SpecifierSet(requires_python or "")
        except ValueError:
            return True  # reading it will say what is wrong
        return any(self._fits_platform(tag) and self._fits_python(tag, supported) for tag in tags)

    def _fits_platform(self, tag: Tag) -> bool:
        pairs = ((own, wanted) for own in platforms([tag]) for wanted in self.platforms)
        return not self.platforms or any(_installs_on(own, wanted) for own, wanted in pairs)

    def _fits_python(self, tag: Tag, supported: SpecifierSet) -> bool:
        for python in self.pythons:
            is_supported = any(f"3.{python.minor}.{micro}" in supported for micro in (0, 99))
            if is_supported and tag in _tags_of(python, tag.platform):
                return True
        return not self.pythons


def _words(texts: Iterable[str]) -> list[str]:
    return [word for text in texts for word in re.split(r"[,;\s]+", text.lower()) if word]


def _parse_platform(name: str) -> set[Platform]:
    """A family of `any` stands for every system, and no machine for every machine."""
    tag = name.replace("-", "_")
    system, _, machine = tag.partition("_")
    if tag in _MACHINES:
        return {Platform("any", None, tag)}
    if system in _SYSTEMS and (not machine or machine in _MACHINES):
        return {Platform(_SYSTEMS[system], None, machine or None)}
    found = platforms([Tag("py3", "none", tag)])
    if all(each.format for each in found):
        return found
    fix = "give linux, windows, macos, x86_64, aarch64, linux_x86_64 or a wheel's platform tag"
    raise UsageError(f"{name} is no platform", fix)


def _installs_on(own: Platform, wanted: Platform) -> bool:
    if own.family == "any":
        return True
    if wanted.machine and _one_name(own.machine) != _one_name(wanted.machine):
        return False
    if wanted.family == "any":
        return True
    if "linux" in (own.family, wanted.family):  # it says nothing of the C library
        return own.format == wanted.format
    is_too_new = own.version and wanted.version and own.version > wanted.version
    return own.family == wanted.family and not is_too_new


def _one_name(machine: str | None) -> str | None:
    return _MACHINES.get(machine or "", machine)


def _parse_python(name: str) -> _Python:
    match = re.fullmatch(r"(?:cp|py|python)?3\.?([0-9]{1,2})(?:\.[0-9]+)?(t?)", name)
    if not match:
        raise UsageError(f"{name} is no Python version", "give one such as 3.12 or 3.14t")
    return _Python(int(match[1]), bool(match[2]))


def _tags_of(python: _Python, platform: str) -> set[Tag]:
    """The tags that this Python installs."""
    version, interpreter = (3, python.minor), f"cp3{python.minor}"
    abi = interpreter + ("t" if python.free_threaded else "m" if python.minor < 8 else "")
    specific = cpython_tags(version, [abi], [platform])
    return {*specific, *compatible_tags(version, interpreter, [platform])}
