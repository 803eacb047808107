"""Find the wheels that a name means. This module does no I/O.

Siblings are one project's distributions under several names, such as `x-cu12` and `x-cu13`. They
hold the same files, so an environment can have only one of them.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from pipeline.release.manifest import Release, Wheel


class Project(NamedTuple):
    """What siblings have in common. Two parts are never siblings, even if their backends agree."""

    name: str
    part: str | None = None

    @classmethod
    def of(cls, wheel: Wheel) -> "Project":
        return cls(wheel.project or wheel.distribution, wheel.part)


Projects = Mapping[Project, Sequence[str]]
"""The names of each project's distributions, in alphabetical order."""


def list_projects(releases: Iterable[Release]) -> Projects:
    names = defaultdict(set)
    for release in releases:
        for wheel in release.manifest.wheels:
            names[Project.of(wheel)].add(wheel.distribution)
    return {project: sorted(names[project]) for project in names}


def find_distributions(name: str, projects: Projects) -> Sequence[str]:
    """List the distributions that a normalized name stands for. A distribution's own name wins."""
    if any(name in names for names in projects.values()):
        return [name]
    matches = [names for project, names in projects.items() if project.name == name]
    return matches[0] if len(matches) == 1 else []


def list_project_names(projects: Projects, distributions: set[str]) -> list[str]:
    """List the projects' names that stand for some of these distributions."""
    names = [project.name for project in projects]
    return [name for name in names if distributions & set(find_distributions(name, projects))]


def find_siblings(name: str, projects: Projects) -> list[str]:
    """List the other distributions of the project that has this one."""
    siblings: set[str] = set()
    for names in projects.values():
        if name in names:
            siblings.update(names)
    return sorted(siblings - {name})
