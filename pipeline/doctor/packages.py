"""Checks of an environment's packages: the faults that pip lets through."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from pipeline.cuda.drivers import PACKAGE_FLOORS, major_need, meets, spell_driver
from pipeline.cuda.libraries import NVIDIA_LIBRARIES
from pipeline.cuda.toolkits import TOOLKITS
from pipeline.doctor.check import Check
from pipeline.doctor.facts import Facts
from pipeline.machine.environment import Environment, Package
from pipeline.machine.gpus import distinct

_CUDA_IN_NAME = re.compile(r"-(?:cu|cuda)(1[1-9])(?:[0-9x]?)(?=-|$)")
_CUDA_IN_VERSION = re.compile(r"(?:^|\.)cu(?:da)?(1[1-9])")
_BARE_NAMES = {each.package(13) for each in NVIDIA_LIBRARIES.values() if each.in_toolkit}
_NEARBY = re.compile(r"nvidia-|cuda-|torch|triton$|jax(lib)?$|numpy$")
_TUNED_CUDNN = Version("9.22")


def check_packages(facts: Facts) -> Iterator[Check]:
    environment = facts.environment
    found = [
        *_mixed(environment),
        *_meta_packages(environment.installed),
        *_hidden(environment),
        *_driver_floors(facts),
        *_cudnn(facts),
    ]
    yield from _torch(facts)
    yield from found or [Check("packages", "ok", f"no conflict among {len(environment.installed)}")]


def gpu_packages(environment: Environment) -> list[Package]:
    """Those that a bug report lists: CUDA's, torch's, and the compiled ones that need either."""
    return [
        package
        for _, package in sorted(environment.installed.items())
        if _NEARBY.match(package.name)
        or _cuda_major(package)
        or _CUDA_IN_VERSION.search(package.version.local or "")
        or _cuda_parts(package)
        or (not package.pure and any(re.match(r"(nvidia-|torch\b)", r) for r in package.requires))
    ]


def _cuda_major(package: Package) -> int | None:
    # A label counts only on a torch extension: any other wheel may bring its own runtime.
    bound = any(re.match(r"torch(?![\w.-])", text) for text in package.requires)
    local = (package.version.local or "") if bound else ""
    if match := _CUDA_IN_NAME.search(package.name) or _CUDA_IN_VERSION.search(local):
        return int(match[1])
    # The toolkit's libraries lost their suffix in CUDA 13, and each has a version of its own.
    return 13 if package.name in _BARE_NAMES and package.version.major else None


def _torch(facts: Facts) -> Iterator[Check]:
    if not (torch := facts.environment.target.torch):
        yield Check("torch", "note", "not installed")
        return
    yield Check("torch", "ok", str(torch))
    devices = facts.devices
    index = "see https://pytorch.org/get-started for the index"
    if not torch.cuda:
        if devices.gpus:
            message = "it is a CPU build, and this machine has a GPU"
            yield Check("torch", "warning", message, f"install a CUDA build; {index}")
        return
    need = major_need(torch.cuda.major, "torch is built for")
    if devices.driver and need.met_by(devices.driver) is False:
        message = f"it needs driver {need}; you have {spell_driver(devices.driver)}"
        yield Check(
            "torch", "error", message, "update the driver, or install torch for an older CUDA"
        )
    for gpu in distinct(devices.gpus) if torch.cuda in TOOLKITS else ():
        family = range(gpu.capability.major * 10, gpu.capability.number + 1)
        if TOOLKITS[torch.cuda].targets.isdisjoint(family):
            message = f"CUDA {torch.cuda} cannot compile for {gpu}, so torch has no cubins for it"
            yield Check("torch", "error", message, f"install torch for another CUDA; {index}")
    if facts.toolkit and (cuda := facts.toolkit.cuda) and cuda.major != torch.cuda.major:
        message = f"the installed toolkit is CUDA {cuda}, with which it refuses to build extensions"
        fix = f"for builds by hand point CUDA_HOME at CUDA {torch.cuda}"
        yield Check("torch", "warning", message, fix)


def _mixed(environment: Environment) -> Iterator[Check]:
    """cuDNN's and NCCL's wheels for two CUDAs overwrite each other, and extensions load neither."""
    by_major: dict[int, list[str]] = defaultdict(list)
    for name, package in sorted(environment.installed.items()):
        if name != "torch" and (major := _cuda_major(package)):
            by_major[major].append(name)
    torch = environment.target.torch
    if torch and torch.cuda:
        by_major[torch.cuda.major].insert(0, "torch")
    if len(by_major) < 2:
        return
    keep = max(
        by_major, key=lambda major: ("torch" in by_major[major], len(by_major[major]), major)
    )
    strays = [name for major, names in by_major.items() if major != keep for name in names]
    sides = (f"cu{major} ({_few(names)})" for major, names in sorted(by_major.items()))
    yield Check(
        "packages",
        "error",
        f"packages for different CUDAs are mixed: {' and '.join(sides)}",
        f"pip uninstall {' '.join(strays)}; then install their CUDA {keep} builds with "
        "--force-reinstall, since the two share files",
    )


def _few(names: list[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")


def _parts(package: Package) -> dict[str, Requirement]:
    """The packages that a project is split into: named after it, and pinned to its own version."""
    return {
        name: each
        for each in package.requirements
        if (name := canonicalize_name(each.name)).startswith(f"{package.name}-")
        and str(each.specifier) == f"=={package.version.public}"
    }


def _cuda_parts(package: Package) -> dict[str, Requirement]:
    # Parsing every requirement of a large environment would take a second.
    parts = _parts(package) if any("cu1" in text for text in package.requires) else {}
    return parts if any(map(_CUDA_IN_NAME.search, parts)) else {}


def _meta_packages(installed: Mapping[str, Package]) -> Iterator[Check]:
    for package in installed.values():
        parts = _cuda_parts(package)
        present = [installed[name] for name in parts if name in installed]
        only_extras = all("extra" in text.partition(";")[2] for text in package.requires)
        if parts and not present and package.pure and only_extras:
            extras = sorted(set(re.findall(r"extra == .([\w.-]+)", " ".join(package.requires))))
            yield Check(
                "packages",
                "error",
                f"{package.name} is an empty meta package: none of {', '.join(parts)} is installed",
                f"install {package.name}[EXTRA]=={package.version}, from: {', '.join(extras)}",
            )
        for part in present:
            if part.version.public != package.version.public:
                yield Check(
                    "packages",
                    "error",
                    f"{part.name} is {part.version}, and {package.name} is {package.version}",
                    f"install {part.name}=={package.version.public}: the parts must be one version",
                )


def _hidden(environment: Environment) -> Iterator[Check]:
    """An image's own copy, found before or after the one that was just built."""
    listed = {package.name for package in gpu_packages(environment)}
    for package in environment.packages:
        first = environment.installed[package.name]
        if package.name in listed and first.version != package.version:
            yield Check(
                "packages",
                "warning",
                f"{package.name} {first.version} in {first.folder} "
                f"hides {package.version} in {package.folder}",
                "uninstall the one that you do not mean to import",
            )


def _driver_floors(facts: Facts) -> Iterator[Check]:
    if not (driver := facts.devices.driver):
        return
    have, installed = spell_driver(driver), facts.environment.installed
    for name, (since, need) in PACKAGE_FLOORS.items():
        if name in installed and installed[name].version >= since and not meets(driver, need):
            message = f"{name} {installed[name].version} needs driver {need}; you have {have}"
            yield Check(
                "packages", "error", message, f"update the driver, or install '{name}<{since}'"
            )
    torch = facts.environment.target.torch
    majors = {major: name for name, each in installed.items() if (major := _cuda_major(each))}
    for major, name in majors.items():
        floor = major_need(major, name)
        if floor.met_by(driver) is False and not (
            torch and torch.cuda and torch.cuda.major == major
        ):
            message = f"{name} is for CUDA {major}, which needs driver {floor}; you have {have}"
            yield Check(
                "packages", "error", message, "update the driver, or use an older CUDA's build"
            )


def _cudnn(facts: Facts) -> Iterator[Check]:
    if any(gpu.capability.major == 12 for gpu in facts.devices.gpus):
        for name, package in facts.environment.installed.items():
            if name.startswith("nvidia-cudnn-cu") and package.version < _TUNED_CUDNN:
                message = f"{name} {package.version} has slow depthwise convolutions on this GPU"
                yield Check("packages", "note", message, f"cuDNN {_TUNED_CUDNN} mends that")
