"""Whether the wheel has kernels where it should, and none where it should not."""

import re
from collections.abc import Iterator

from pipeline.gate.findings import Finding, listed
from pipeline.gate.subject import Subject, cuda_major_in
from pipeline.gate.suppliers import cuda_packages
from pipeline.wheel.device import UNNAMED
from pipeline.wheel.facts import Binary

_RULE = "no-device-code"
_OF_NVIDIA = re.compile(r"lib(cu(?!rl|ps|rses)|nv|npp|nccl)|.*cuda")
_DEVICE_FILES = (".cubin", ".fatbin", ".ptx")


def no_device_code(subject: Subject) -> Iterator[Finding]:
    """A build that half finds its toolkit falls back to the CPU, exits 0, and is published."""
    wheel, wanted = subject.wheel, subject.expect.device_code
    holders = [binary for binary in wheel.binaries if binary.device]
    unchecked = list(_unchecked(subject))
    if wanted and not holders:
        names = listed(binary.name for binary in wheel.binaries)
        yield Finding(
            _RULE,
            "error",
            wheel.file,
            f"this CUDA wheel has no device code: no kernel in {names or 'it, and no binary'}",
            "see in the build's log whether it found nvcc, or fell back to the CPU;"
            " if it rightly has no kernels, set expect: {device-code: off}",
        )
    if wanted is None and not holders and not unchecked:
        yield from _claimed_by_name(subject)
    for binary in holders if wanted is False else ():
        message = f"{binary.name} holds device code, and this wheel is to have none"
        yield Finding(_RULE, "error", binary.path, message, "turn CUDA off in this flavor's build")
    yield from unchecked


def _claimed_by_name(subject: Subject) -> Iterator[Finding]:
    wheel = subject.wheel
    fix = "if it should have some, see whether its build fell back to the CPU"
    if cuda_major_in(subject.label):
        message = f"the wheel is labelled {subject.label}, and has no kernels"
        yield Finding(_RULE, "warning", wheel.file, message, fix)
    elif cuda_major_in(wheel.name) and subject.native and not _may_get_kernels_elsewhere(subject):
        message = f"its name, {wheel.name}, says CUDA, and it has no kernels"
        if any(map(_uses_cuda, subject.native)):
            yield Finding(_RULE, "warning", wheel.file, message, fix)
        else:
            yield Finding(_RULE, "error", wheel.file, f"{message} and uses no CUDA library", fix)


def _may_get_kernels_elsewhere(subject: Subject) -> bool:
    """Whether it is a part of the toolkit, binds another CUDA package, or compiles as it runs."""
    names = [each.name for each in subject.wheel.metadata.dependencies]
    names += [name for binary in subject.native for name in _libraries(binary)]
    compiles = any("nvrtc" in name or name.startswith("cuda-") for name in names)
    return subject.wheel.name.startswith("nvidia-") or bool(cuda_packages(subject)) or compiles


def _uses_cuda(binary: Binary) -> bool:
    if binary.device.count or binary.format != "elf":
        return True  # we know NVIDIA's libraries only by their names on Linux
    return any(_OF_NVIDIA.match(name) for name in _libraries(binary))


def _libraries(binary: Binary) -> tuple[str, ...]:
    return (*binary.needed, *binary.may_open)


def _unchecked(subject: Subject) -> Iterator[Finding]:
    fix = "test it on a GPU"
    loose = [each.path for each in subject.wheel.members if each.path.endswith(_DEVICE_FILES)]
    if loose:
        message = f"unchecked: device code in {len(loose)} files that the program loads by itself"
        yield Finding(_RULE, "note", loose[0], message, fix, also_in=tuple(loose[1:]))
    for binary in subject.wheel.binaries:
        if why := binary.device.unchecked:
            message = f"{binary.name} may have kernels that are unchecked: {why}"
            yield Finding(_RULE, "note", binary.path, message, fix)
        if any(UNNAMED in fatbin.kernels for fatbin in binary.device.fatbins):
            message = f"{binary.name} has fatbins that cannot be opened; they count as kernels"
            yield Finding(_RULE, "note", binary.path, message, fix)
