"""Define `Job` and `Plan`, the data that builds, workflows, the gate and releases all read."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from pipeline.cuda.arch import Archs
from pipeline.cuda.toolkits import CudaVersion
from pipeline.plan.axes import Flavor, Machine, PythonVersion, TorchBuild, TorchVersion

if TYPE_CHECKING:
    from pipeline.recipe.load import RecipeFile
    from pipeline.recipe.model import Recipe, Settings


@dataclass(frozen=True)
class Job:
    """A job builds the wheels for one flavor, machine, CUDA version and torch version."""

    id: str
    flavor: Flavor
    machine: Machine
    cuda: CudaVersion | None
    torch: TorchVersion | None
    uses_installed_torch: bool
    """Whether the job is for `torch: installed`. It stays true after a build fills in `torch`."""
    python: tuple[PythonVersion, ...]
    """All the Python versions that the job builds for."""
    archs: Archs
    """The GPU architectures to compile for. Only a linux-cuda job has any."""
    label: str
    runner: tuple[str, ...]
    """The labels of the GitHub Actions runner that builds the wheels."""
    gpu_runner: tuple[str, ...] | None
    """The labels of the runner for `gpu-test`. None if there is no such test or no GPU runner."""
    settings: Settings
    """The merged build keys. The CUDA keys are cleared unless the flavor is linux-cuda."""
    torch_build: TorchBuild | None = None
    """The torch that the package indexes have for this job, if it was looked up there."""
    newest_torch: tuple[tuple[PythonVersion, TorchBuild], ...] = ()
    """For a stable-ABI job, the second torch that each Python is tested with."""
    distribution: str | None = None
    """The normalized name of the wheels. None if the project's backend decides it."""
    part: str | None = None
    """The job's entry in the recipe's `parts`."""
    pure: bool = False
    """Whether the job builds one `py3-none-any` wheel, which serves every flavor."""
    needs: tuple[str, ...] = ()
    """The ids of the other parts' jobs whose wheels this job's build or tests install."""
    builds_sdist: bool = False
    is_addition: bool = False
    """Whether the wheels will be added to a release that is already published."""
    for_pypi: bool = False
    """Whether the recipe sends the job's wheels to PyPI too."""
    sdist_for_pypi: bool = False

    @property
    def only_torch(self) -> TorchVersion | None:
        """The one torch that the wheels work with. None if they use the stable ABI, or no torch."""
        return None if self.settings.stable_abi else self.torch

    def for_each_tested_torch(self, python: PythonVersion) -> list[Job]:
        """Return the job as it is, and also with the newest torch if it has the stable ABI."""
        newest = dict(self.newest_torch).get(python)
        if newest is None:
            return [self]
        return [self, replace(self, torch=newest.torch, torch_build=newest)]

    @property
    def python_list(self) -> str:
        """The Python versions as text for a message, such as `3.11, 3.12`."""
        return ", ".join(map(str, self.python))

    @property
    def requested_gcc(self) -> int | None:
        """The major version in the recipe's `host-compiler`, which applies only to Linux."""
        name = self.settings.host_compiler
        return int(name.removeprefix("gcc-")) if name and self.flavor is not Flavor.MACOS else None

    @property
    def uses_image_torch(self) -> bool:
        """Whether `torch: installed` means the torch in the recipe's image."""
        has_image = bool(self.settings.image) and self.flavor is not Flavor.MACOS
        return self.uses_installed_torch and has_image

    @property
    def needs_host(self) -> bool:
        """Whether no container can build the job."""
        if self.uses_installed_torch:
            return not self.uses_image_torch
        return self.flavor is Flavor.MACOS

    @property
    def channel(self) -> str:
        """The name of the pip index for this job's CUDA and torch versions, such as `cu130`."""
        base = self.cuda.tag if self.cuda else "cpu"
        if self.torch and self.torch.ngc:
            return f"{base}ngc{self.torch.ngc}"
        return f"{base}torch{self.only_torch.minor}" if self.only_torch else base

    def runs_on(self, system: str, machine: str) -> bool:
        """Return whether a machine with this `platform.system()` and `.machine()` can build it."""
        return (system, machine) == (self.flavor.system, self.machine)

    def matrix_entry(self) -> dict[str, object]:
        """Return the job as JSON, in the form of one entry in a GitHub Actions matrix."""
        return {
            "id": self.id,
            "flavor": str(self.flavor),
            "machine": str(self.machine),
            "cuda": str(self.cuda) if self.cuda else None,
            "torch": str(self.torch) if self.torch else None,
            "python": [str(python) for python in self.python],
            "runner": list(self.runner),
        }


@dataclass(frozen=True)
class Plan:
    """A plan is a recipe and the jobs that it gives."""

    file: RecipeFile
    jobs: tuple[Job, ...]
    """The selected jobs."""
    all_jobs: tuple[Job, ...]
    """Every job of the recipe, selected or not."""
    notes: tuple[str, ...] = ()
    """Warnings for the user, such as a dropped job or a version that is not in our tables."""

    @property
    def recipe(self) -> Recipe:
        return self.file.recipe

    @property
    def needed_ids(self) -> set[str]:
        """The ids of the jobs whose wheels the selected jobs need."""
        return {needed for job in self.jobs for needed in job.needs}

    @property
    def uploads_to_pypi(self) -> bool:
        return any(job.for_pypi or job.sdist_for_pypi for job in self.jobs)

    @property
    def part_distributions(self) -> set[str]:
        """The names of all the distributions that the recipe's `parts` give."""
        return {job.distribution for job in self.all_jobs if job.part and job.distribution}

    @property
    def has_torch_range(self) -> bool:
        """Whether some jobs only stand in for those that the package indexes will give."""
        words = {job.torch.stands_for for job in self.all_jobs if job.torch}
        return not words.isdisjoint(("range", "nightly"))
