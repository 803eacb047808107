"""List the combinations of machine, CUDA and torch that a flavor builds, and match conditions.

This module parses the recipe's text into the types of `axes.py`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

from pipeline.cuda.toolkits import CudaVersion
from pipeline.errors import suggest
from pipeline.plan.axes import Flavor, Machine, PythonVersion, TorchBuild, TorchVersion
from pipeline.plan.layers import Layers
from pipeline.plan.torch_choice import choose_versions, entry_matches, needs_lookup, newest_build
from pipeline.recipe.document import KeyPath
from pipeline.recipe.load import RecipeFile
from pipeline.recipe.when import When

MAX_COMBINATIONS = 4096


@dataclass(frozen=True)
class Combination:
    """The values that identify one job."""

    flavor: Flavor
    machine: Machine
    cuda: CudaVersion | None
    torch: TorchVersion | None
    torch_build: TorchBuild | None = None
    """The build that the indexes have, if the version was looked up there."""
    part: str | None = None

    @property
    def job_id(self) -> str:
        parts: list[str] = [self.flavor, self.machine]
        if self.cuda:
            parts.append(self.cuda.tag)
        if self.torch:
            # The id of a nightly job is the same every day, and so is its compile cache.
            parts.append("torchnightly" if self.torch.is_nightly else f"torch{self.torch}")
        if self.part:
            parts.append(self.part)
        return "-".join(parts)

    @property
    def id_without_torch(self) -> str:
        return replace(self, torch=None).job_id

    @property
    def variant(self) -> str:
        """The kind of torch that the job needs, as PyTorch's index names it."""
        return self.cuda.tag if self.cuda else "cpu"

    def can_use(self, build: TorchBuild) -> bool:
        return (build.machine, build.variant) == (self.machine, self.variant)

    @property
    def machine_in_recipe(self) -> Machine:
        """The machine as a loaded recipe names it. The loader changes `arm64` to `aarch64`."""
        return Machine.AARCH64 if self.machine is Machine.ARM64 else self.machine


@dataclass(frozen=True)
class Condition:
    """A parsed `when` or `exclude` entry. An empty field matches every value."""

    parts: frozenset[str]
    flavors: frozenset[Flavor]
    machines: frozenset[Machine]
    cudas: frozenset[CudaVersion]
    torches: frozenset[str]
    pythons: frozenset[PythonVersion]

    def matches(self, combination: Combination, python: PythonVersion | None = None) -> bool:
        if self.parts and combination.part not in self.parts:
            return False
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
        return torch is not None and any(entry_matches(entry, torch) for entry in self.torches)


def parse_condition(when: When, file: RecipeFile, where: KeyPath) -> Condition:
    """Raise RecipeError if the condition names a part that the recipe does not have."""
    parts = file.recipe.parts
    for name in when.part:
        if name not in parts:
            fix = suggest(name, parts) if parts else "remove this key"
            raise file.error([*where, "part"], f"the recipe has no part {name}", fix)
    return Condition(
        parts=frozenset(when.part),
        flavors=frozenset(map(Flavor, when.flavor)),
        machines=frozenset(map(Machine, when.machine)),
        cudas=frozenset(when.cuda),
        torches=frozenset(when.torch),
        pythons=frozenset(map(PythonVersion.parse, when.python)),
    )


def list_combinations(
    flavor: Flavor, layers: Layers, torch_builds: Sequence[TorchBuild] | None, notes: list[str]
) -> list[Combination]:
    """List the flavor's combinations in the recipe's order, before `exclude` is applied."""
    settings = layers.merge()
    if flavor is Flavor.MACOS:
        machines = [Machine.ARM64]
    else:
        machines = [Machine(name) for name in settings.machine]
    cudas = settings.cuda if flavor is Flavor.LINUX_CUDA else (None,)

    for field, values in (("machine", machines), ("cuda", cudas)):
        if not values:
            raise layers.error(field, "the list is empty", "add a value, or remove the key")
    if len(machines) * len(cudas) * max(len(settings.torch), 1) > MAX_COMBINATIONS:
        message = f"this flavor has more than {MAX_COMBINATIONS} jobs"
        raise layers.error("cuda", message, "list fewer CUDA or torch versions")

    # A value that the recipe lists twice gives only one job.
    platforms = [
        Combination(flavor, machine, cuda, torch=None, part=layers.part_name)
        for machine, cuda in dict.fromkeys(product(machines, cudas))
    ]
    if layers.part_keys.pure:
        return platforms[:1]
    if not settings.torch:
        return platforms
    # A stable-ABI wheel also serves the versions of torch that get no job.
    torch_notes = [] if settings.stable_abi else notes
    combinations = _with_torch(platforms, settings.torch, torch_builds, torch_notes)
    if not combinations:
        wanted = ", ".join(dict.fromkeys(f"{each.variant} on {each.machine}" for each in platforms))
        message = f"the package indexes have no torch {', '.join(settings.torch)} for {wanted}"
        raise layers.error("torch", message, "change torch or cuda")
    return combinations


def _with_torch(
    platforms: Sequence[Combination],
    entries: Sequence[str],
    builds: Sequence[TorchBuild] | None,
    notes: list[str],
) -> list[Combination]:
    """Pair each platform with each torch. One that is looked up must have a build for it."""
    usable = None
    if builds is not None:
        usable = [build for build in builds if any(each.can_use(build) for each in platforms)]
        notes += _list_unusable_versions(platforms[0].flavor, entries, builds, usable)

    by_id: dict[str, Combination] = {}
    for platform, entry in product(platforms, entries):
        for torch in choose_versions(entry, usable):
            build = None
            if usable is not None and needs_lookup(entry):
                build = newest_build(filter(platform.can_use, usable), torch)
                if build is None:
                    continue
            combination = replace(platform, torch=torch, torch_build=build)
            by_id.setdefault(combination.job_id, combination)
    return list(by_id.values())


def _list_unusable_versions(
    flavor: Flavor,
    entries: Sequence[str],
    builds: Sequence[TorchBuild],
    usable: Sequence[TorchBuild],
) -> list[str]:
    """Tell of each torch that the recipe asks for, but that has no build for its CUDA versions."""
    notes = []
    usable_versions = {build.torch for build in usable}
    for entry in filter(needs_lookup, entries):
        for torch in choose_versions(entry, builds):
            if torch not in usable_versions and not torch.nightly:
                notes.append(f"{flavor} has no job for torch {torch}, which has no build that fits")
    return notes
