"""The `cuda-major` rule: all parts of the wheel must be for the same CUDA major version."""

from collections.abc import Iterator

from pipeline.cuda.libraries import (
    NVIDIA_LIBRARIES,
    find_nvidia_library,
    is_driver_library,
    plain_soname,
)
from pipeline.formatting import join_names
from pipeline.gate.coverage import linked_cuda_majors
from pipeline.gate.findings import Finding, Severity
from pipeline.gate.names import cuda_major_in
from pipeline.gate.rules.torch_cuda import check_cuda_from_torch
from pipeline.gate.subject import Subject
from pipeline.wheel.facts import Binary

_RULE = "cuda-major"
_USE_ONE_TOOLKIT = "build it against one toolkit, and label the wheel with that toolkit's version"
# From CUDA 13 on, the toolkit's packages have no -cuNN suffix.
_CUDA_13_OR_NEWER = {
    library.package(13) for library in NVIDIA_LIBRARIES.values() if library.in_toolkit
}


def cuda_major(subject: Subject) -> Iterator[Finding]:
    """Check that the label, the binaries and the requirements agree on the CUDA major version.

    A cu13 wheel that links libcublas.so.12 cannot be imported on a machine with only CUDA 13.
    """
    job = subject.expect.job
    named = subject.named_cuda_major
    if job and job.cuda and named not in (None, job.cuda.major):
        message = f"the wheel's name says CUDA {named}, but its job is for CUDA {job.cuda}"
        fix = "use cu{cuda.major} in its label"
        yield Finding(_RULE, "error", subject.wheel.file, message, fix)

    for group in subject.group_alternatives(subject.native_binaries):
        results = [_check_binary(subject, binary) for binary in group]
        failures = [finding for finding in results if finding]
        # It is enough that one alternative passes.
        if len(failures) == len(group):
            yield failures[-1]

    yield from _check_requirements(subject)
    yield from check_cuda_from_torch(subject)


def _check_binary(subject: Subject, binary: Binary) -> Finding | None:
    job = subject.expect.job
    if job and not job.cuda:
        return _check_links_no_cuda(binary)
    if subject.claimed_cuda_major:
        return _check_uses_version(subject, binary, subject.claimed_cuda_major)
    return _check_links_one_version(binary)


def _check_links_no_cuda(binary: Binary) -> Finding | None:
    names = [
        name
        for name in binary.needed
        if is_driver_library(name) or find_nvidia_library(plain_soname(name))
    ]
    if not names:
        return None
    message = f"{binary.name} links {join_names(names)}, in a wheel that should need no CUDA"
    return Finding(_RULE, "error", binary.path, message, "turn CUDA off in this flavor")


def _check_uses_version(subject: Subject, binary: Binary, claimed: int) -> Finding | None:
    linked = linked_cuda_majors(binary)
    wrong = [name for name, majors in linked.items() if claimed not in majors]
    if wrong:
        actual = max(linked[wrong[0]])
        message = (
            f"{binary.name} links {join_names(wrong)}, of CUDA {actual}, in a cu{claimed} wheel"
        )
        return Finding(_RULE, "error", binary.path, message, _USE_ONE_TOOLKIT)

    compiled_by = max((fatbin.cuda_major or 0 for fatbin in binary.device.fatbins), default=0)
    if compiled_by in (0, claimed):
        return None
    # Older code still runs on a newer driver. So that is an error only if the recipe's toolkit
    # should have compiled the binary.
    is_from_recipe = subject.expect.job is not None and not subject.loader.is_vendored(binary)
    severity: Severity = "error" if compiled_by > claimed or is_from_recipe else "warning"
    message = f"{binary.name} was compiled by CUDA {compiled_by}, in a cu{claimed} wheel"
    return Finding(_RULE, severity, binary.path, message, _USE_ONE_TOOLKIT)


def _check_links_one_version(binary: Binary) -> Finding | None:
    linked = linked_cuda_majors(binary)
    major_sets = [set(majors) for majors in linked.values()]
    if not major_sets or set.intersection(*major_sets):
        return None
    message = f"{binary.name} mixes major versions of CUDA: it links {join_names(linked)}"
    return Finding(_RULE, "error", binary.path, message, _USE_ONE_TOOLKIT)


def _check_requirements(subject: Subject) -> Iterator[Finding]:
    wheel_major = subject.claimed_cuda_major or subject.cuda_major
    if wheel_major is None:
        return
    # A wheel that requires packages for two CUDA versions may choose between them at run time.
    majors_in_names = {cuda_major_in(name) for name in subject.requirements}
    metadata_path = f"{subject.wheel.metadata.folder}/METADATA"
    for name, dependency in subject.requirements.items():
        major = _conflicting_major(name, wheel_major)
        if major is None:
            continue
        requires_both = major in majors_in_names and wheel_major in majors_in_names
        is_certain = subject.claimed_cuda_major is not None and not requires_both
        message = (
            f"this CUDA {wheel_major} wheel requires {dependency.requirement},"
            f" made for CUDA {major}"
        )
        fix = f"require the CUDA {wheel_major} package instead (requires.add and requires.remove)"
        yield Finding(_RULE, "error" if is_certain else "warning", metadata_path, message, fix)


def _conflicting_major(package: str, wheel_major: int) -> int | None:
    """Return the CUDA major version that a package is for, if that does not fit the wheel."""
    major = cuda_major_in(package)
    if major:
        return None if major == wheel_major else major
    if package in _CUDA_13_OR_NEWER and wheel_major < 13:
        return 13
    return None
