"""Check the project's version against what its release requires."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from packaging.specifiers import SpecifierSet
from packaging.version import Version


@dataclass(frozen=True)
class VersionRule:
    """A condition that the project's version must meet for its release, or for PyPI."""

    specifiers: tuple[str, ...]
    """The version must fit one of these, such as `==1.0` or `!=1.0,!=1.1`."""
    problem: str
    """What is wrong otherwise. `{version}` stands for the project's version."""
    fix: str


def find_broken_rule(rules: Iterable[VersionRule], version: str) -> tuple[str, str] | None:
    """Return the problem and the fix of the first rule that the version breaks."""
    public = Version(version).public
    for rule in rules:
        if not any(SpecifierSet(each).contains(public, True) for each in rule.specifiers):
            return rule.problem.replace("{version}", public), rule.fix
    return None


def forbid_versions(versions: Sequence[Version], problem: str, fix: str) -> list[VersionRule]:
    specifier = ",".join(dict.fromkeys(f"!={version.public}" for version in versions))
    return [VersionRule((specifier,), problem, fix)] if versions else []
