"""Decide whether one wheel will run on one target, and list the obstacles if it will not.

This package does no I/O. To add a check, write a `check_...` function, list it in `CHECKS`, and
add the wheel's facts that it reads to `fit_key`.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import replace

from pipeline.install.candidate import Candidate
from pipeline.install.fit.driver import check_driver
from pipeline.install.fit.gpus import check_gpus
from pipeline.install.fit.obstacle import Obstacle, ObstacleKind
from pipeline.install.fit.system import check_platform, check_python
from pipeline.install.fit.torch import check_torch_build, check_torch_dependencies
from pipeline.machine.target import Target

Check = Callable[[Candidate, Target], Iterator[Obstacle]]

CHECKS: Mapping[Check, tuple[str, ...]] = {
    check_platform: ("system", "machine", "system_version"),
    check_python: ("python", "free_threaded"),
    check_gpus: ("machine", "gpus", "cpu_wanted", "from_form"),
    check_driver: ("gpus", "driver", "from_form"),
    check_torch_build: ("machine", "torch"),
    check_torch_dependencies: ("system", "machine", "python", "torch"),
}
"""Each check, with the fields of the target that it reads. Its result is reused for equal ones."""


def find_obstacles(candidate: Candidate, target: Target) -> list[Obstacle]:
    """List everything that stops the wheel from running on the target."""
    obstacles: list[Obstacle] = []
    for check in CHECKS:
        obstacles += run_check(check, candidate, target)
        # Nothing else matters if the wheel is for another platform.
        if obstacles and obstacles[0].kind is ObstacleKind.PLATFORM:
            break
    return obstacles


def run_check(check: Check, candidate: Candidate, target: Target) -> Iterable[Obstacle]:
    """Check a wheel. For a set, return the obstacles of the member that is hardest to satisfy."""
    if not candidate.members:
        return check(candidate, target)
    by_member = {member: list(check(member, target)) for member in candidate.members}

    def difficulty(member: Candidate) -> list[tuple[ObstacleKind, tuple[int, ...]]]:
        return sorted(((each.kind, each.effort) for each in by_member[member]), reverse=True)

    hardest = max(by_member, key=difficulty)
    if hardest is candidate.members[0]:
        return by_member[hardest]
    start = f"needs {hardest.name} {hardest.version}, which"
    return [replace(each, reason=f"{start} {each.reason}") for each in by_member[hardest]]


def fit_key(candidate: Candidate) -> Hashable:
    """Return every fact that the checks read. Wheels with equal keys fit the same targets."""
    if candidate.members:
        return tuple(map(fit_key, candidate.members))
    compatibility = candidate.compatibility
    return (
        compatibility.tags,
        compatibility.glibc,
        compatibility.requires_python,
        compatibility.targets,
        tuple(compatibility.gpus.items()),
        compatibility.min_driver,
        candidate.cuda,
        candidate.promised_archs,
        candidate.torch_minor,
        candidate.oldest_torch,
        candidate.ngc,
        candidate.torch_requirements,
        candidate.shared_nvidia_packages,
    )
