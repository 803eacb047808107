"""The gate's verdict on one wheel."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from pipeline.cuda.arch import Capability
from pipeline.cuda.coverage import Verdict
from pipeline.gate.coverage import Coverage
from pipeline.gate.findings import Finding
from pipeline.gate.rules.linux import newest_glibc
from pipeline.gate.rules.torch import bound_torch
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
    def gpus(self) -> dict[str, Verdict]:
        """By compute capability, such as `9.0`. Empty for a wheel with no device code."""
        return {str(gpu): each.verdict for gpu, each in self.subject.coverage.items()}

    @property
    def min_driver(self) -> str | None:
        """The lowest NVIDIA driver with which the wheel works on some GPU."""
        need = self.subject.lowest_need
        return need.text if need else None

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
        unproved = {name for name, _ in subject.expect.probes} - subject.probed.keys()
        return {
            "file": wheel.file,
            "sha256": wheel.sha256,
            "size": wheel.size,
            "ok": self.ok,
            "name": wheel.name,
            "version": str(wheel.version),
            "requires_python": wheel.metadata.requires_python,
            "requires": list(wheel.metadata.requires),
            "glibc": newest_glibc(subject.elves),
            "cuda_major": subject.cuda_major,
            "torch": bound_torch(subject),
            **_targets(*wheel.binaries),
            **_coverage(subject.coverage),
            "missing": {
                str(gpu): {"fatbins": each.fatbins, "of": each.of, "kernels": list(each.kernels)}
                for gpu, each in subject.missing.items()
            },
            "min_driver": self.min_driver,
            "arch_bytes": self.arch_bytes,
            "features": {n: bool(p) for n, p in subject.proofs.items() if n not in unproved},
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


def _targets(*binaries: Binary) -> dict[str, list[str]]:
    return {
        "cubin": [arch.name for arch in sorted({a for b in binaries for a in b.device.cubin})],
        "ptx": [arch.name for arch in sorted({a for b in binaries for a in b.device.ptx})],
    }


def _coverage(coverage: Mapping[Capability, Coverage]) -> dict[str, object]:
    return {
        "gpus": {str(gpu): each.verdict for gpu, each in coverage.items()},
        "drivers": {str(gpu): each.need.text for gpu, each in coverage.items() if each.need},
    }


def _target_order(name: str) -> tuple[bool, int, str]:
    kind, _, arch = name.partition("_")
    return kind != "sm", int(arch.rstrip("af")), arch
