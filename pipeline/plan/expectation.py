"""Define what the gate requires of a wheel, and work that out from a job."""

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
    from pipeline.recipe.gate import Allow

IMPORT_RULE = "import"
"""The name under which a recipe waives the load check. A build runs that check after the gate."""
SDIST_RULE = "sdist"
"""The name under which a recipe waives a compiled file that the sdist lacks."""
CMAKE_OPTION_RULE = "cmake-option"
"""The name under which a recipe lets a project change a CMake option that the recipe has set."""


@dataclass(frozen=True)
class Waiver:
    """A waiver accepts the findings of one rule.

    `paths`, `kernels` and `archs` limit it to some of the findings. An empty one sets no limit.
    """

    rule: str
    reason: str
    paths: tuple[str, ...] = ()
    kernels: tuple[str, ...] = ()
    archs: tuple[Arch, ...] = ()


@dataclass(frozen=True)
class JobExpectation:
    """The facts that a wheel must agree with if it was built by a given job of a recipe."""

    flavor: Flavor
    machine: Machine
    pythons: tuple[PythonVersion, ...]
    label: str
    stamp: str = "none"
    """The recipe's `stamp` key: `local`, `label`, `build` or `none`."""
    exact_stamp: str | None = None
    """The exact local version or build tag. None if the release date is not known."""
    version: str | None = None
    distribution: str | None = None
    pure: bool = False
    cuda: CudaVersion | None = None
    torch: TorchVersion | None = None
    excluded_libraries: tuple[str, ...] = ()
    """The patterns in `repair.exclude`. The user's machine must provide these libraries."""
    lib_dir: str | None = None
    """The folder of the vendored libraries, if the recipe names one."""


@dataclass(frozen=True)
class Expectation:
    """The requirements on a wheel. By default, the gate checks only what the wheel claims."""

    archs: Archs = field(default_factory=Archs)
    gpus: tuple[Capability, ...] = ()
    driver: Version | None = None
    device_code: bool | None = None
    """Whether the wheel must have GPU code (True), must have none (False), or may have either."""
    max_size: int | None = None
    size_limit: int | None = None
    """The size of the largest file that the release's destination accepts."""
    features: Mapping[str, bool] = field(default_factory=dict)
    evidence: Mapping[str, Evidence] = field(default_factory=lambda: FEATURES)
    allow: tuple[Waiver, ...] = ()
    alternatives: tuple[str, ...] = ()
    job: JobExpectation | None = None
    native_cpu_files: tuple[str, ...] = ()
    """The files that the build compiled with `-march=native`. A wheel's bytes do not show that."""
    symbols_from_parts: frozenset[str] | None = frozenset()
    """The symbols that the parts in the job's `needs` export. None if they are not at hand."""

    @property
    def probes(self) -> tuple[tuple[str, str], ...]:
        """The name and shell command of each feature that is checked in the installed wheel."""
        commands = {name: self.evidence[name].probe for name in self.features}
        return tuple((name, command) for name, command in commands.items() if command)


def expectation_for(job: Job, release_date: ReleaseDate | None = None) -> Expectation:
    """Return the requirements on the job's wheels. Without `release_date`, any date passes."""
    expect = job.settings.expect
    features = {name: wanted for name, wanted in expect.features.items() if wanted is not None}
    recipe_evidence = {name: entry.value for name, entry in expect.evidence.items()}

    is_cuda = job.flavor is Flavor.LINUX_CUDA
    if not is_cuda:
        needs_device_code = False
    elif expect.device_code is not None:
        needs_device_code = expect.device_code
    else:
        needs_device_code = features.get("cuda", True)

    return Expectation(
        archs=job.archs if needs_device_code else Archs(),
        driver=expect.driver if is_cuda else None,
        device_code=needs_device_code,
        max_size=expect.max_size,
        features=features,
        evidence=FEATURES | recipe_evidence,
        allow=tuple(_make_waiver(entry) for entry in job.settings.allow),
        alternatives=job.settings.alternatives,
        symbols_from_parts=None if job.needs else frozenset(),
        job=_make_job_expectation(job, release_date),
    )


def _make_waiver(entry: Allow) -> Waiver:
    return Waiver(
        rule=entry.rule,
        reason=entry.reason,
        paths=entry.path,
        kernels=entry.kernels,
        archs=entry.archs.all if entry.archs else (),
    )


def _make_job_expectation(job: Job, release_date: ReleaseDate | None) -> JobExpectation:
    stamped = None
    if release_date:
        stamped = release_date.local_version(job) or release_date.build_tag(job)
    return JobExpectation(
        flavor=job.flavor,
        machine=job.machine,
        pythons=job.python,
        label=job.label,
        stamp=job.settings.stamp,
        exact_stamp=stamped,
        version=job.settings.version,
        distribution=job.distribution,
        pure=job.pure,
        cuda=job.cuda,
        torch=job.only_torch,
        excluded_libraries=job.settings.repair.exclude,
        lib_dir=job.settings.repair.lib_dir,
    )
