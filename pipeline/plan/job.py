"""The plan as data: what builds, workflows, the gate and releases all read."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from pipeline.cuda.arch import Archs
from pipeline.cuda.toolkits import CudaVersion
from pipeline.plan.axes import Flavor, Machine, PythonVersion, TorchVersion

if TYPE_CHECKING:
    from pipeline.recipe.load import RecipeFile
    from pipeline.recipe.model import Recipe, Settings


@dataclass(frozen=True)
class Job:
    """One flavor on one machine with one CUDA and one torch, for all its Pythons."""

    id: str
    flavor: Flavor
    machine: Machine
    cuda: CudaVersion | None
    torch: TorchVersion | None
    python: tuple[PythonVersion, ...]
    archs: Archs
    """Empty outside linux-cuda."""
    label: str
    runner: tuple[str, ...]
    gpu_runner: tuple[str, ...] | None
    """Where `gpu-test` runs; None when there is no such test or no runner with a GPU."""
    settings: Settings
    """The merged build keys, with the CUDA ones cleared outside linux-cuda."""

    @property
    def uses_installed_torch(self) -> bool:
        """Whether the recipe says `torch: installed`. It stays true once the version is known."""
        return self.settings.torch == ("installed",)

    @property
    def python_list(self) -> str:
        """The Pythons as messages show them: `3.11, 3.12`."""
        return ", ".join(map(str, self.python))

    @property
    def channel(self) -> str:
        """The index that holds this variant and no other."""
        base = self.cuda.tag if self.cuda else "cpu"
        return f"{base}torch{self.torch.minor}" if self.torch else base

    def runs_on(self, system: str, machine: str) -> bool:
        """Whether a machine with this `platform.system()` and `.machine()` can build it."""
        return (system, machine) == (self.flavor.system, self.machine)

    def matrix_entry(self) -> dict[str, object]:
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
    file: RecipeFile
    jobs: tuple[Job, ...]
    notes: tuple[str, ...] = ()
    """What the user should know: jobs that were dropped, versions that our tables lack."""

    @property
    def recipe(self) -> Recipe:
        return self.file.recipe
