"""Turn a recipe into its jobs."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from pipeline.cuda.arch import Archs
from pipeline.cuda.toolkits import TOOLKITS, CudaVersion
from pipeline.errors import RecipeError
from pipeline.plan import checks, parts, pypi, tool_checks
from pipeline.plan.axes import INSTALLED_TORCH, Flavor, Machine, PythonVersion, TorchBuild
from pipeline.plan.combinations import Combination, Condition, list_combinations, parse_condition
from pipeline.plan.download_names import check_download_labels
from pipeline.plan.job import Job, Plan
from pipeline.plan.layers import Layer, Layers
from pipeline.plan.placeholders import expand_placeholders
from pipeline.plan.stable_abi import check_stable_abi, with_newest_torch
from pipeline.recipe.load import RecipeFile
from pipeline.recipe.model import FlavorSettings, Settings

_DEFAULT_ARCHS = Archs.parse("8.0;8.6;8.9;9.0;10.0;12.0+PTX")
_DEFAULT_RUNNERS = {
    Machine.X86_64: "ubuntu-24.04",
    Machine.AARCH64: "ubuntu-24.04-arm",
    Machine.ARM64: "macos-15",
}
_DEFAULT_LABEL_SUFFIXES = {
    Flavor.LINUX_CUDA: "",
    Flavor.LINUX_CPU: ".linux",
    Flavor.MACOS: ".macos",
}
# These are GitHub's standard Linux runners.
_RUNNER_WITHOUT_GPU = re.compile(r"ubuntu-(latest|slim|[0-9.]+)(-arm)?")
_AXIS_FIELDS = ("machine", "cuda", "torch")
_CUDA_FIELDS = (
    "cuda",
    "archs",
    "force_archs",
    "cuda_home",
    "cuda_libs",
    "gpu_test",
    "gpu_runner",
    "shards",
    "share_across_pythons",
)


@dataclass(frozen=True)
class _Override:
    condition: Condition
    layer: Layer[Settings]


def make_plan(file: RecipeFile, torch_builds: Sequence[TorchBuild] | None = None) -> Plan:
    """Return all of the recipe's jobs. Raise RecipeError if the recipe cannot work.

    `torch_builds` is what the package indexes have. Without it, one job stands for a whole range.
    """
    checks.check_release_settings(file)
    notes: list[str] = []
    planned: list[tuple[Job, Layers]] = []
    for part in parts.list_in_build_order(file) or [None]:
        planned += _plan_part(file, part, torch_builds, notes)
    planned = parts.with_needs(planned)
    parts.check_distributions(planned)
    checks.check_wheel_names_differ(planned)
    checks.check_variants(file, [job for job, _ in planned])
    check_download_labels(planned)
    pypi.check_jobs(file, planned, notes)

    jobs = tuple(job for job, _ in planned)
    return Plan(file, jobs, all_jobs=jobs, notes=tuple(dict.fromkeys(notes)))


def _plan_part(
    file: RecipeFile, part: str | None, torch_builds: Sequence[TorchBuild] | None, notes: list[str]
) -> list[tuple[Job, Layers]]:
    """List the jobs of one part, or those of a recipe that has no parts."""
    sections = {}
    for flavor in Flavor:
        field = flavor.replace("-", "_")
        if field in file.recipe.flavors.model_fields_set:
            sections[flavor] = getattr(file.recipe.flavors, field)
    if part and file.recipe.parts[part].pure:
        # Its one wheel belongs to no flavor, and any Linux machine can build it.
        machines = [
            each.machine for each in sections.values() if "machine" in each.model_fields_set
        ]
        keys = {"machine": machines[0]} if machines and machines[0] else {}
        sections = {Flavor.LINUX_CPU: FlavorSettings.model_validate(keys)}

    planned = []
    for flavor, section in sections.items():
        layers = Layers(file, Layer(("flavors", str(flavor)), section), part)
        planned += _plan_flavor(flavor, layers, torch_builds, notes)
    if not planned:
        where = ["parts", part] if part else ["flavors"]
        raise file.error(where, "no job is left to build", "remove an entry from exclude")
    return planned


def _plan_flavor(
    flavor: Flavor,
    flavor_layers: Layers,
    torch_builds: Sequence[TorchBuild] | None,
    notes: list[str],
) -> list[tuple[Job, Layers]]:
    """List one flavor's jobs, each with the layers that its keys came from. Add to `notes`."""
    _check_flavor_keys(flavor, flavor_layers)
    overrides = _parse_overrides(flavor_layers)
    excludes = []
    for section in flavor_layers.sections:
        for index, when in enumerate(section.settings.exclude):
            where = [*section.where, "exclude", index]
            excludes.append(parse_condition(when, flavor_layers.file, where))

    planned: list[tuple[Job, Layers]] = []
    torch_errors: list[RecipeError] = []
    for combination in list_combinations(flavor, flavor_layers, torch_builds, notes):
        matching = [entry.layer for entry in overrides if entry.condition.matches(combination)]
        layers = flavor_layers.with_overrides(matching)
        settings = layers.merge()
        if not settings.python:
            raise layers.error("python", "there is no Python to build for", "add one, such as 3.12")
        pythons = _list_pythons(combination, settings, excludes)
        if not pythons:
            continue
        if settings.stable_abi and not layers.part_keys.pure:
            check_stable_abi(settings, layers)
            # The torch versions come oldest first, and only the first gets a job.
            if any(job.id == combination.id_without_torch for job, _ in planned):
                continue

        job = _make_job(combination, pythons, settings, layers)
        missing = checks.find_missing_torch_build(job)
        if missing:
            torch_errors.append(layers.error("torch", missing.message, missing.fix))
            notes.append(f"dropped {job.id}: {missing.message}")
            continue
        checks.check_job(job, layers, notes)
        job = checks.drop_pythons_without_torch(job, notes)
        tool_checks.check_pythons(job, layers)
        tool_checks.check_host_compiler(job, layers)
        if settings.stable_abi:
            job = with_newest_torch(job, torch_builds or ())
        planned.append((job, layers))

    # A missing torch build is an error only if it leaves the flavor with no job.
    if torch_errors and not planned:
        raise torch_errors[0]
    return planned


def _check_flavor_keys(flavor: Flavor, layers: Layers) -> None:
    """Raise RecipeError if the flavor's section has a key that does not apply to the flavor."""
    section = layers.flavor.settings
    if flavor is not Flavor.LINUX_CUDA:
        for field in _CUDA_FIELDS:
            if field in section.model_fields_set:
                raise layers.error(field, f"{flavor} has no CUDA", "move this key to linux-cuda")
    if flavor is Flavor.MACOS and "machine" in section.model_fields_set:
        machines = [Machine(name) for name in section.machine]
        if machines != [Machine.AARCH64]:
            raise layers.error("machine", "macos is built for arm64 alone", "remove this key")


def _parse_overrides(layers: Layers) -> list[_Override]:
    """List the overrides, the top level's first. Raise RecipeError for an invalid one."""
    file = layers.file
    overrides = []
    for section in layers.sections:
        for index, entry in enumerate(section.settings.overrides):
            layer = Layer([*section.where, "overrides", index], entry)
            override = _Override(parse_condition(entry.when, file, [*layer.where, "when"]), layer)
            _check_override(override, file)
            overrides.append(override)
    return overrides


def _check_override(override: _Override, file: RecipeFile) -> None:
    where = override.layer.where
    for field in _AXIS_FIELDS:
        if field in override.layer.settings.model_fields_set:
            raise file.error(
                [*where, field],
                f"an override cannot change {field}",
                "list all its values in the flavor, and exclude the jobs that you do not want",
            )
    if override.condition.pythons:
        raise file.error(
            [*where, "when", "python"],
            "an override cannot select a Python version, because one job builds all of them",
            "to skip a Python version in some jobs, use exclude",
        )


def _list_pythons(
    combination: Combination, settings: Settings, excludes: list[Condition]
) -> tuple[PythonVersion, ...]:
    """List the combination's Python versions that are not excluded, oldest first."""
    versions = {PythonVersion.parse(text) for text in settings.python}
    kept = []
    for python in sorted(versions):
        if not any(exclude.matches(combination, python) for exclude in excludes):
            kept.append(python)
    return tuple(kept)


def _make_job(
    combination: Combination, pythons: tuple[PythonVersion, ...], settings: Settings, layers: Layers
) -> Job:
    if combination.flavor is not Flavor.LINUX_CUDA:
        settings = _clear_cuda_keys(settings)
    # A top-level `runner` names Linux machines, unless macos is the recipe's only flavor.
    has_several_flavors = len(layers.file.recipe.flavors.model_fields_set) > 1
    if combination.flavor is Flavor.MACOS and has_several_flavors:
        settings = settings.model_copy(update={"runner": layers.merge(top_level=False).runner})

    release = layers.file.recipe.release
    builds_sdist = release.sdist and layers.part_keys.sdist
    for_pypi = pypi.takes_wheels(layers.file, combination)
    if for_pypi:
        settings = pypi.without_local_version(settings, layers.file)

    runner = settings.runner.get(combination.machine_in_recipe)
    job = Job(
        id=combination.id_without_torch if settings.stable_abi else combination.job_id,
        flavor=combination.flavor,
        machine=combination.machine,
        cuda=combination.cuda,
        torch=combination.torch,
        uses_installed_torch=combination.torch == INSTALLED_TORCH,
        python=pythons,
        archs=settings.archs or _default_archs(combination.cuda),
        label="",
        runner=runner or (_DEFAULT_RUNNERS[combination.machine],),
        gpu_runner=_choose_gpu_runner(settings, combination.machine_in_recipe),
        settings=settings,
        torch_build=combination.torch_build,
        part=combination.part,
        pure=layers.part_keys.pure,
        builds_sdist=builds_sdist,
        for_pypi=for_pypi,
        sdist_for_pypi=builds_sdist and bool(release.pypi and release.pypi.sdist),
    )
    with layers.report_errors_at("distribution"):
        job = parts.with_distribution(job)
    with layers.report_errors_at("label"):
        return with_label(job)


def _clear_cuda_keys(settings: Settings) -> Settings:
    cleared = {field: Settings.model_fields[field].default for field in _CUDA_FIELDS}
    cleared["cuda"] = ()  # The default for this key is not empty.
    return settings.model_copy(update=cleared)


def _choose_gpu_runner(settings: Settings, machine: Machine) -> tuple[str, ...] | None:
    """Return the labels of the runner for `gpu-test`, or None if the workflow cannot run it."""
    if not settings.gpu_test:
        return None
    gpu_runner = settings.gpu_runner.get(machine)
    if gpu_runner:
        return gpu_runner
    build_runner = settings.runner.get(machine)
    if build_runner and not _RUNNER_WITHOUT_GPU.fullmatch(" ".join(build_runner)):
        return build_runner
    return None


def _default_archs(cuda: CudaVersion | None) -> Archs:
    if cuda is None:
        return Archs()
    cubin = _DEFAULT_ARCHS.cubin
    toolkit = TOOLKITS.get(cuda)
    if toolkit:
        cubin = tuple(arch for arch in cubin if toolkit.compiles(arch))
    # Add PTX for the newest arch that remains, so that the wheel still runs on later GPUs.
    return Archs(cubin, cubin[-1:])


def with_label(job: Job) -> Job:
    """Return the job with its label filled in. Raise ValueError if the label is not valid."""
    if job.settings.label:
        label = expand_placeholders(job.settings.label, job)
        if job.torch and job.torch.ngc:
            label += f".ngc{job.torch.ngc}"
    elif job.pure:
        label = "any"
    else:
        label = job.channel + _DEFAULT_LABEL_SUFFIXES[job.flavor]
    label = re.sub("[-_]", ".", label.lower())
    if not re.fullmatch(r"[a-z0-9]+(\.[a-z0-9]+)*", label):
        raise ValueError(f"{label!r} cannot be part of a version; use letters, digits and dots")
    # Remove leading zeros from numbers, because 01 and 1 are equal in a version.
    label = re.sub(r"\b0+(?=[0-9]+\b)", "", label)
    return replace(job, label=label)
