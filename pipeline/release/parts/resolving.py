"""Let uv resolve the parts together with their requirements. It runs none of their code."""

import re
import sys
import tempfile
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename

from pipeline.build.needed_wheels import constraints_text
from pipeline.doctor.redact import redact
from pipeline.errors import BuildError, ReleaseError
from pipeline.formatting import join_names
from pipeline.plan.axes import Machine, PythonVersion
from pipeline.plan.job import Job, Plan
from pipeline.progress import Progress
from pipeline.supply.packages import run_uv
from pipeline.wheel.rewrite import read_metadata_file
from pipeline.wheel.rewrite_text import get_fields

_UV_PLATFORMS = {
    Machine.X86_64: "x86_64-manylinux_2_40",
    Machine.AARCH64: "aarch64-manylinux_2_40",
    Machine.ARM64: "aarch64-apple-darwin",
}


@dataclass(frozen=True)
class _Environment:
    """The wheels that a user may install together: one of each part."""

    machine: Machine
    python: PythonVersion
    wheels: frozenset[Path]


def require_resolvable(
    plan: Plan,
    groups: Mapping[str, Sequence[Job]],
    wheels_by_job: Mapping[str, Sequence[Path]],
    progress: Progress,
) -> None:
    """Raise ReleaseError if the requirements of some parts conflict. `groups` is by job id."""
    environments = []
    for job in plan.jobs:
        # uv cannot resolve for a free-threaded Python that it does not run on.
        for python in [each for each in job.python if not each.free_threaded]:
            candidates = [wheel for each in groups[job.id] for wheel in wheels_by_job[each.id]]
            by_name = {_name(each): each for each in candidates if python.can_install(each.name)}
            environments.append(_Environment(job.machine, python, frozenset(by_name.values())))

    for environment in dict.fromkeys(environments):
        unchecked = _check(environment, plan.part_distributions)
        if unchecked:
            progress.warn(f"unchecked: whether the parts' requirements fit together: {unchecked}")
            return


def _check(environment: _Environment, part_names: Collection[str]) -> str | None:
    """Raise ReleaseError for a conflict. Return the reason if there is no answer."""
    wheels = sorted(environment.wheels)
    names = {_name(wheel) for wheel in wheels}
    requirements = [_with_extras(wheel, names, part_names) for wheel in wheels]
    conflict = _resolve(
        requirements, environment, excluded=[name for name in part_names if name not in names]
    )
    if conflict is None:
        return None
    # If a part fails alone too, the cause is the network, a private package or an sdist.
    for wheel, requirement in zip(wheels, requirements, strict=True):
        others = [name for name in part_names if name != _name(wheel)]
        if failure := _resolve([requirement], environment, excluded=others):
            return failure
    raise ReleaseError(
        f"{join_names(sorted(names))} cannot be installed together on {environment.machine}, "
        f"Python {environment.python}:\n{conflict}",
        "make their requirements agree, in their projects or with the recipe's requires",
    )


def _with_extras(wheel: Path, present: Collection[str], part_names: Collection[str]) -> str:
    """Require the wheel with each extra that installs other parts, if all of those are present."""
    parts_by_extra: dict[str, set[str]] = {}
    for text in get_fields(read_metadata_file(wheel), "Requires-Dist"):
        requirement = Requirement(text)
        name = canonicalize_name(requirement.name)
        if name in part_names and name != _name(wheel):
            for extra in re.findall(r'extra == "(.+?)"', str(requirement.marker)):
                parts_by_extra.setdefault(extra, set()).add(name)
    extras = [extra for extra, parts in parts_by_extra.items() if parts.issubset(present)]
    return f"{_name(wheel)}[{','.join(extras)}]"


def _resolve(
    requirements: Sequence[str], environment: _Environment, excluded: Sequence[str]
) -> str | None:
    """Return uv's message if it finds no solution."""
    texts = {
        "requirements.in": "\n".join(requirements),
        "constraints.txt": constraints_text(environment.wheels),
        # A job's torch may be on another index. The job's test has installed it with the wheel.
        "excludes.txt": "\n".join(["torch", *excluded]),
    }
    with tempfile.TemporaryDirectory() as folder:
        for name, text in texts.items():
            Path(folder, name).write_text(text, encoding="utf-8")
        wanted, constraints, excludes = (Path(folder, name) for name in texts)
        command: list[str | Path] = ["pip", "compile", wanted, "--quiet", "--no-build"]
        command += ["--constraints", constraints, "--excludes", excludes]
        command += ["--python", sys.executable, "--python-version", environment.python.number]
        command += ["--python-platform", _UV_PLATFORMS[environment.machine]]
        try:
            run_uv(*command)
        except BuildError as error:
            return redact(error.message)
    return None


def _name(wheel: Path) -> str:
    return parse_wheel_filename(wheel.name)[0]
