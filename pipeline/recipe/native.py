"""The recipe keys for a native library: how CMake builds it, and how its wheel is repaired."""

from typing import Literal

from pipeline.recipe.values import Many, RequirementText, Section, Text, key


class CMake(Section):
    """A CMake build that runs once before the wheels are packaged."""

    defines: dict[str, Text] = key({}, "`-D` options. Values take placeholders.")
    target: Many[str] = key((), "The targets to build; by default all.")
    stage: dict[str, str] = key({}, "Built files, and the source's folders that they go to.")


class Repair(Section):
    """How a wheel is made to stand alone."""

    exclude: Many[str] = key((), "Libraries that are left to the user's machine.")
    platform_tag: Literal["auto", "linux"] = key("auto", "`linux` keeps a plain `linux_*` tag.")


class Requires(Section):
    """Changes to the wheel's requirements."""

    add: Many[RequirementText] = key((), "Requirements to add. They take placeholders.")
    remove: Many[str] = key((), "Names of requirements to remove.")
