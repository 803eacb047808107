"""What a wheel's platform tags claim."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from packaging.tags import Tag

_ALIASES = {"manylinux1": "2_5", "manylinux2010": "2_12", "manylinux2014": "2_17"}
_FORMATS = {"linux": "elf", "manylinux": "elf", "musllinux": "elf", "macosx": "macho", "win": "pe"}
_MAC_MACHINES = {"universal2": ("x86_64", "arm64"), "intel": ("x86_64",), "i386": ("i686",)}
_WINDOWS = {"win32": "i686", "win_amd64": "x86_64", "win_arm64": "arm64"}


class Platform(NamedTuple):
    family: str
    """`any`, `linux`, `manylinux`, `musllinux`, `macosx` or `win`; else the tag itself."""
    version: tuple[int, int] | None = None
    machine: str | None = None

    @property
    def format(self) -> str | None:
        """The format of its binaries."""
        return _FORMATS.get(self.family)

    def admits_glibc_before(self, version: tuple[int, int]) -> bool:
        older = self.family == "manylinux" and (self.version or ()) < version
        return older or self.family == "linux"


def platforms(tags: Iterable[Tag]) -> set[Platform]:
    """Each system and machine that the tags name, with the old manylinux names translated."""
    return {each for tag in tags for each in _parse(tag.platform)}


def _parse(tag: str) -> list[Platform]:
    family, _, rest = tag.partition("_")
    if family in _ALIASES:
        tag = f"manylinux_{_ALIASES[family]}_{rest}"
    if tag in _WINDOWS:
        return [Platform("win", None, _WINDOWS[tag])]
    if family == "linux":
        return [Platform(family, None, rest.replace("armv6l", "armv7l"))]
    match = re.fullmatch(r"(manylinux|musllinux|macosx)_([0-9]{1,3})_([0-9]{1,3})_(\w+)", tag)
    if not match:
        return [Platform(tag)]
    version = (int(match[2]), int(match[3]))
    return [Platform(match[1], version, each) for each in _MAC_MACHINES.get(match[4], [match[4]])]
