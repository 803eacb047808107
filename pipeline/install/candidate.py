"""A published wheel, as far as choosing one needs to know it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.tags import Tag
from packaging.utils import canonicalize_name
from packaging.version import Version

from pipeline.cuda.arch import Archs, Capability
from pipeline.cuda.coverage import verdict_from_json
from pipeline.cuda.libraries import NVIDIA_LIBRARIES
from pipeline.cuda.toolkits import CudaVersion


@dataclass(frozen=True, eq=False)
class Candidate:
    file: str
    name: str
    """Normalised."""
    version: Version
    tags: frozenset[Tag]
    sha256: str
    size: int
    url: str
    release: str
    """The release's tag."""
    date: str
    build: int = 0
    prerelease: bool = False
    yanked: str | None = None
    """The reason, which may be empty."""

    cuda: CudaVersion | None = None
    """None for a CPU wheel."""
    torch: str | None = None
    """The minor version that it is bound to."""
    archs: Archs = field(default_factory=Archs)
    """What its recipe promised."""
    report: Mapping[str, Any] = field(default_factory=dict)
    """What the gate read from it: `gpus`, `drivers`, `cubin` and `ptx`."""
    min_driver: Version | None = None
    glibc: Version | None = None
    requires: tuple[Requirement, ...] = ()
    requires_python: SpecifierSet = field(default_factory=SpecifierSet)

    @cached_property
    def _coverage(self) -> dict[Capability, tuple[str, Version | None]]:
        return {}

    @cached_property
    def requires_torch(self) -> tuple[Requirement, ...]:
        return tuple(each for each in self.requires if each.name.lower() == "torch")

    @cached_property
    def requires_shared(self) -> tuple[str, ...]:
        """NVIDIA's packages that it needs and whose builds for all CUDAs share one folder."""
        shared = {
            library.package(self.cuda.major)
            for library in NVIDIA_LIBRARIES.values()
            if self.cuda and not library.in_toolkit
        }
        return tuple(sorted(shared & {canonicalize_name(each.name) for each in self.requires}))

    @property
    def has_device_code(self) -> bool:
        return bool(self.report.get("gpus"))

    def coverage(self, gpu: Capability) -> tuple[str, Version | None]:
        """The gate's verdict for a GPU, and the lowest driver for it, if that is known."""
        if not self.has_device_code:
            return "native", self.min_driver
        if gpu not in self._coverage:
            # A manifest pools the binaries' targets, which matters only for a GPU that it lacks.
            self._coverage[gpu] = verdict_from_json({**self.report, "binaries": [self.report]}, gpu)
        return self._coverage[gpu]

    def promises(self, gpu: Capability) -> bool:
        return any(arch.cubin_runs_on(gpu) for arch in self.archs.cubin)
