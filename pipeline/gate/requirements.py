"""Work out which packages, and which versions of them, are installed together with a wheel."""

from collections.abc import Iterable
from copy import copy

from packaging.version import InvalidVersion, Version

from pipeline.wheel.facts import Dependency


def always_installed(dependencies: Iterable[Dependency]) -> dict[str, Dependency]:
    """Return the requirements that apply without any extra, with one entry for each package."""
    by_name: dict[str, Dependency] = {}
    for dependency in dependencies:
        if dependency.extra:
            continue
        earlier = by_name.get(dependency.name)
        by_name[dependency.name] = _merge(earlier, dependency) if earlier else dependency
    return by_name


def lowest_version(dependency: Dependency) -> Version:
    """Return a requirement's lower bound, or version 0 if it has none."""
    bounds = [Version("0")]
    for clause in dependency.requirement.specifier:
        if clause.operator in (">=", ">", "==", "~=", "==="):
            try:
                bounds.append(Version(clause.version.removesuffix(".*")))
            except InvalidVersion:
                continue
    return max(bounds)


def _merge(first: Dependency, second: Dependency) -> Dependency:
    """Combine two requirements for the same package."""
    if str(first.requirement.marker) == str(second.requirement.marker):
        requirement = copy(first.requirement)
        requirement.extras = first.requirement.extras | second.requirement.extras
        requirement.specifier = first.requirement.specifier & second.requirement.specifier
        return first._replace(requirement=requirement)

    # The markers differ, so a user may get only one of the two. Use the one that always applies,
    # or else the weaker one.
    if first.requirement.marker is None:
        return first
    if second.requirement.marker is None:
        return second
    return min(first, second, key=lowest_version)
