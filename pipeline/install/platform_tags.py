"""Read a wheel's platform tags, and compare them with a target machine."""

import re
from dataclasses import dataclass
from functools import cache

from packaging.version import Version

from pipeline.install.candidate import Candidate
from pipeline.machine.target import Target

_LEGACY_GLIBC = {"manylinux1": "2_5", "manylinux2010": "2_12", "manylinux2014": "2_17"}


@dataclass(frozen=True, order=True)
class Platform:
    """An operating system and a CPU type, as Python's `platform` module names them."""

    system: str
    machine: str

    def __str__(self) -> str:
        return f"{self.system.replace('Darwin', 'macOS')} {self.machine}"


@dataclass(frozen=True)
class PlatformTag:
    """The meaning of a tag such as `manylinux_2_28_x86_64`."""

    platform: Platform | None
    """None for the tag `any`."""
    min_system_version: Version | None = None
    """The oldest glibc or macOS that the tag allows, if it names one."""


@cache
def parse_platform_tag(tag: str) -> PlatformTag:
    if tag == "any":
        return PlatformTag(platform=None)
    prefix, _, rest = tag.partition("_")
    if prefix in _LEGACY_GLIBC:
        tag = f"manylinux_{_LEGACY_GLIBC[prefix]}_{rest}"
    match = re.fullmatch(r"(manylinux|macosx)_([0-9]{1,4})_([0-9]{1,4})_(\w+)", tag)
    if not match:
        return PlatformTag(Platform(prefix.capitalize(), rest))
    family, major, minor, machine = match.groups()
    system = "Darwin" if family == "macosx" else "Linux"
    return PlatformTag(Platform(system, machine), Version(f"{major}.{minor}"))


def matching_platform_tags(candidate: Candidate, target: Target) -> list[PlatformTag]:
    """List the wheel's tags that allow the target's operating system and CPU type."""
    machines = (target.machine, "universal2")
    matching = []
    for wheel_tag in candidate.compatibility.tags:
        tag = parse_platform_tag(wheel_tag.platform)
        platform = tag.platform
        if not platform or (platform.system == target.system and platform.machine in machines):
            matching.append(tag)
    return matching


def min_system_version(candidate: Candidate, target: Target) -> Version | None:
    """Return the oldest glibc or macOS that the wheel needs on the target's platform."""
    if candidate.members:
        needed = (min_system_version(member, target) for member in candidate.members)
        return max(filter(None, needed), default=None)
    tags = matching_platform_tags(candidate, target)
    versions = [tag.min_system_version for tag in tags if tag.min_system_version]
    # A tag such as `linux_x86_64` names no glibc, but the wheel's symbols still need one.
    return min(versions, default=candidate.compatibility.glibc)


def system_version_name(target: Target) -> str:
    """Return what `target.system_version` is the version of."""
    return "macOS" if target.system == "Darwin" else "glibc"
