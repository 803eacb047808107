"""The plan as data: what builds, workflows, the gate and releases all read."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from pipeline.cuda.arch import Archs
from pipeline.cuda.toolkits import CudaVersion

if TYPE_CHECKING:
    from pipeline.recipe.load import RecipeFile
    from pipeline.recipe.model import Recipe, Settings
    from pipeline.recipe.values import Flavor


@dataclass(frozen=True)
class Job:
    """One flavor on one machine with one CUDA and one torch, for all its Pythons."""

    id: str
    flavor: Flavor
    machine: str
    """`x86_64` or `aarch64`; `arm64` for macos."""
    cuda: CudaVersion | None
    torch: str | None
    """`2.11` or `2.11.0`; or `installed`, until a build has looked at the environment."""
    python: tuple[str, ...]
    archs: Archs
    """Empty outside linux-cuda."""
    label: str
    runner: tuple[str, ...]
    gpu_runner: tuple[str, ...] | None
    """Where `gpu-test` runs; None when there is no such test or no runner with a GPU."""
    settings: Settings
    """The merged build keys, with the CUDA ones cleared outside linux-cuda."""

    @property
    def torch_minor(self) -> str | None:
        return self.torch and ".".join(self.torch.split(".")[:2])

    @property
    def channel(self) -> str:
        """The index that holds this variant and no other."""
        base = self.cuda.tag if self.cuda else "cpu"
        return f"{base}torch{self.torch_minor}" if self.torch else base

    def runs_on(self, system: str, machine: str) -> bool:
        """Whether a machine with this `platform.system()` and `.machine()` can build it."""
        return (system, machine) == ("Darwin" if self.flavor == "macos" else "Linux", self.machine)

    def matrix_entry(self) -> dict[str, object]:
        return {
            "id": self.id,
            "flavor": self.flavor,
            "machine": self.machine,
            "cuda": self.cuda and str(self.cuda),
            "torch": self.torch,
            "python": list(self.python),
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
