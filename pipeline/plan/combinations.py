"""List the combinations of machine, CUDA and torch that a flavor builds, and match conditions.

This module parses the recipe's text into the types of `axes.py`.
"""

from dataclasses import dataclass
from itertools import product
from typing import Self

from pipeline.cuda.toolkits import CudaVersion
from pipeline.plan.axes import Flavor, Machine, PythonVersion, TorchVersion
from pipeline.plan.layers import Layers
from pipeline.recipe.model import When

MAX_COMBINATIONS = 4096


@dataclass(frozen=True)
class Combination:
    """The values that identify one job."""

    flavor: Flavor
    machine: Machine
    cuda: CudaVersion | None
    torch: TorchVersion | None

    @property
    def job_id(self) -> str:
        parts: list[str] = [self.flavor, self.machine]
        if self.cuda:
            parts.append(self.cuda.tag)
        if self.torch:
            parts.append(f"torch{self.torch}")
        return "-".join(parts)

    @property
    def machine_in_recipe(self) -> Machine:
        """The machine as a loaded recipe names it. The loader changes `arm64` to `aarch64`."""
        return Machine.AARCH64 if self.machine is Machine.ARM64 else self.machine


@dataclass(frozen=True)
class Condition:
    """A parsed `when` or `exclude` entry. An empty field matches every value."""

    flavors: frozenset[Flavor]
    machines: frozenset[Machine]
    cudas: frozenset[CudaVersion]
    torches: frozenset[TorchVersion]
    pythons: frozenset[PythonVersion]

    @classmethod
    def parse(cls, when: When) -> Self:
        return cls(
            flavors=frozenset(map(Flavor, when.flavor)),
            machines=frozenset(map(Machine, when.machine)),
            cudas=frozenset(when.cuda),
            torches=frozenset(map(TorchVersion.parse, when.torch)),
            pythons=frozenset(map(PythonVersion.parse, when.python)),
        )

    def matches(self, combination: Combination, python: PythonVersion | None = None) -> bool:
        if self.flavors and combination.flavor not in self.flavors:
            return False
        if self.machines and combination.machine_in_recipe not in self.machines:
            return False
        if self.cudas and combination.cuda not in self.cudas:
            return False
        if self.pythons and python not in self.pythons:
            return False
        return self._matches_torch(combination.torch)

    def _matches_torch(self, torch: TorchVersion | None) -> bool:
        if not self.torches:
            return True
        if torch is None:
            return False
        # A condition on 2.11 also matches a job for 2.11.0.
        return torch in self.torches or torch.minor in self.torches


def list_combinations(flavor: Flavor, layers: Layers) -> list[Combination]:
    """List the flavor's combinations in the recipe's order, before `exclude` is applied."""
    settings = layers.merge()
    if flavor is Flavor.MACOS:
        machines = [Machine.ARM64]
    else:
        machines = [Machine(name) for name in settings.machine]
    cudas = settings.cuda if flavor is Flavor.LINUX_CUDA else (None,)
    torches = tuple(map(TorchVersion.parse, settings.torch)) or (None,)

    for field, values in (("machine", machines), ("cuda", cudas)):
        if not values:
            raise layers.error(field, "the list is empty", "add a value, or remove the key")
    if len(machines) * len(cudas) * len(torches) > MAX_COMBINATIONS:
        message = f"this flavor has more than {MAX_COMBINATIONS} jobs"
        raise layers.error("cuda", message, "list fewer CUDA or torch versions")

    combinations = [
        Combination(flavor, machine, cuda, torch)
        for machine, cuda, torch in product(machines, cudas, torches)
    ]
    # A value that the recipe lists twice gives only one job.
    return list(dict.fromkeys(combinations))
