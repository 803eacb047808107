"""Check one compiled file during a build, long before there is a wheel to check."""

from dataclasses import dataclass, replace
from pathlib import Path

from pipeline.gate.findings import Finding
from pipeline.gate.rules.archs import (
    check_cubin,
    check_ptx,
    fatbins_without_cubin,
    fatbins_without_ptx,
)
from pipeline.gate.waivers import apply_waivers
from pipeline.plan.expectation import Expectation
from pipeline.wheel.blob import Blob, Damaged
from pipeline.wheel.device import UNNAMED_KERNELS, read_device_code
from pipeline.wheel.elf import read_device_sections
from pipeline.wheel.facts import Binary


@dataclass(frozen=True)
class MissingArchs:
    finding: Finding
    """The first arch that the file lacks, as the gate would report it."""
    is_certain: bool
    """Whether the gate will refuse any wheel that contains this file."""


def find_missing_archs(path: Path, name: str, expectation: Expectation) -> MissingArchs | None:
    """Return what an object file lacks of the expected archs. `name` is its source file."""
    try:
        with path.open("rb") as file:
            sections = read_device_sections(Blob(file, 0, path.stat().st_size))
            device = read_device_code(sections, every_entry=True)
    except Damaged:
        return None  # It is not an ELF file. The gate will check what becomes of it.
    # The gate does not require every arch of a file that has only `a` or `f` targets.
    if all(fatbin.special or UNNAMED_KERNELS in fatbin.kernels for fatbin in device.fatbins):
        return None
    binary = Binary(name, "elf", "", 0, device=device)

    # A device link can still add cubins, and another of the alternatives can have the arch.
    can_be_certain = not sections.relocatable and not expectation.alternatives
    # A file that runs on every GPU may lack an exact target that another file then supplies.
    candidates = []
    for arch in expectation.archs.cubin:
        candidates.append((check_cubin(binary, arch), bool(fatbins_without_cubin(binary, arch))))
    for arch in expectation.archs.ptx:
        candidates.append((check_ptx(binary, arch), bool(fatbins_without_ptx(binary, arch))))

    problems = []
    for finding, lacks_code in candidates:
        if finding and not may_be_waived(finding, expectation):
            problems.append(MissingArchs(finding, lacks_code and can_be_certain))
    return max(problems, key=lambda problem: problem.is_certain, default=None)


def may_be_waived(finding: Finding, expectation: Expectation) -> bool:
    """Apply the waivers without their `path`, since the file's path in the wheel is not known."""
    waivers = [replace(waiver, paths=()) for waiver in expectation.allow]
    return bool(apply_waivers([finding], waivers, finding.path)[0].waived)
