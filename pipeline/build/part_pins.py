"""Make a wheel's requirements fit its new name and the other parts of its release."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import Version

from pipeline.errors import RefusedWheelError
from pipeline.plan.job import Job


@dataclass(frozen=True)
class OtherParts:
    jobs: Sequence[Job]
    """The jobs of the recipe's other parts."""
    needed_wheels: Sequence[Path]
    """The wheels that this one is built and tested with."""


NO_OTHER_PARTS = OtherParts((), ())


def backend_name(wheel_name: str) -> str:
    """Return the normalized name of a wheel that is not stamped yet."""
    return canonicalize_name(wheel_name.partition("-")[0])


def pin_parts(
    requires: Iterable[str], project: str, version: Version, job: Job, parts: OtherParts
) -> tuple[str, ...]:
    """Return the Requires-Dist lines. `project` is the name that the backend gave the wheel."""
    # 1.0 also matches 1.0+cu130, so a meta package fits the wheels of every channel.
    pins = {other.distribution: version.public for other in parts.jobs}
    needed_versions = dict(parse_wheel_filename(wheel.name)[:2] for wheel in parts.needed_wheels)
    if not job.pure:
        # Dated releases share a public version, and a binding must not get another day's core.
        for needed_name, needed_version in needed_versions.items():
            if needed_version.public == version.public:
                pins[needed_name] = str(needed_version)

    lines = []
    for text in requires:
        requirement = Requirement(text)
        name = canonicalize_name(requirement.name)
        if name in pins:
            if name not in needed_versions and not requirement.marker:
                raise _not_needed_error(job, parts, name)
            requirement.specifier, requirement.url = SpecifierSet(f"=={pins[name]}"), None
            text = str(requirement)
        elif job.distribution and name == project != job.distribution:
            # An extra such as `all` requires the project's own other extras.
            requirement.name = job.distribution
            text = str(requirement)
        lines.append(text)
    return tuple(dict.fromkeys(lines))


def _not_needed_error(job: Job, parts: OtherParts, name: str) -> RefusedWheelError:
    """Without this check, the test would install whatever an index has under that name."""
    part = next(other.part for other in parts.jobs if other.distribution == name)
    fix = f"add {part} to the needs of {job.part}"
    for other in parts.jobs:
        if other.part == part and other.id in job.needs:
            fix = f"require {other.distribution} instead, with requires.remove and requires.add"
    return RefusedWheelError(f"{job.id} requires {name}, but is not built with that wheel", fix)
