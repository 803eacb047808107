"""Decide whether one wheel will run on one target, and list the obstacles if it will not.

This module does no I/O. To add a check, write a `_check_...` function, call it from
`find_obstacles`, and add the facts that it reads to `fit_key`.
"""

import re
from collections.abc import Collection, Hashable, Iterator
from dataclasses import dataclass, replace
from enum import IntEnum

from packaging.requirements import Requirement
from packaging.tags import Tag
from packaging.version import Version

from pipeline.cuda.coverage import Verdict
from pipeline.cuda.drivers import format_driver, is_new_enough
from pipeline.cuda.toolkits import TOOLKITS, CudaVersion
from pipeline.cuda.torch import pypi_has_build
from pipeline.install.candidate import Candidate
from pipeline.install.platform_tags import (
    matching_platform_tags,
    min_system_version,
    parse_platform_tag,
    system_version_name,
)
from pipeline.machine.gpus import Gpu, one_per_capability
from pipeline.machine.target import Target, Torch

_NEWEST_KNOWN_BRANCH = max(toolkit.driver for toolkit in TOOLKITS.values()).major


class ObstacleKind(IntEnum):
    """The kinds of obstacle, from the easiest to remove to the hardest."""

    PRERELEASE = 1
    DRIVER = 2
    TORCH = 3
    PYTHON = 4
    SYSTEM = 5
    """The C library or the macOS version does not suit the wheel."""
    GPU = 6
    CPU_WHEEL = 7
    """The wheel is a CPU wheel, but the machine has a GPU."""
    YANKED = 8
    PLATFORM = 9


@dataclass(frozen=True)
class Obstacle:
    """One reason why a wheel cannot be chosen."""

    kind: ObstacleKind
    reason: str
    """The rest of a sentence that starts with the wheel's name, such as "needs driver 580"."""
    fix: str
    effort: tuple[int, ...] = ()
    """A sort key among obstacles of one kind. For example, a smaller driver update sorts first."""


def find_obstacles(candidate: Candidate, target: Target) -> list[Obstacle]:
    """List everything that stops the wheel from running on the target."""
    obstacles = [*_check_platform(candidate, target), *_check_python(candidate, target)]
    # The GPUs, driver and torch do not matter if the wheel is for another platform.
    if any(obstacle.kind is ObstacleKind.PLATFORM for obstacle in obstacles):
        return obstacles
    obstacles += _check_gpus(candidate, target)
    obstacles += _check_driver(candidate, target)
    obstacles += _check_torch(candidate, target)
    return obstacles


def fit_key(candidate: Candidate) -> Hashable:
    """Return every fact that the checks read. Wheels with equal keys fit the same targets."""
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
        candidate.torch_requirements,
        candidate.shared_nvidia_packages,
    )


def fits_platform_and_python(candidate: Candidate, target: Target) -> bool:
    """Return whether the wheel fits if the target's GPUs, driver and torch are ignored."""
    obstacles = [*_check_platform(candidate, target), *_check_python(candidate, target)]
    return not obstacles


def required_driver(candidate: Candidate, target: Target) -> Version | None:
    """Return the oldest driver with which the wheel runs on all of the target's GPUs."""
    drivers = [candidate.compatibility.support_for(gpu.capability).driver for gpu in target.gpus]
    return max((driver for driver in drivers if driver), default=None)


def needs_unknown_driver(candidate: Candidate, target: Target) -> bool:
    """Return whether the wheel needs a driver that is newer than any in our tables."""
    if not candidate.compatibility.has_device_code:
        return False
    for gpu in target.gpus:
        support = candidate.compatibility.support_for(gpu.capability)
        if support.verdict is not Verdict.NONE and not support.driver:
            return True
    return False


def requirement_applies(
    requirement: Requirement, target: Target, extras: Collection[str] = ()
) -> bool:
    """Return whether the requirement's marker is true on the target, with these extras."""
    marker = requirement.marker
    if not marker:
        return True
    return any(
        marker.evaluate(target.marker_environment | {"extra": extra}) for extra in ("", *extras)
    )


def _check_platform(candidate: Candidate, target: Target) -> Iterator[Obstacle]:
    tags = matching_platform_tags(candidate, target)
    if not tags:
        first_tag = min(tag.platform for tag in candidate.compatibility.tags)
        reason = f"is for {parse_platform_tag(first_tag).platform}; you have {target.platform}"
        fix = f"build it here, or ask its maintainers for a {target.platform} wheel"
        yield Obstacle(ObstacleKind.PLATFORM, reason, fix)
        return

    if not target.system_version:
        if any(tag.platform for tag in tags):
            reason = "needs glibc; you have another C library"
            yield Obstacle(ObstacleKind.SYSTEM, reason, "use a system with glibc")
        return

    needed = min_system_version(candidate, target)
    if needed and needed > target.system_version:
        name = system_version_name(target)
        reason = f"needs {name} {needed}; you have {target.system_version}"
        fix = f"use a system with {name} {needed} or newer"
        yield Obstacle(ObstacleKind.SYSTEM, reason, fix, needed.release)


def _check_python(candidate: Candidate, target: Target) -> Iterator[Obstacle]:
    tags = candidate.compatibility.tags
    if not any((tag.interpreter, tag.abi) in target.accepted_abis for tag in tags):
        needed = _describe_python(min(tags, key=str))
    elif not candidate.python_specifier.contains(target.python, prereleases=True):
        needed = str(candidate.python_specifier)
    else:
        return
    reason = f"needs Python {needed}; you have {target.python_name}"
    yield Obstacle(ObstacleKind.PYTHON, reason, f"install into an environment with Python {needed}")


def _describe_python(tag: Tag) -> str:
    """Name the Python that a tag asks for, such as `3.12` for `cp312-cp312`."""
    version = re.sub(r"^[a-z]+(\d)(?=\d)", r"\1.", tag.interpreter)
    if tag.abi == "abi3":
        return f"{version} or newer, with the GIL"
    if tag.abi.endswith("t"):
        return f"{version}t"
    return version


def _check_gpus(candidate: Candidate, target: Target) -> Iterator[Obstacle]:
    if not candidate.cuda:
        return
    if target.cpu_wanted:
        reason = "is a CUDA wheel, and you asked for the CPU wheel"
        yield Obstacle(ObstacleKind.GPU, reason, "give --gpu with the GPU that it will run on")
        return
    if not target.gpus:
        fix = "to install for another machine, as in an image build, give --gpu and --driver"
        yield Obstacle(ObstacleKind.GPU, "needs an NVIDIA GPU; none is visible", fix)
        return

    by_gpu = {
        gpu: _gpu_obstacle(candidate, candidate.cuda, gpu)
        for gpu in one_per_capability(target.gpus)
    }
    runs_on_some_gpu = None in by_gpu.values()
    for gpu, obstacle in by_gpu.items():
        if not obstacle:
            continue
        if runs_on_some_gpu:
            fix = f"if you will not use the {gpu}, name your other GPUs with --gpu"
            yield replace(obstacle, fix=fix)
        else:
            yield obstacle


def _gpu_obstacle(candidate: Candidate, cuda: CudaVersion, gpu: Gpu) -> Obstacle | None:
    if cuda in TOOLKITS and gpu.capability.number < min(TOOLKITS[cuda].targets):
        reason = f"is built with CUDA {cuda}, which has dropped {gpu}"
        fix = "build it with an older CUDA, or ask its maintainers to do so"
        # Changing the toolkit is more work than adding an arch.
        return Obstacle(ObstacleKind.GPU, reason, fix, effort=(1,))

    verdict = candidate.compatibility.support_for(gpu.capability).verdict
    fix = f"build it with {gpu.capability} in `archs`, or ask its maintainers to do so"
    if verdict is Verdict.NONE:
        return Obstacle(ObstacleKind.GPU, f"has no code for {gpu}", fix)
    # A published wheel passed the gate. So if it lacks kernels for a GPU that its recipe promised,
    # the maintainers accepted that with a waiver, and the wheel fits.
    if verdict is Verdict.PARTIAL and not candidate.promises(gpu.capability):
        return Obstacle(ObstacleKind.GPU, f"has only some of its kernels for {gpu}", fix)
    return None


def _check_driver(candidate: Candidate, target: Target) -> Iterator[Obstacle]:
    installed = target.driver
    if not installed:
        return
    if needs_unknown_driver(candidate, target) and installed.major <= _NEWEST_KNOWN_BRANCH:
        reason = f"needs a driver newer than {_NEWEST_KNOWN_BRANCH}; you have {installed.major}"
        fix = "update the NVIDIA driver to the newest version"
        yield Obstacle(ObstacleKind.DRIVER, reason, fix, (_NEWEST_KNOWN_BRANCH + 1,))
        return

    needed = required_driver(candidate, target)
    if not needed or is_new_enough(installed, needed):
        return
    if needed.major == installed.major:
        reason = f"needs driver {format_driver(needed)}; you have {format_driver(installed)}"
    else:
        reason = f"needs driver {needed.major}; you have {installed.major}"
    fix = f"update the NVIDIA driver to {format_driver(needed)} or newer"
    yield Obstacle(ObstacleKind.DRIVER, reason, fix, needed.release)


def _check_torch(candidate: Candidate, target: Target) -> Iterator[Obstacle]:
    if candidate.torch_minor:
        obstacle = _extension_obstacle(candidate.torch_minor, candidate.cuda, target)
        if obstacle:
            yield obstacle
            return
    if target.torch:
        yield from _check_torch_libraries(candidate, target.torch)
        yield from _check_torch_requirements(candidate, target.torch, target)


def _extension_obstacle(minor: str, cuda: CudaVersion | None, target: Target) -> Obstacle | None:
    """Check that torch has the minor version and CUDA major version that built an extension."""
    needed = f"torch {minor} for CUDA {cuda.major}" if cuda else f"torch {minor}"
    fix = f"install {needed} first: pip install 'torch=={minor}.*'"
    is_on_pypi = True
    if cuda and not pypi_has_build(minor, cuda, target.machine):
        is_on_pypi = False
        fix += f" --index-url https://download.pytorch.org/whl/{cuda.tag}"

    installed = target.torch
    if not installed:
        if is_on_pypi:
            return None
        reason = f"needs {needed}, which pip would not get from PyPI"
        return Obstacle(ObstacleKind.TORCH, reason, fix)

    installed_cuda_major = installed.cuda.major if installed.cuda else None
    wrong_cuda = cuda is not None and cuda.major != installed_cuda_major
    wrong_minor = installed.minor != minor
    if not wrong_minor and not wrong_cuda:
        return None
    if not wrong_minor:
        # The version already matches, so pip would keep the build for the wrong CUDA.
        fix += " --force-reinstall"
    reason = f"needs {needed}; you have {installed}"
    return Obstacle(ObstacleKind.TORCH, reason, fix, effort=(wrong_minor, wrong_cuda))


def _check_torch_libraries(candidate: Candidate, torch: Torch) -> Iterator[Obstacle]:
    """Refuse a wheel whose NVIDIA packages would overwrite those that torch uses."""
    if not torch.cuda or not candidate.cuda or torch.cuda.major == candidate.cuda.major:
        return
    if candidate.shared_nvidia_packages:
        package = candidate.shared_nvidia_packages[0]
        reason = f"needs {package}, which would overwrite the files of your torch {torch}"
        fix = f"use an environment with no torch, or with one for CUDA {candidate.cuda.major}"
        yield Obstacle(ObstacleKind.TORCH, reason, fix)


def _check_torch_requirements(
    candidate: Candidate, torch: Torch, target: Target
) -> Iterator[Obstacle]:
    for requirement in candidate.torch_requirements:
        if not requirement_applies(requirement, target):
            continue
        if not requirement.specifier.contains(torch.version, prereleases=True):
            needed = f"torch{requirement.specifier}"
            reason = f"needs {needed}; you have {torch.version}"
            yield Obstacle(ObstacleKind.TORCH, reason, f"install {needed} first")
