"""Describe a published wheel in the form that is needed to choose between wheels."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import Version

from pipeline.compatibility import Compatibility
from pipeline.cuda.arch import Archs, Capability
from pipeline.cuda.libraries import NVIDIA_LIBRARIES
from pipeline.cuda.toolkits import CudaVersion
from pipeline.cuda.torch import ngc_release
from pipeline.errors import UsageError
from pipeline.machine.environment import parse_requirements
from pipeline.release.manifest import Release, Wheel


@dataclass(frozen=True, eq=False)
class Candidate:
    """A published wheel that `install` may choose.

    Every fact that was read from the wheel is in `compatibility`, so a new fact needs no field
    here. The properties below only parse some of those facts.
    """

    file: str
    name: str
    """The normalised package name."""
    version: Version
    sha256: str
    size: int
    url: str
    compatibility: Compatibility

    cuda: CudaVersion | None
    """The toolkit that built the wheel. None for a CPU wheel."""
    promised_archs: Archs
    """The recipe's `archs`. The code that the wheel really holds is `compatibility.targets`."""

    release: str
    """The tag of the wheel's release."""
    date: str
    build: int
    prerelease: bool
    yanked: str | None
    """Why the wheel was yanked, which may be empty. None if it was not yanked."""
    labelled_ngc: str | None = None
    """The NGC container that the label of another project's wheel names, such as 25.08."""
    is_for_later_torches: bool = False
    """Whether its manifest binds it to no one torch. Other projects' wheels have no manifest."""

    part: str | None = None
    """The wheel's entry in its recipe's `parts`. The next four fields matter only for a part."""
    job: str = ""
    machine: str = ""
    needs: tuple[str, ...] = ()
    is_pure: bool = False
    members: tuple["Candidate", ...] = ()
    """If this stands for a set of parts, their wheels. See `sets.py`."""

    @property
    def wheels(self) -> tuple["Candidate", ...]:
        """The wheels to install. The first is the one that was asked for."""
        return self.members or (self,)

    @cached_property
    def files(self) -> str:
        """The file names of all those wheels, for a message."""
        return " + ".join(wheel.file for wheel in self.wheels)

    @cached_property
    def public_version(self) -> Version:
        """The version without its local part: 1.0 for 1.0+cu130."""
        return Version(self.version.public)

    @cached_property
    def torch_minor(self) -> str | None:
        """The torch that the wheel was built against, as a minor version such as `2.11`."""
        torch = self.compatibility.torch
        if not torch:
            return None
        return ".".join(map(str, torch.release[:2]))

    @cached_property
    def oldest_torch(self) -> Version | None:
        """For a stable-ABI wheel, the first minor version that its code and metadata accept."""
        if not self.is_for_later_torches or not self.compatibility.min_torch:
            return None
        floors = [self.compatibility.min_torch]
        for requirement in self.torch_requirements:
            floors += [Version(x.version) for x in requirement.specifier if x.operator == ">="]
        return max(floors)

    @cached_property
    def ngc(self) -> str | None:
        """The release of the NGC container that the wheel was built in, such as 25.08."""
        return ngc_release(self.ngc_torch) if self.ngc_torch else self.labelled_ngc

    @cached_property
    def ngc_torch(self) -> Version | None:
        """The version of that container's torch, if the wheel requires it or records it."""
        versions = []
        for requirement in self.torch_requirements:
            for pin in requirement.specifier:
                if pin.operator == "==" and "+" in pin.version and not requirement.marker:
                    versions.append(Version(pin.version))
        if self.compatibility.torch:
            versions.append(self.compatibility.torch)
        return next((version for version in versions if ngc_release(version)), None)

    @property
    def python_specifier(self) -> SpecifierSet:
        return _parse_requires_python(self.compatibility.requires_python)

    @cached_property
    def requirements(self) -> tuple[Requirement, ...]:
        return parse_requirements(self.compatibility.requires)

    @cached_property
    def torch_requirements(self) -> tuple[Requirement, ...]:
        return tuple(required for required in self.requirements if required.name.lower() == "torch")

    @cached_property
    def shared_nvidia_packages(self) -> tuple[str, ...]:
        """The required NVIDIA packages, such as cuDNN, that use one folder for every CUDA version.

        Installing the CUDA 12 build of such a package overwrites its CUDA 13 build.
        """
        if not self.cuda:
            return ()
        libraries = [library for library in NVIDIA_LIBRARIES.values() if not library.in_toolkit]
        shared = {library.package(self.cuda.major) for library in libraries}
        required = {canonicalize_name(requirement.name) for requirement in self.requirements}
        return tuple(sorted(shared & required))

    def promises(self, gpu: Capability) -> bool:
        """Return whether the recipe asked for a cubin that runs on this GPU."""
        return any(arch.cubin_runs_on(gpu) for arch in self.promised_archs.cubin)


def list_candidates(releases: Iterable[Release]) -> list[Candidate]:
    candidates = []
    for release in releases:
        for wheel in release.manifest.wheels:
            candidates.append(make_candidate(release, wheel))
    return candidates


def make_candidate(release: Release, wheel: Wheel) -> Candidate:
    """Parse a wheel's manifest entry. Raise UsageError if the entry is damaged."""
    manifest = release.manifest
    try:
        name, version, _, _ = parse_wheel_filename(wheel.file)
        cuda = CudaVersion.parse(wheel.cuda) if wheel.cuda else None
        promised_archs = Archs.parse(wheel.archs) if wheel.archs else Archs()
        # Check this value here, where the error can name the release.
        _parse_requires_python(wheel.compatibility.requires_python)
    except ValueError as error:
        raise UsageError(
            f"release {manifest.tag} describes {wheel.file} wrongly: {error}",
            "restore its manifest from a copy, or upgrade pipeline if a newer version wrote it",
        ) from error
    return Candidate(
        file=wheel.file,
        name=name,
        version=version,
        sha256=wheel.sha256,
        size=wheel.size,
        url=release.urls[wheel.file],
        compatibility=wheel.compatibility,
        cuda=cuda,
        promised_archs=promised_archs,
        release=manifest.tag,
        date=manifest.date,
        build=manifest.build,
        prerelease=manifest.prerelease,
        yanked=release.yanked.get(wheel.file),
        is_for_later_torches=wheel.compatibility.torch is None,
        part=wheel.part,
        job=wheel.job,
        machine=wheel.machine,
        needs=wheel.needs,
        is_pure=wheel.is_pure,
    )


@lru_cache
def _parse_requires_python(text: str | None) -> SpecifierSet:
    return SpecifierSet(text or "")
