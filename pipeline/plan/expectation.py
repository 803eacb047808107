"""What the gate is to demand of a wheel."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from packaging.version import Version

from pipeline.cuda.arch import Arch, Archs, Capability
from pipeline.cuda.toolkits import CudaVersion
from pipeline.plan.axes import Flavor, Machine, PythonVersion, TorchVersion
from pipeline.wheel.features import FEATURES, Evidence

if TYPE_CHECKING:
    from pipeline.plan.job import Job
    from pipeline.plan.release_date import ReleaseDate


@dataclass(frozen=True)
class Waiver:
    """Accepts one rule's findings. What is left empty does not narrow it."""

    rule: str
    reason: str
    paths: tuple[str, ...] = ()
    kernels: tuple[str, ...] = ()
    archs: tuple[Arch, ...] = ()


@dataclass(frozen=True)
class JobExpectation:
    """What a recipe's job says of its wheels."""

    flavor: Flavor
    machine: Machine
    pythons: tuple[PythonVersion, ...]
    label: str
    stamp: str = "none"
    stamped: str | None = None
    """The exact local version or build tag, once the date is known."""
    version: str | None = None
    cuda: CudaVersion | None = None
    torch: TorchVersion | None = None
    left_to_machine: tuple[str, ...] = ()
    """Patterns for libraries that repair was told not to vendor."""


@dataclass(frozen=True)
class Expectation:
    """With no arguments, a wheel is held only to what it claims itself."""

    archs: Archs = field(default_factory=Archs)
    gpus: tuple[Capability, ...] = ()
    driver: Version | None = None
    device_code: bool | None = None
    max_size: int | None = None
    size_limit: int | None = None
    """The largest file that the release's destination takes."""
    features: Mapping[str, bool] = field(default_factory=dict)
    evidence: Mapping[str, Evidence] = field(default_factory=lambda: FEATURES)
    allow: tuple[Waiver, ...] = ()
    alternatives: tuple[str, ...] = ()
    job: JobExpectation | None = None

    @property
    def probes(self) -> tuple[tuple[str, str], ...]:
        """Feature and shell command, for each that only the installed wheel can show."""
        commands = {name: self.evidence[name].probe for name in self.features}
        return tuple((name, command) for name, command in commands.items() if command)


def expectation_for(job: Job, release_date: ReleaseDate | None = None) -> Expectation:
    """All that the job promises. With no edition, any date may be stamped."""
    settings, expect = job.settings, job.settings.expect
    features = {name: wanted for name, wanted in expect.features.items() if wanted is not None}
    is_cuda = job.flavor is Flavor.LINUX_CUDA
    wanted = features.get("cuda", True) if expect.device_code is None else expect.device_code
    return Expectation(
        archs=job.archs if is_cuda and wanted else Archs(),
        driver=expect.driver if is_cuda else None,
        device_code=is_cuda and wanted,
        max_size=expect.max_size,
        features=features,
        evidence=FEATURES | {name: each.value for name, each in expect.evidence.items()},
        allow=tuple(
            Waiver(each.rule, each.reason, each.path, each.kernels, (each.archs or Archs()).all)
            for each in settings.allow
        ),
        alternatives=settings.alternatives,
        job=JobExpectation(
            job.flavor,
            job.machine,
            job.python,
            job.label,
            settings.stamp,
            (release_date.local(job) or release_date.build_tag(job)) if release_date else None,
            settings.version,
            job.cuda,
            job.torch,
            settings.repair.exclude,
        ),
    )
