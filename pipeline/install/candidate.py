"""A published wheel, as far as choosing one needs to know it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import Version

from pipeline.compatibility import Compatibility
from pipeline.cuda.arch import Archs, Capability
from pipeline.cuda.libraries import NVIDIA_LIBRARIES
from pipeline.cuda.toolkits import CudaVersion
from pipeline.errors import UsageError
from pipeline.machine.environment import parse_requirements
from pipeline.release.manifest import Release, Wheel


@dataclass(frozen=True, eq=False)
class Candidate:
    file: str
    name: str
    """Normalised."""
    version: Version
    compatibility: Compatibility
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
    archs: Archs = field(default_factory=Archs)
    """What its recipe promised."""
    requires_python: SpecifierSet = field(default_factory=SpecifierSet)

    @cached_property
    def torch(self) -> str | None:
        """The minor version of torch that the wheel is bound to."""
        torch = self.compatibility.torch
        return ".".join(map(str, torch.release[:2])) if torch else None

    @cached_property
    def requires(self) -> tuple[Requirement, ...]:
        return parse_requirements(self.compatibility.requires)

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

    def promises(self, gpu: Capability) -> bool:
        return any(arch.cubin_runs_on(gpu) for arch in self.archs.cubin)


def candidates_of(releases: Iterable[Release]) -> list[Candidate]:
    return [candidate_of(each, wheel) for each in releases for wheel in each.manifest.wheels]


def candidate_of(release: Release, wheel: Wheel) -> Candidate:
    manifest = release.manifest
    try:
        name, version, _, _ = parse_wheel_filename(wheel.file)
        return Candidate(
            file=wheel.file,
            name=name,
            version=version,
            compatibility=wheel.compatibility,
            sha256=wheel.sha256,
            size=wheel.size,
            url=release.urls[wheel.file],
            release=manifest.tag,
            date=manifest.date,
            build=manifest.build,
            prerelease=manifest.prerelease,
            yanked=release.yanked.get(wheel.file),
            cuda=CudaVersion.parse(wheel.cuda) if wheel.cuda else None,
            archs=Archs.parse(wheel.archs) if wheel.archs else Archs(),
            requires_python=SpecifierSet(wheel.compatibility.requires_python or ""),
        )
    except ValueError as error:
        raise UsageError(
            f"release {manifest.tag} describes {wheel.file} wrongly: {error}",
            "restore its manifest from a copy, or upgrade pipeline if a newer one wrote it",
        ) from error
