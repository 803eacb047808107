"""The requirements of a finished wheel. No I/O."""

import re
from collections.abc import Collection, Mapping, Sequence

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from pipeline.cuda.libraries import NVIDIA_LIBRARIES, nvidia_library
from pipeline.errors import BuildError
from pipeline.plan.job import Job
from pipeline.plan.placeholders import expand
from pipeline.recipe.cuda_libs import find_cuda_library

# These are numbered apart from their libraries' names, as libcufile.so.0 is in cuFile 1.15.
_SONAME_IS_NOT_MAJOR = {"cufile", "nvtx"}


def requirements(
    declared: Sequence[str], needs: Collection[str], job: Job, packages: Mapping[str, str]
) -> tuple[str, ...]:
    """`declared` is what the project asks for, `needs` the libraries that its binaries load from
    other packages, and `packages` the versions that it was built with."""
    lines = {text: _parse(text) for text in declared}

    def always(name: str) -> dict[str, Requirement]:
        return {t: r for t, r in lines.items() if _name(r) == name and not r.marker}

    def add(text: str, replacing: Collection[str] = ()) -> None:
        for each in replacing:
            del lines[each]
        lines[text] = _parse(text)

    named = _named(job, packages)
    for name, text in (_linked(needs, job, packages) | named).items():
        theirs = always(name)
        if name in named or not any(each.specifier or each.url for each in theirs.values()):
            add(text, [t for t, r in theirs.items() if not (r.specifier or r.extras or r.url)])
    if job.torch:
        # An extension is bound to the minor version, whatever range the project's source accepts.
        add(f"torch=={job.torch.minor}.*", always("torch"))

    removed = {canonicalize_name(expand(name, job)) for name in job.settings.requires.remove}
    lines = {text: each for text, each in lines.items() if _name(each) not in removed}
    for text in job.settings.requires.add:
        add(expand(text, job))
    return tuple(lines)


def _named(job: Job, packages: Mapping[str, str]) -> dict[str, str]:
    """What the recipe's cuda-libs and pip-libs ask for, by package."""
    named = {}
    for text in job.settings.cuda_libs if job.cuda else ():
        assert job.cuda
        wanted = Requirement(expand(text, job))
        name = find_cuda_library(wanted.name).package(job.cuda.major)
        named[name] = _bounded(name, wanted, packages.get(name), same_major=True)
    for text in job.settings.pip_libs:
        wanted = Requirement(expand(text, job))
        if (name := _name(wanted)) in packages:  # else its marker leaves this machine out
            named[name] = _bounded(name, wanted, packages[name], same_major=False)
    return named


def _bounded(name: str, wanted: Requirement, built: str | None, same_major: bool) -> str:
    bounds = sorted(map(str, wanted.specifier), reverse=True)
    operators = {each.operator for each in wanted.specifier}
    if built and not operators & {">=", ">", "==", "===", "~="}:
        bounds.insert(0, f">={_floor(built) if same_major else Version(built).public}")
    if built and same_major and not operators & {"<", "<=", "==", "===", "~="}:
        bounds.append(f"<{Version(built).major + 1}")
    return name + ",".join(bounds)


def _linked(needs: Collection[str], job: Job, packages: Mapping[str, str]) -> dict[str, str]:
    """A requirement for each of NVIDIA's libraries that the binaries link, by package."""
    linked = {}
    # A conda or NGC environment has these libraries, but not as packages that pip knows.
    if job.cuda and not job.uses_installed_torch:
        for soname in sorted(needs):
            if library := nvidia_library(soname):
                name = library.package(job.cuda.major)
                built = packages.get(name)
                if not built and library is NVIDIA_LIBRARIES["cudart"]:
                    built = str(job.cuda)
                major = re.search(r"\.so\.(\d+)", soname)
                if not built and major and library.name not in _SONAME_IS_NOT_MAJOR:
                    built = major[1]
                linked[name] = _bounded(name, Requirement(name), built, same_major=True)
    return linked


def _floor(built: str) -> str:
    """NVIDIA adds functions in minor versions. A finer floor would only clash with torch's pins."""
    return ".".join(map(str, Version(built).release[:2]))


def _name(requirement: Requirement) -> str:
    return canonicalize_name(requirement.name)


def _parse(text: str) -> Requirement:
    try:
        return Requirement(text)
    except InvalidRequirement as error:
        raise BuildError(
            f"the wheel would require {text!r}, which pip cannot read",
            "correct it in the project's metadata or in the recipe's requires",
        ) from error
