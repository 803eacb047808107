"""List what the front page offers to install: each project, and each set of parts."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from pipeline.install.candidate import Candidate, list_candidates
from pipeline.install.sets import SetFinder
from pipeline.install.siblings import Projects, find_distributions, list_projects
from pipeline.release.manifest import Release


@dataclass(frozen=True)
class Package:
    """One option of the question "Package"."""

    label: str
    name: str | None
    """The name that makes `pipeline install` choose among all of `wheels`, if there is one."""
    wheels: Sequence[Candidate]
    """The wheels of all its siblings."""
    extras: tuple[str, ...] = ()

    def tool_argument(self, chosen: Candidate | None = None) -> str:
        """Return the NAME for `pipeline install`, quoted for a shell."""
        name = self.name or (chosen or self.wheels[0]).name
        return shlex.quote(f"{name}[{','.join(self.extras)}]" if self.extras else name)


@dataclass(frozen=True)
class Offering:
    """Everything that can be installed from a site."""

    packages: Sequence[Package]
    projects: Projects
    set_finder: SetFinder


def list_offering(releases: Sequence[Release]) -> Offering:
    candidates = list_candidates(releases)
    projects = list_projects(releases)
    finder = SetFinder(candidates)
    with_extras, plain = [], []
    # A distribution that has moved into or out of `parts` is in two projects, but is listed once.
    project_by_names = {tuple(names): project for project, names in projects.items()}
    for names, project in project_by_names.items():
        wheels = [candidate for candidate in candidates if candidate.name in names]
        name: str | None = names[0]
        if len(names) > 1:
            is_projects_name = tuple(find_distributions(project.name, projects)) == names
            name = project.name if is_projects_name else None
        label = name or (project.name if project.name in names else " or ".join(names))
        plain.append(Package(label, name, wheels))
        for extra in finder.list_extras(wheels[0]) if wheels[0].is_pure else ():
            with_extras.append(Package(f"{label}[{extra}]", name, wheels, (extra,)))
    # The page opens with the first package, and a meta package is of no use without an extra.
    return Offering([*with_extras, *plain], projects, finder)
