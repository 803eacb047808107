"""Whether one wheel will run on one target, and if not, what is in the way. No I/O."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cache

from packaging.requirements import Requirement
from packaging.version import Version

from pipeline.cuda.coverage import Verdict
from pipeline.cuda.drivers import meets, spell_driver
from pipeline.cuda.toolkits import TOOLKITS, CudaVersion
from pipeline.cuda.torch import pypi_has
from pipeline.install.candidate import Candidate
from pipeline.machine.gpus import Gpu, distinct
from pipeline.machine.target import Target

_NEWEST_DRIVER = max(toolkit.driver for toolkit in TOOLKITS.values())
_LEGACY_GLIBC = {"manylinux1": "2_5", "manylinux2010": "2_12", "manylinux2014": "2_17"}


class Kind(IntEnum):
    """What is in the way, from the least trouble to remove to the most."""

    PRERELEASE = 1
    DRIVER = 2
    TORCH = 3
    PYTHON = 4
    SYSTEM = 5
    GPU = 6
    CPU = 7
    YANKED = 8
    PLATFORM = 9


@dataclass(frozen=True)
class Obstacle:
    kind: Kind
    reason: str
    """What follows the wheel's name in a sentence."""
    fix: str
    size: tuple[int, ...] = ()
    """Orders obstacles of one kind: the older driver is the smaller step."""


@dataclass(frozen=True)
class Platform:
    system: str
    machine: str
    floor: Version | None
    """The oldest glibc or macOS."""


def obstacles(candidate: Candidate, target: Target) -> list[Obstacle]:
    """All that keeps the wheel from running there; nothing if it will run."""
    found = [*_platform(candidate, target), *_python(candidate, target)]
    # The GPUs of a machine that cannot load the wheel at all are beside the point.
    if not any(each.kind == Kind.PLATFORM for each in found):
        found += [
            *_gpus(candidate, target),
            *_driver(candidate, target),
            *_torch(candidate, target),
        ]
    return found


@cache
def parse_platform(tag: str) -> Platform | None:
    """None for `any`."""
    if tag == "any":
        return None
    first, _, rest = tag.partition("_")
    if first in _LEGACY_GLIBC:
        tag = f"manylinux_{_LEGACY_GLIBC[first]}_{rest}"
    if match := re.fullmatch(r"(manylinux|macosx)_([0-9]{1,4})_([0-9]{1,4})_(\w+)", tag):
        system = "Darwin" if match[1] == "macosx" else "Linux"
        return Platform(system, match[4], Version(f"{match[2]}.{match[3]}"))
    return Platform(first.capitalize(), rest, None)


def system_floor(candidate: Candidate, target: Target) -> Version | None:
    """The oldest glibc or macOS for a wheel that is for the target's kind of machine."""
    floors = [each.floor for each in _platforms(candidate, target) if each and each.floor]
    # A plain linux tag says nothing, and the symbols still need their glibc.
    return min(floors, default=candidate.compatibility.glibc)


def driver_floor(candidate: Candidate, target: Target) -> Version | None:
    floors = [candidate.compatibility.support_for(gpu.capability).driver for gpu in target.gpus]
    return max(filter(None, floors), default=None)


def needs_unknown_driver(candidate: Candidate, target: Target) -> bool:
    """Whether its toolkit is newer than our tables."""
    if not candidate.compatibility.has_device_code:
        return False
    supports = [candidate.compatibility.support_for(gpu.capability) for gpu in target.gpus]
    return any(each.verdict is not Verdict.NONE and not each.driver for each in supports)


def holds(requirement: Requirement, target: Target, extras: Collection[str] = ()) -> bool:
    """Whether a requirement applies there."""
    marker = requirement.marker
    return not marker or any(marker.evaluate(target.markers | {"extra": e}) for e in ("", *extras))


def loads(candidate: Candidate, target: Target) -> bool:
    """Whether the wheel is for that machine and Python, whatever its GPU, driver and torch."""
    return not any((*_platform(candidate, target), *_python(candidate, target)))


def _platforms(candidate: Candidate, target: Target) -> list[Platform | None]:
    return [
        each
        for each in (parse_platform(tag.platform) for tag in candidate.compatibility.tags)
        if not each
        or (each.system == target.system and each.machine in (target.machine, "universal2"))
    ]


def _platform(candidate: Candidate, target: Target) -> Iterator[Obstacle]:
    build = f"build it here, or ask its maintainers for a {target.platform} wheel"
    if not (platforms := _platforms(candidate, target)):
        theirs = parse_platform(min(tag.platform for tag in candidate.compatibility.tags))
        assert theirs
        name = f"{theirs.system.replace('Darwin', 'macOS')} {theirs.machine}"
        yield Obstacle(Kind.PLATFORM, f"is for {name}; you have {target.platform}", build)
    elif any(platforms) and not target.system_version:
        yield Obstacle(Kind.SYSTEM, "needs glibc; you have another C library", "use a glibc system")
    elif (floor := system_floor(candidate, target)) and floor > (target.system_version or floor):
        name = "macOS" if target.system == "Darwin" else "glibc"
        reason = f"needs {name} {floor}; you have {target.system_version}"
        yield Obstacle(Kind.SYSTEM, reason, f"use a system with {name} {floor}", floor.release)


def _python(candidate: Candidate, target: Target) -> Iterator[Obstacle]:
    if not any((tag.interpreter, tag.abi) in target.abis for tag in candidate.compatibility.tags):
        tag = min(candidate.compatibility.tags, key=str)
        wanted = re.sub(r"^[a-z]+(\d)(?=\d)", r"\1.", tag.interpreter)
        if tag.abi == "abi3":
            wanted += " or newer, with the GIL"
        elif tag.abi.endswith("t"):
            wanted += "t"
    elif not candidate.requires_python.contains(target.python, prereleases=True):
        wanted = str(candidate.requires_python)
    else:
        return
    reason = f"needs Python {wanted}; you have {target.python_name}"
    yield Obstacle(Kind.PYTHON, reason, f"install into an environment with Python {wanted}")


def _gpus(candidate: Candidate, target: Target) -> Iterator[Obstacle]:
    if candidate.cuda and target.cpu_wanted:
        fix = "name the GPU that it will run on with --gpu"
        yield Obstacle(Kind.GPU, "is a CUDA wheel, and the CPU wheel was asked for", fix)
    elif candidate.cuda and not target.gpus:
        fix = "if it will run on another machine, as an image does, give --gpu and --driver"
        yield Obstacle(Kind.GPU, "needs an NVIDIA GPU; none is visible", fix)
    elif candidate.cuda:
        found = {gpu: _gpu(candidate, candidate.cuda, gpu) for gpu in distinct(target.gpus)}
        for gpu, obstacle in found.items():
            if obstacle and None in found.values():
                fix = f"if you will not use the {gpu}, name your other GPUs with --gpu"
                yield replace(obstacle, fix=fix)
            elif obstacle:
                yield obstacle


def _gpu(candidate: Candidate, cuda: CudaVersion, gpu: Gpu) -> Obstacle | None:
    fix = f"build it with {gpu.capability} in `archs`, or ask its maintainers to"
    verdict = candidate.compatibility.support_for(gpu.capability).verdict
    if cuda in TOOLKITS and gpu.capability.number < min(TOOLKITS[cuda].targets):
        fix = "build it with an older CUDA, or ask its maintainers to"
        return Obstacle(Kind.GPU, f"is built with CUDA {cuda}, which has dropped {gpu}", fix, (1,))
    # A published wheel passed the gate, so a gap on a GPU that it promised was waived on purpose.
    if verdict is Verdict.PARTIAL and not candidate.promises(gpu.capability):
        return Obstacle(Kind.GPU, f"has only some of its kernels for {gpu}", fix)
    return Obstacle(Kind.GPU, f"has no code for {gpu}", fix) if verdict is Verdict.NONE else None


def _driver(candidate: Candidate, target: Target) -> Iterator[Obstacle]:
    if not (have := target.driver):
        return
    if needs_unknown_driver(candidate, target) and have.major <= _NEWEST_DRIVER.major:
        reason = f"needs a driver newer than {_NEWEST_DRIVER.major}; you have {have.major}"
        fix = "update the NVIDIA driver to the newest"
        yield Obstacle(Kind.DRIVER, reason, fix, (_NEWEST_DRIVER.major + 1,))
    elif (need := driver_floor(candidate, target)) and not meets(have, need):
        reason = f"needs driver {need.major}; you have {have.major}"
        if need.major == have.major:
            reason = f"needs driver {spell_driver(need)}; you have {spell_driver(have)}"
        fix = f"update the NVIDIA driver to {spell_driver(need)} or newer"
        yield Obstacle(Kind.DRIVER, reason, fix, need.release)


def _torch(candidate: Candidate, target: Target) -> Iterator[Obstacle]:
    have = target.torch
    if candidate.torch and (obstacle := _bound_torch(candidate.torch, candidate.cuda, target)):
        yield obstacle
    elif have:
        if have.cuda and candidate.cuda and have.cuda.major != candidate.cuda.major:
            for name in candidate.requires_shared[:1]:
                reason = f"needs {name}, which would overwrite the files of your torch {have}"
                fix = (
                    f"use an environment with no torch, or with one for CUDA {candidate.cuda.major}"
                )
                yield Obstacle(Kind.TORCH, reason, fix)
        for each in candidate.requires_torch:
            if holds(each, target) and not each.specifier.contains(have.version, prereleases=True):
                reason = f"needs torch{each.specifier}; you have {have.version}"
                yield Obstacle(Kind.TORCH, reason, f"install torch{each.specifier} first")


def _bound_torch(minor: str, cuda: CudaVersion | None, target: Target) -> Obstacle | None:
    """An extension needs the minor version and the CUDA major version that it was built with."""
    have = target.torch
    wanted = f"torch {minor}" + (f" for CUDA {cuda.major}" if cuda else "")
    fix = f"install {wanted} first: pip install 'torch=={minor}.*'"
    if cuda and not pypi_has(minor, cuda, target.machine):
        fix += f" --index-url https://download.pytorch.org/whl/{cuda.tag}"
        if not have:
            return Obstacle(Kind.TORCH, f"needs {wanted}, which pip would not get from PyPI", fix)
    if not have:
        return None
    other_minor = have.minor != minor
    other_cuda = bool(cuda and (not have.cuda or have.cuda.major != cuda.major))
    if not other_minor and not other_cuda:
        return None
    # With its version already met, pip would leave another CUDA's build in place.
    fix += "" if other_minor else " --force-reinstall"
    return Obstacle(Kind.TORCH, f"needs {wanted}; you have {have}", fix, (other_minor, other_cuda))
