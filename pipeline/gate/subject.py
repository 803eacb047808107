"""A wheel and what is expected of it, with all that more than one rule works out from them."""

import re
from collections.abc import Iterable, Mapping
from copy import copy
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property

from packaging.version import InvalidVersion, Version

from pipeline.cuda.arch import Capability
from pipeline.cuda.coverage import Verdict, combine
from pipeline.cuda.drivers import PACKAGE_FLOORS, Need, gpu_need, major_need
from pipeline.cuda.gpus import GPU_NAMES
from pipeline.cuda.libraries import cuda_majors
from pipeline.gate.alternatives import recognise
from pipeline.gate.coverage import (
    Coverage,
    Missing,
    best,
    binary_coverage,
    highest,
    library_need,
    missing_on,
)
from pipeline.gate.findings import Severity
from pipeline.gate.loader import Loader
from pipeline.plan.expectation import Expectation
from pipeline.wheel.facts import Binary, Dependency, WheelFacts
from pipeline.wheel.features import find_evidence
from pipeline.wheel.platforms import Platform, platforms


def path_matches(path: str, pattern: str) -> bool:
    """`*` also matches `/`, and a pattern with no `/` may match the file's name alone."""
    return path == pattern or any(
        fnmatchcase(each, pattern) for each in (path, path.rpartition("/")[2])
    )


def cuda_major_in(text: str) -> int | None:
    """13, from `cu13.bw`, `cu130torch2.10`, `nvidia-nccl-cu13` or `cupy-cuda13x`."""
    match = re.search(r"(?<![a-z])cu(?:da)?[-._]?(1[0-9])[0-9x]?(?![0-9])", text.lower())
    return int(match[1]) if match else None


@dataclass(frozen=True)
class Subject:
    wheel: WheelFacts
    expect: Expectation
    probed: Mapping[str, bool] = field(default_factory=dict)

    @cached_property
    def platforms(self) -> set[Platform]:
        return platforms(self.wheel.tags)

    def is_native(self, binary: Binary) -> bool:
        """Whether it is for a system and a machine that the wheel's tags name."""
        return any((p.format, p.machine) == (binary.format, binary.machine) for p in self.platforms)

    @cached_property
    def native(self) -> list[Binary]:
        return list(filter(self.is_native, self.wheel.binaries))

    @cached_property
    def elves(self) -> list[Binary]:
        return [binary for binary in self.native if binary.format == "elf"]

    @cached_property
    def loader(self) -> Loader:
        """For the ELF binaries."""
        return Loader(self.elves)

    @cached_property
    def folders(self) -> set[str]:
        return {member.path.rpartition("/")[0] or "." for member in self.wheel.members}

    @property
    def doubtful(self) -> Severity:
        """Another's package may load a library by hand. Ours must be able to find it unaided."""
        return "error" if self.expect.job else "warning"

    @cached_property
    def label(self) -> str:
        """Where a wheel says which variant it is."""
        return " ".join(filter(None, (self.wheel.version.local, self.wheel.build)))

    @cached_property
    def requires(self) -> dict[str, Dependency]:
        """By name: what is installed with the wheel, with no extra asked for."""
        merged: dict[str, Dependency] = {}
        for each in self.wheel.metadata.dependencies:
            if not each.extra:
                merged[each.name] = _both(merged[each.name], each) if each.name in merged else each
        return merged

    @cached_property
    def demanded(self) -> set[Capability]:
        return {*self.expect.gpus, *(arch.capability for arch in self.expect.archs.all)}

    @cached_property
    def recognised(self) -> dict[str, list[Binary]]:
        """By pattern: the alternatives that were not given, but that their names reveal."""
        return recognise([each for each in self.wheel.binaries if not self._given_pattern(each)])

    def _given_pattern(self, binary: Binary) -> str | None:
        return next((p for p in self.expect.alternatives if path_matches(binary.path, p)), None)

    def choices(self, binaries: Iterable[Binary]) -> list[list[Binary]]:
        """The binaries in sets, of each of which one is loaded."""
        patterns = {each.path: name for name, group in self.recognised.items() for each in group}
        sets: dict[str, list[Binary]] = {}
        for binary in binaries:
            name = self._given_pattern(binary) or patterns.get(binary.path, binary.path)
            sets.setdefault(name, []).append(binary)
        return list(sets.values())

    @cached_property
    def device_choices(self) -> list[list[Binary]]:
        return self.choices(binary for binary in self.wheel.binaries if binary.device)

    @cached_property
    def gpus(self) -> list[Capability]:
        """Those that the report covers."""
        own = (arch for each in self.wheel.binaries for arch in each.device.cubin + each.device.ptx)
        archs = (*own, *self.expect.archs.all)
        return sorted({*GPU_NAMES, *self.expect.gpus, *(arch.capability for arch in archs)})

    @cached_property
    def by_binary(self) -> dict[str, dict[Capability, Coverage]]:
        return {
            binary.path: {gpu: binary_coverage(binary, gpu) for gpu in self.gpus}
            for binary in self.wheel.binaries
            if binary.device
        }

    def counted(self, choice: list[Binary], gpu: Capability) -> Binary:
        """The alternative that does best on that GPU."""
        coverages = [self.by_binary[binary.path][gpu] for binary in choice]
        return choice[coverages.index(best(coverages))]

    @cached_property
    def coverage(self) -> dict[Capability, Coverage]:
        """Empty for a wheel with no device code."""
        whole = {}
        for gpu in self.gpus if self.device_choices else ():
            counted = [self.counted(choice, gpu) for choice in self.device_choices]
            parts = [self.by_binary[binary.path][gpu] for binary in counted]
            need = highest(part.need for part in parts)
            if need:
                need = highest([need, self.host_need, gpu_need(gpu)])
            whole[gpu] = Coverage(combine(part.verdict for part in parts), need)
        return whole

    @cached_property
    def missing(self) -> dict[Capability, Missing]:
        """What each GPU whose verdict is `partial` lacks."""
        return {
            gpu: missing_on([self.counted(choice, gpu) for choice in self.device_choices], gpu)
            for gpu, coverage in self.coverage.items()
            if coverage.verdict is Verdict.PARTIAL
        }

    @cached_property
    def host_need(self) -> Need | None:
        """The floor that requirements and linked libraries set, whatever the GPU."""
        needs: list[Need | None] = [
            min(found)
            for choice in self.choices(self.native)
            if len(found := list(filter(None, map(library_need, choice)))) == len(choice)
        ]
        for name, each in self.requires.items():
            if name.startswith("nvidia-") and (major := cuda_major_in(name)):
                needs.append(major_need(major, f"it requires {name}, from"))
            if name in PACKAGE_FLOORS and lowest_version(each) >= PACKAGE_FLOORS[name][0]:
                needs.append(
                    Need(PACKAGE_FLOORS[name][1], False, f"it requires {each.requirement}")
                )
        return highest(needs)

    @cached_property
    def lowest_need(self) -> Need | None:
        """The lowest driver with which the wheel works on some GPU."""
        for verdicts in ((Verdict.NATIVE, Verdict.JIT), (Verdict.PARTIAL,)):
            found = [c.need for c in self.coverage.values() if c.need and c.verdict in verdicts]
            if found:
                return min(found)
        return self.host_need

    @cached_property
    def claimed_major(self) -> int | None:
        if self.expect.job and self.expect.job.cuda:
            return self.expect.job.cuda.major
        return cuda_major_in(self.label) or cuda_major_in(self.wheel.name)

    @cached_property
    def cuda_major(self) -> int | None:
        """What the bytes show, else what the name says."""
        binaries = self.wheel.binaries
        linked = (min(found) for b in binaries for n in b.needed if (found := cuda_majors(n)))
        compiled = (fatbin.cuda_major for b in binaries for fatbin in b.device.fatbins)
        return max(filter(None, (*linked, *compiled)), default=self.claimed_major)

    @cached_property
    def proofs(self) -> dict[str, str | None]:
        """For each feature, what proves it; None where it is off."""
        found = {name: find_evidence(self.wheel, e) for name, e in self.expect.evidence.items()}
        return found | {n: "its probe succeeds" if ok else None for n, ok in self.probed.items()}


def _both(first: Dependency, second: Dependency) -> Dependency:
    """Two lines for one package. Under different markers only one may apply: the weaker counts."""
    if str(first.requirement.marker) != str(second.requirement.marker):
        unmarked = [each for each in (first, second) if each.requirement.marker is None]
        return unmarked[0] if unmarked else min(first, second, key=lowest_version)
    requirement = copy(first.requirement)
    requirement.extras = first.requirement.extras | second.requirement.extras
    requirement.specifier = first.requirement.specifier & second.requirement.specifier
    return first._replace(requirement=requirement)


def lowest_version(dependency: Dependency) -> Version:
    """The floor of a requirement; 0 where it has none."""
    floors = [Version("0")]
    for each in dependency.requirement.specifier:
        if each.operator in (">=", ">", "==", "~=", "==="):
            try:
                floors.append(Version(each.version.removesuffix(".*")))
            except InvalidVersion:
                continue
    return max(floors)
