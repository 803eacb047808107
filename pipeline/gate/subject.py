"""Define Subject, the one argument of every rule."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from pipeline.cuda.arch import Capability
from pipeline.cuda.coverage import Verdict, combine
from pipeline.cuda.drivers import PACKAGE_FLOORS, DriverNeed, cuda_major_need, gpu_need
from pipeline.cuda.gpus import GPU_NAMES
from pipeline.gate.alternatives import detect_alternatives
from pipeline.gate.amd_coverage import AmdCoverage, AmdExpectation
from pipeline.gate.coverage import (
    Coverage,
    MissingCode,
    binary_coverage,
    find_missing_code,
    highest_need,
    linked_cuda_majors,
    linked_driver_need,
    lowest_need,
)
from pipeline.gate.findings import Severity
from pipeline.gate.loader import Loader
from pipeline.gate.names import cuda_major_in, path_matches
from pipeline.gate.requirements import always_installed, lowest_version
from pipeline.gate.torch_use import TorchUse, find_torch_uses
from pipeline.plan.expectation import Expectation
from pipeline.wheel.facts import Binary, Dependency, WheelFacts
from pipeline.wheel.features import find_evidence
from pipeline.wheel.platforms import Platform, is_for_windows, parse_platforms


@dataclass(frozen=True)
class Subject:
    """A wheel that is being checked, and what is expected of it.

    The properties hold what several rules need to know. Each is computed once, on first use.
    """

    wheel: WheelFacts
    expect: Expectation
    probe_results: Mapping[str, bool] = field(default_factory=dict)
    """For each feature whose probe has been run, whether the probe succeeded."""
    expect_amd: AmdExpectation = field(default_factory=AmdExpectation)

    @property
    def error_with_recipe(self) -> Severity:
        """The severity of a problem that the package's own code might work around.

        Someone else's package may load a library explicitly, so without a recipe this is a
        warning. A wheel that is built from a recipe must load without such help.
        """
        return "error" if self.expect.job else "warning"

    # Files and metadata

    @cached_property
    def platforms(self) -> set[Platform]:
        """The systems and machine types that the wheel's tags name."""
        return parse_platforms(self.wheel.tags)

    @cached_property
    def is_for_windows(self) -> bool:
        return is_for_windows(self.wheel.tags)

    @cached_property
    def native_binaries(self) -> list[Binary]:
        """The binaries that are for one of `platforms`. A wheel may hold others too."""
        tagged = {(platform.format, platform.machine) for platform in self.platforms}
        binaries = self.wheel.binaries
        return [binary for binary in binaries if (binary.format, binary.machine) in tagged]

    @cached_property
    def linux_binaries(self) -> list[Binary]:
        """The ELF files among `native_binaries`."""
        return [binary for binary in self.native_binaries if binary.format == "elf"]

    @cached_property
    def loader(self) -> Loader:
        """The links between `linux_binaries`."""
        job = self.expect.job
        return Loader(self.linux_binaries, job.lib_dir if job else None)

    @cached_property
    def folders(self) -> set[str]:
        """The wheel's folders that directly contain a file. The top folder is `.`."""
        return {member.path.rpartition("/")[0] or "." for member in self.wheel.members}

    @cached_property
    def label(self) -> str:
        """The local version and the build tag. They name the wheel's variant, such as `cu130`."""
        parts = (self.wheel.version.local, self.wheel.build)
        return " ".join(part for part in parts if part)

    @cached_property
    def requirements(self) -> dict[str, Dependency]:
        """The packages that are installed with the wheel if no extra is requested, by name."""
        return always_installed(self.wheel.metadata.dependencies)

    @cached_property
    def feature_evidence(self) -> dict[str, str | None]:
        """For each feature, a description of what shows that it is on. None if it is off."""
        evidence = {}
        for name, patterns in self.expect.evidence.items():
            evidence[name] = find_evidence(self.wheel, patterns)
        for name, succeeded in self.probe_results.items():
            evidence[name] = "its probe succeeds" if succeeded else None
        return evidence

    @cached_property
    def torch_uses(self) -> list[TorchUse]:
        """What each binary takes from torch. Binaries that do not use torch are left out."""
        return find_torch_uses(self.native_binaries)

    # Alternatives: groups of libraries from which the package loads only one

    @cached_property
    def detected_alternatives(self) -> dict[str, list[Binary]]:
        """The groups that the user did not list but that their file names reveal, by pattern."""
        unlisted = [binary for binary in self.wheel.binaries if not self._user_pattern(binary)]
        return detect_alternatives(unlisted)

    def group_alternatives(self, binaries: Iterable[Binary]) -> list[list[Binary]]:
        """Sort binaries into groups of alternatives. Most binaries are alone in their group."""
        detected_patterns = {}
        for pattern, group in self.detected_alternatives.items():
            for binary in group:
                detected_patterns[binary.path] = pattern

        groups: dict[str, list[Binary]] = {}
        for binary in binaries:
            key = self._user_pattern(binary) or detected_patterns.get(binary.path, binary.path)
            groups.setdefault(key, []).append(binary)
        return list(groups.values())

    @cached_property
    def device_groups(self) -> list[list[Binary]]:
        """The binaries that contain kernels, in groups of alternatives."""
        return self.group_alternatives(binary for binary in self.wheel.binaries if binary.device)

    def best_alternative(self, group: list[Binary], gpu: Capability) -> Binary:
        """Return the binary in one of `device_groups` that runs best on the GPU."""
        return min(group, key=lambda binary: self.coverage_by_path[binary.path][gpu].rank)

    def _best_binaries(self, gpu: Capability) -> list[Binary]:
        return [self.best_alternative(group, gpu) for group in self.device_groups]

    def _user_pattern(self, binary: Binary) -> str | None:
        """Return the first of the user's `alternatives` patterns that matches the binary."""
        for pattern in self.expect.alternatives:
            if path_matches(binary.path, pattern):
                return pattern
        return None

    # GPUs

    @cached_property
    def required_gpus(self) -> set[Capability]:
        """The GPUs that the user asked for, by name or through a list of archs."""
        return {*self.expect.gpus, *(arch.capability for arch in self.expect.archs.all)}

    @cached_property
    def reported_gpus(self) -> list[Capability]:
        """The GPUs that get a verdict: all known and required ones, and the wheel's targets."""
        gpus = {*GPU_NAMES, *self.required_gpus}
        for binary in self.wheel.binaries:
            gpus.update(arch.capability for arch in binary.device.cubin + binary.device.ptx)
        return sorted(gpus)

    @cached_property
    def coverage_by_path(self) -> dict[str, dict[Capability, Coverage]]:
        """How each binary that contains kernels runs on each GPU."""
        by_path = {}
        for binary in self.wheel.binaries:
            if binary.device:
                by_gpu = {gpu: binary_coverage(binary, gpu) for gpu in self.reported_gpus}
                by_path[binary.path] = by_gpu
        return by_path

    @cached_property
    def coverage(self) -> dict[Capability, Coverage]:
        """How the whole wheel runs on each GPU. Empty if the wheel has no device code."""
        if not self.device_groups:
            return {}
        by_gpu = {}
        for gpu in self.reported_gpus:
            parts = [self.coverage_by_path[binary.path][gpu] for binary in self._best_binaries(gpu)]
            need = highest_need(part.driver_need for part in parts)
            if need:
                need = highest_need([need, self.library_driver_need, self.gpu_driver_need(gpu)])
            by_gpu[gpu] = Coverage(combine(part.verdict for part in parts), need)
        return by_gpu

    @cached_property
    def missing_code(self) -> dict[Capability, MissingCode]:
        """For each GPU whose verdict is `partial`, the code that it cannot load."""
        return {
            gpu: find_missing_code(self._best_binaries(gpu), gpu)
            for gpu, coverage in self.coverage.items()
            if coverage.verdict is Verdict.PARTIAL
        }

    @cached_property
    def amd_coverage(self) -> AmdCoverage:
        """How the wheel runs on AMD's GPUs. The properties above are all about NVIDIA's."""
        groups = self.group_alternatives(binary for binary in self.wheel.binaries if binary.hip)
        return AmdCoverage(groups, self.expect_amd)

    # Drivers and CUDA versions

    @cached_property
    def library_driver_need(self) -> DriverNeed | None:
        """The oldest driver that the linked libraries and the requirements allow, on any GPU."""
        needs = []
        for group in self.group_alternatives(self.native_binaries):
            group_needs = [linked_driver_need(binary) for binary in group]
            # If one alternative links no CUDA library, then the group needs no driver.
            if all(group_needs):
                needs.append(min(need for need in group_needs if need))
        for dependency in self.requirements.values():
            needs += _requirement_driver_needs(dependency)
        return highest_need(need.on_system(windows=self.is_for_windows) for need in needs)

    def gpu_driver_need(self, gpu: Capability) -> DriverNeed | None:
        """Return the first driver that supports the GPU, on the wheel's system."""
        need = gpu_need(gpu)
        return need.on_system(windows=self.is_for_windows) if need else None

    @cached_property
    def lowest_driver_need(self) -> DriverNeed | None:
        """The oldest driver with which the wheel works on at least one GPU."""
        return lowest_need(self.coverage.values()) or self.library_driver_need

    @cached_property
    def named_cuda_major(self) -> int | None:
        """The CUDA major version in the wheel's label, or else in its package name."""
        return cuda_major_in(self.label) or cuda_major_in(self.wheel.name)

    @cached_property
    def claimed_cuda_major(self) -> int | None:
        """The CUDA major version of the recipe's job, or else `named_cuda_major`."""
        job = self.expect.job
        if job and job.cuda:
            return job.cuda.major
        return self.named_cuda_major

    @cached_property
    def cuda_major(self) -> int | None:
        """The newest CUDA major version that the binaries use, or else `claimed_cuda_major`."""
        used = []
        for binary in self.wheel.binaries:
            used += [min(majors) for majors in linked_cuda_majors(binary).values()]
            used += [fatbin.cuda_major for fatbin in binary.device.fatbins if fatbin.cuda_major]
        return max(used, default=self.claimed_cuda_major)


def _requirement_driver_needs(dependency: Dependency) -> list[DriverNeed]:
    """List the minimum drivers that apply if the requirement is one of NVIDIA's packages."""
    name = dependency.name
    needs = []
    major = cuda_major_in(name)
    if major and name.startswith("nvidia-"):
        needs.append(cuda_major_need(major, f"it requires {name}, from"))
    if name in PACKAGE_FLOORS:
        from_version, driver = PACKAGE_FLOORS[name]
        if lowest_version(dependency) >= from_version:
            needs.append(DriverNeed(driver, False, f"it requires {dependency.requirement}"))
    return needs
