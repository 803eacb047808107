"""From a recipe to its jobs."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from math import prod
from typing import Any

from pipeline.cuda.arch import Archs
from pipeline.cuda.toolkits import TOOLKITS, CudaVersion
from pipeline.plan import feasible
from pipeline.plan.axes import Flavor, Machine, PythonVersion, TorchVersion
from pipeline.plan.job import Job, Plan
from pipeline.plan.layers import Layers
from pipeline.plan.placeholders import expand
from pipeline.recipe.document import KeyPath
from pipeline.recipe.load import RecipeFile
from pipeline.recipe.model import FlavorSettings, Settings, When

MAX_COMBINATIONS = 4096
_RELEASE_ARCHS = Archs.parse("8.0;8.6;8.9;9.0;10.0;12.0+PTX")
_HOSTED = {"x86_64": "ubuntu-24.04", "aarch64": "ubuntu-24.04-arm", "arm64": "macos-15"}
_HOSTED_LABEL = re.compile(r"ubuntu-(latest|slim|[0-9.]+)(-arm)?")  # none of these has a GPU
_AXES = ("machine", "cuda", "torch")
_CUDA_ONLY = ("cuda", "archs", "cuda_home", "cuda_libs", "gpu_test", "gpu_runner", "shards")


def make_plan(file: RecipeFile) -> Plan:
    """Every job of the recipe. Raises RecipeError for what cannot work."""
    notes: list[str] = []
    planned = [
        entry
        for flavor in Flavor
        if flavor.replace("-", "_") in file.recipe.flavors.model_fields_set
        for entry in _flavor_jobs(file, flavor, notes)
    ]
    if not planned:
        raise file.error(["flavors"], "no job is left to build", "exclude fewer of them")
    feasible.refuse_collisions(planned)
    jobs = tuple(job for job, _ in planned)
    notes += feasible.pypi_notes(jobs) if file.recipe.release.pypi else []
    return Plan(file, jobs, tuple(dict.fromkeys(notes)))


def _flavor_jobs(file: RecipeFile, flavor: Flavor, notes: list[str]) -> list[tuple[Job, Layers]]:
    own: FlavorSettings = getattr(file.recipe.flavors, flavor.replace("-", "_"))
    scopes: list[tuple[KeyPath, FlavorSettings]] = [
        ((), file.recipe),
        (("flavors", str(flavor)), own),
    ]
    base = Layers(file, scopes)
    _refuse_misplaced(base, flavor, own)
    excludes = file.recipe.exclude + own.exclude

    planned, dropped = [], []
    for point in _points(base, flavor):
        layers = base
        for where, scope in scopes:
            for index, override in enumerate(scope.overrides):
                if _matches(override.when, point):
                    layers = layers.plus([*where, "overrides", index], override)
        settings = layers.merged()
        if not settings.python:
            raise layers.error("python", "there is no Python to build for", "name one: 3.12")
        pythons = [
            python
            for python in sorted(set(map(PythonVersion.parse, settings.python)))
            if not any(_matches(when, point | {"python": str(python)}) for when in excludes)
        ]
        if not pythons:
            continue
        job = _job(point, tuple(pythons), settings, layers)
        if missing := feasible.missing_torch(job):
            dropped.append(layers.error("torch", *missing))
            notes.append(f"dropped {job.id}: {missing[0]}")
        else:
            planned.append((feasible.checked(job, layers, notes), layers))
    if dropped and not planned:
        raise dropped[0]
    return planned


def _refuse_misplaced(base: Layers, flavor: Flavor, own: FlavorSettings) -> None:
    if flavor != "linux-cuda":
        for field in own.model_fields_set.intersection(_CUDA_ONLY):
            raise base.error(field, f"{flavor} has no CUDA", "move this key to linux-cuda")
    if flavor == "macos" and "machine" in own.model_fields_set and own.machine != ("aarch64",):
        raise base.error("machine", "macos is built for arm64 alone", "remove this key")
    for where, scope in base.layers:
        for index, override in enumerate(getattr(scope, "overrides", ())):
            at = [*where, "overrides", index]
            for axis in override.model_fields_set.intersection(_AXES):
                fix = "list all its values in the flavor, and exclude the jobs that you do not want"
                raise base.file.error([*at, axis], f"an override cannot change {axis}", fix)
            if override.when.python:
                message = "one job builds all its Pythons, so an override cannot pick one"
                raise base.file.error([*at, "when", "python"], message, "exclude takes python")


def _points(base: Layers, flavor: Flavor) -> Iterator[dict[str, Any]]:
    settings = base.merged()
    axes: dict[str, tuple[Any, ...]] = {
        "flavor": (flavor,),
        "machine": ("aarch64",) if flavor == "macos" else settings.machine,
        "cuda": settings.cuda if flavor == "linux-cuda" else (None,),
        "torch": settings.torch or (None,),
    }
    for axis, values in axes.items():
        if not values:
            raise base.error(axis, "the list is empty", "name a value, or remove the key")
    if prod(map(len, axes.values())) > MAX_COMBINATIONS:
        raise base.error("cuda", f"more than {MAX_COMBINATIONS} jobs", "shorten the lists")
    for chosen in product(*map(dict.fromkeys, axes.values())):
        yield dict(zip(axes, chosen, strict=True))


def _matches(when: When, point: dict[str, Any]) -> bool:
    values = {axis: {value} for axis, value in point.items()}
    values["torch"].add(".".join((point["torch"] or "").split(".")[:2]))  # 2.11 picks 2.11.0 too
    return all(not wanted or values.get(axis, set()).intersection(wanted) for axis, wanted in when)


def _job(
    point: dict[str, Any], python: tuple[PythonVersion, ...], settings: Settings, at: Layers
) -> Job:
    flavor, machine, cuda, torch = point["flavor"], point["machine"], point["cuda"], point["torch"]
    if not cuda:
        cleared = {field: Settings.model_fields[field].default for field in _CUDA_ONLY}
        settings = settings.model_copy(update=cleared | {"cuda": ()})
    # Runners named for the whole recipe are Linux machines unless macos is all that it builds.
    if flavor == "macos" and len(at.file.recipe.flavors.model_fields_set) > 1:
        settings = settings.model_copy(
            update={"runner": Layers(at.file, at.layers[1:]).merged().runner}
        )
    named = settings.runner.get(machine)
    own = named if named and not _HOSTED_LABEL.fullmatch(" ".join(named)) else None
    gpu_runner = (settings.gpu_runner.get(machine) or own) if settings.gpu_test else None
    if flavor == "macos":
        machine = "arm64"
    parts = (flavor, machine, cuda and cuda.tag, torch and f"torch{torch}")
    job = Job(
        id="-".join(filter(None, parts)),
        flavor=Flavor(flavor),
        machine=Machine(machine),
        cuda=cuda,
        torch=TorchVersion.parse(torch) if torch else None,
        python=python,
        archs=settings.archs or (_default_archs(cuda) if cuda else Archs()),
        label="",
        runner=named or (_HOSTED[machine],),
        gpu_runner=gpu_runner or None,
        settings=settings,
    )
    with at.blaming("label"):
        return labelled(job)


def _default_archs(cuda: CudaVersion) -> Archs:
    toolkit = TOOLKITS.get(cuda)
    cubin = tuple(arch for arch in _RELEASE_ARCHS.cubin if not toolkit or toolkit.compiles(arch))
    # PTX for the newest one, so that later GPUs are served as they are by the full list.
    return Archs(cubin, cubin[-1:])


def labelled(job: Job) -> Job:
    """The job with the label that its recipe and its values give."""
    if job.settings.label:
        label = expand(job.settings.label, job)
    else:
        label = (
            job.channel + {"linux-cuda": "", "linux-cpu": ".linux", "macos": ".macos"}[job.flavor]
        )
    label = re.sub("[-_]", ".", label.lower())
    if not re.fullmatch(r"[a-z0-9]+(\.[a-z0-9]+)*", label):
        raise ValueError(f"{label!r} cannot be part of a version; use letters, digits and dots")
    # As versions compare them: 01 is 1.
    return replace(job, label=re.sub(r"\b0+(?=[0-9]+\b)", "", label))
