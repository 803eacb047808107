"""The gate's verdict on one wheel."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from pipeline.compatibility import Compatibility
from pipeline.cuda.arch import Capability
from pipeline.gate.compatibility import find_compatibility, targets_in
from pipeline.gate.coverage import Coverage
from pipeline.gate.findings import Finding
from pipeline.gate.subject import Subject
from pipeline.gate.waivers import waiver_for
from pipeline.wheel.facts import Binary, WheelFacts


@dataclass(frozen=True)
class Report:
    subject: Subject = field(repr=False)
    findings: tuple[Finding, ...]
    """Errors first."""

    @property
    def ok(self) -> bool:
        """Whether no finding is an error."""
        return all(finding.severity != "error" for finding in self.findings)

    @property
    def gpus(self) -> dict[str, str]:
        """By compute capability, such as `9.0`. Empty for a wheel with no device code."""
        return {str(gpu): each.verdict.value for gpu, each in self.subject.coverage.items()}

    @property
    def min_driver(self) -> str | None:
        """The lowest NVIDIA driver with which the wheel works on some GPU."""
        need = self.subject.lowest_need
        return need.text if need else None

    @cached_property
    def compatibility(self) -> Compatibility:
        return find_compatibility(self.subject)

    @property
    def facts(self) -> WheelFacts:
        return self.subject.wheel

    @property
    def arch_bytes(self) -> dict[str, int]:
        total: Counter[str] = Counter()
        for binary in self.facts.binaries:
            total.update(binary.device.sizes)
        return {name: total[name] for name in sorted(total, key=_target_order)}

    def to_json(self) -> dict[str, Any]:
        """The wheel's entry in `pipeline verify --json`."""
        subject, wheel = self.subject, self.facts
        libraries = [binary for binary in wheel.binaries if not binary.executable]
        own = {n.rpartition("/")[2] for b in libraries for n in (b.path, b.soname or b.path)}
        needed = {name for binary in subject.native for name in binary.needed}
        return {
            "file": wheel.file,
            "sha256": wheel.sha256,
            "size": wheel.size,
            "ok": self.ok,
            "name": wheel.name,
            "version": str(wheel.version),
            **self.compatibility.to_json(),
            "missing": {
                str(gpu): {"fatbins": each.fatbins, "of": each.of, "kernels": list(each.kernels)}
                for gpu, each in subject.missing.items()
            },
            "arch_bytes": self.arch_bytes,
            "libraries": sorted({binary.path for binary in libraries}),
            "needs": sorted(name for name in needed if name.rpartition("/")[2] not in own),
            "binaries": [
                {
                    "path": binary.path,
                    "format": binary.format,
                    "machine": binary.machine,
                    "size": binary.size,
                    **_targets(binary),
                    **_coverage(subject.by_binary.get(binary.path, {})),
                    "fatbins": binary.device.count,
                    "kernels": sum(len(fatbin.kernels) for fatbin in binary.device.fatbins),
                }
                for binary in wheel.binaries
            ],
            "findings": [
                {
                    "rule": each.rule,
                    "severity": each.severity,
                    "path": each.path,
                    "paths": list(each.paths),
                    "message": each.message,
                    "fix": each.fix,
                    "waiver": waiver_for(each, wheel.file) if each.severity == "error" else None,
                    "waived": each.waived,
                }
                for each in self.findings
            ],
        }


def _targets(binary: Binary) -> dict[str, list[str]]:
    targets = targets_in([binary])
    return {
        "cubin": [arch.name for arch in targets.cubin],
        "ptx": [arch.name for arch in targets.ptx],
    }


def _coverage(coverage: Mapping[Capability, Coverage]) -> dict[str, object]:
    return {
        "gpus": {str(gpu): each.verdict.value for gpu, each in coverage.items()},
        "drivers": {str(gpu): each.need.text for gpu, each in coverage.items() if each.need},
    }


def _target_order(name: str) -> tuple[bool, int, str]:
    kind, _, arch = name.partition("_")
    return kind != "sm", int(arch.rstrip("af")), arch
