"""Recognise which installed packages use CUDA, and which CUDA version each is built for."""

import re

from packaging.utils import canonicalize_name

from pipeline.cuda.libraries import NVIDIA_LIBRARIES
from pipeline.machine.environment import Environment, Package

# For example nvidia-cudnn-cu12 or cupy-cuda13x.
_CUDA_IN_NAME = re.compile(r"-(?:cu|cuda)(?P<major>1[1-9])(?:[0-9x]?)(?=-|$)")
# For example the local version in 2.8+cu128torch2.11.
_CUDA_IN_LOCAL_VERSION = re.compile(r"(?:^|\.)cu(?:da)?(?P<major>1[1-9])")
# In CUDA 13, the packages of the toolkit's libraries have no suffix such as -cu12. Their versions
# do not show the CUDA version either, because each library has its own.
_CUDA_13_NAMES = {
    library.package(13) for library in NVIDIA_LIBRARIES.values() if library.in_toolkit
}
_ALWAYS_REPORTED = re.compile(r"nvidia-|cuda-|torch|triton$|jax(lib)?$|numpy$")


def reported_packages(environment: Environment) -> list[Package]:
    """List the packages that belong in a bug report, sorted by name.

    These are the packages of CUDA and torch, and the compiled packages that require either.
    """
    packages = [package for package in environment.installed.values() if _is_reported(package)]
    return sorted(packages, key=lambda package: package.name)


def _is_reported(package: Package) -> bool:
    if _ALWAYS_REPORTED.match(package.name):
        return True
    if cuda_major(package) or _CUDA_IN_LOCAL_VERSION.search(package.version.local or ""):
        return True
    if split_project_parts(package):
        return True
    if package.pure:
        return False
    return any(re.match(r"nvidia-|torch\b", requirement) for requirement in package.requires)


def cuda_major(package: Package) -> int | None:
    """Return the CUDA major version that a package ties its environment to, if there is one."""
    match = _CUDA_IN_NAME.search(package.name)
    # A label such as +cu128 counts only on a torch extension. Any other wheel may contain its own
    # CUDA runtime.
    if not match and _requires_torch(package):
        match = _CUDA_IN_LOCAL_VERSION.search(package.version.local or "")
    if match:
        return int(match["major"])
    if package.name in _CUDA_13_NAMES and package.version.major > 0:
        return 13
    return None


def _requires_torch(package: Package) -> bool:
    return any(re.match(r"torch(?![\w.-])", requirement) for requirement in package.requires)


def split_project_parts(package: Package) -> list[str]:
    """List the names of the packages that a CUDA project is split into.

    A part is a requirement that is named after the package and pinned to the package's version.
    For example, transformer-engine 2.11.0 requires transformer-engine-cu13==2.11.0.
    The list is empty unless at least one part has a CUDA version in its name.
    """
    # Look at the text first. Parsing every requirement of a large environment takes a second.
    if not any("cu1" in requirement for requirement in package.requires):
        return []
    parts: list[str] = []
    for requirement in package.requirements:
        name = canonicalize_name(requirement.name)
        is_pinned = str(requirement.specifier) == f"=={package.version.public}"
        if is_pinned and name.startswith(f"{package.name}-") and name not in parts:
            parts.append(name)
    if not any(_CUDA_IN_NAME.search(name) for name in parts):
        return []
    return parts
