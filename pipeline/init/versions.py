"""Choose the torch and Python versions for a new recipe."""

import re
from dataclasses import dataclass

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from pipeline.cuda.torch import TORCH_RELEASES
from pipeline.errors import UsageError
from pipeline.init.metadata import Metadata
from pipeline.init.project import Project
from pipeline.plan.axes import TorchVersion

_DEFAULT_PYTHONS = ("3.10", "3.11", "3.12", "3.13", "3.14")
# These are chosen only if the project's classifiers list them, or it allows nothing older.
_NEWER_PYTHONS = ("3.15", "3.16")
_LAST_CXX17_TORCH = Version("2.12")


@dataclass(frozen=True)
class TorchChoice:
    version: TorchVersion
    why_older: str | None
    """A sentence that says why this is not the newest torch. None if it is the newest."""


def choose_torch(project: Project) -> TorchChoice | None:
    """Choose the newest torch that the project allows and whose CUDA builds we know."""
    if not project.builds_with_torch:
        return None
    required = _torch_specifiers(project.metadata)
    known = [minor for minor, release in TORCH_RELEASES.items() if release.cuda]
    allowed = [minor for minor in known if _allows_minor_version(required, minor)]
    if not allowed:
        raise UsageError(
            f"the project needs torch{required}, but pipeline knows only torch {known[0]} to "
            f"{known[-1]}",
            "allow one of those versions, or write the recipe by hand",
        )

    version = TorchVersion.parse(allowed[-1])
    reason = f"the project requires torch{required}"
    for_cxx17 = [minor for minor in allowed if Version(minor) <= _LAST_CXX17_TORCH]
    if project.build.asks_for_cxx17 and for_cxx17 and for_cxx17 != allowed:
        version = TorchVersion.parse(for_cxx17[-1])
        reason = "the project asks for C++17, and later ones need C++20"
    for specifier in required:
        if specifier.operator == "==" and "*" not in specifier.version:
            # `==2.11` means exactly 2.11.0, but `2.11` in a recipe means any 2.11 release.
            padded = (*Version(specifier.version).release, 0, 0)
            version = TorchVersion(padded[:3])

    if str(version.minor) == known[-1]:
        return TorchChoice(version, None)
    return TorchChoice(version, f"The recipe has torch {version}, not {known[-1]}: {reason}.")


def _torch_specifiers(metadata: Metadata) -> SpecifierSet:
    """Combine all of the project's requirements on torch that apply on Linux."""
    combined = SpecifierSet()
    for requirement in metadata.build_requires + metadata.requires:
        if canonicalize_name(requirement.name) != "torch":
            continue
        if requirement.marker and not requirement.marker.evaluate({"sys_platform": "linux"}):
            continue
        # Ignore a local version such as +cu128, because the recipe chooses the CUDA version.
        combined &= re.sub(r"\+[\w.]+", "", str(requirement.specifier))
    return combined


def choose_pythons(project: Project, torch: TorchVersion | None) -> list[str]:
    """List the Python versions that both the project and its torch allow."""
    metadata = project.metadata
    allowed = [
        python
        for python in _DEFAULT_PYTHONS + _NEWER_PYTHONS
        if _allows_minor_version(metadata.requires_python, python)
    ]
    if torch:
        torch_pythons = TORCH_RELEASES[str(torch.minor)].pythons
        allowed = [python for python in allowed if python in torch_pythons]
    if not allowed:
        fix = "allow Python 3.10 or newer"
        if torch:
            fix += f", in a version that torch {torch} has builds for"
        message = f"the project needs Python {metadata.requires_python}, which is not supported"
        raise UsageError(message, fix)

    chosen = []
    for python in allowed:
        is_listed = f"Programming Language :: Python :: {python}" in metadata.classifiers
        if python in _DEFAULT_PYTHONS or is_listed:
            chosen.append(python)
    return chosen or allowed[:1]


def _allows_minor_version(specifiers: SpecifierSet, minor: str) -> bool:
    """Return whether the specifiers allow any patch release of a version such as `3.11`."""
    return any(f"{minor}.{patch}" in specifiers for patch in range(30))
