"""Find the jobs that cannot work, before anything is built."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import NoReturn

from packaging.requirements import InvalidRequirement, Requirement

from pipeline.cuda.arch import Arch
from pipeline.cuda.toolkits import TOOLKITS
from pipeline.cuda.torch import TORCH_RELEASES, TorchRelease
from pipeline.plan.job import Job
from pipeline.plan.layers import Layers
from pipeline.plan.placeholders import expand_placeholders
from pipeline.recipe.gate import check_features
from pipeline.recipe.load import RecipeFile

_REQUIREMENT_FIELDS = {"requires", "build_requires", "test_requires", "pip_libs", "cuda_libs"}


@dataclass(frozen=True)
class MissingTorchBuild:
    """PyTorch has no build for a job's CUDA version, or for any of its Python versions."""

    message: str
    fix: str


def check_release_settings(file: RecipeFile) -> None:
    """Raise RecipeError if the recipe's ways of releasing do not go together."""
    release, workflow = file.recipe.release, file.recipe.workflow
    if release.keep_going and release.pypi:
        message = "PyPI would get only a part of the release, and may refuse the rest later"
        raise file.error(["release", "keep-going"], message, "remove this key, or release.pypi")
    if not release.by_version:
        return
    for key, is_on in (("nightly", workflow.nightly), ("on-push", workflow.on_push != "build")):
        if is_on:
            raise file.error(
                ["workflow", key],
                "this releases many commits of one version, but release.tag has no {date}",
                "move it to a second recipe with a dated tag; "
                "to add the wheels for a new torch on a schedule, set workflow.back-fill",
            )


def check_variants(file: RecipeFile, jobs: Sequence[Job]) -> None:
    """Raise RecipeError if `release.variants` is on, but the GPU alone cannot choose a job."""
    if not file.recipe.release.variants:
        return

    def refuse(reason: str, fix: str) -> NoReturn:
        message = f"variants choose a wheel by GPU and driver, but {reason}"
        raise file.error(["release", "variants"], message, f"{fix}, or remove this key")

    if file.recipe.parts:
        refuse("this recipe has parts, which must be chosen together", "release one distribution")
    if not any(job.cuda for job in jobs):
        refuse("no job has CUDA", "add the flavor linux-cuda")
    if len({job.distribution for job in jobs}) > 1:
        refuse("the jobs have different names", "give all of them one distribution")
    if len({job.settings.version for job in jobs}) > 1:
        refuse("the jobs have different versions", "give all of them one version")
    torches = {job.only_torch for job in jobs if job.only_torch}
    if len({torch.minor for torch in torches}) > 1 or any(
        torch.stands_for == "range" for torch in torches
    ):
        refuse("the jobs also differ by torch", "name one torch or set stable-abi")
    if len({job.cuda.major for job in jobs if job.cuda and job.torch}) > 1:
        refuse("an extension must have the CUDA of your user's torch", "keep one CUDA")


def find_missing_torch_build(job: Job) -> MissingTorchBuild | None:
    """Return why PyTorch has no build for the job. Return None if it has one, or we cannot tell."""
    release = _release_in_table(job)
    if release and release.cuda and job.cuda:
        cuda_versions = release.cuda[job.machine]
        if job.cuda not in cuda_versions:
            return MissingTorchBuild(
                f"torch {job.torch} has no build for CUDA {job.cuda} on {job.machine}",
                f"it has builds for CUDA {', '.join(map(str, cuda_versions))}",
            )
    pythons = _pythons_of_torch(job)
    if pythons and not any(str(python) in pythons for python in job.python):
        return MissingTorchBuild(
            f"torch {job.torch} has no build for Python {job.python_list}",
            f"it has builds for Python {', '.join(pythons)}",
        )
    return None


def drop_pythons_without_torch(job: Job, notes: list[str]) -> Job:
    """Return the job without the Python versions that its torch has no build for."""
    if job.torch is None or not job.torch.release:
        return job
    release = _release_in_table(job)
    if not job.torch_build and (release is None or (job.cuda and not release.cuda)):
        notes.append(
            f"the builds of torch {job.torch} are not known, so its jobs are kept without a check"
        )
    pythons = _pythons_of_torch(job)
    if pythons is None:
        return job

    kept = []
    for python in job.python:
        if str(python) in pythons:
            kept.append(python)
        else:
            notes.append(f"dropped Python {python} for torch {job.torch}, which has no such build")
    return replace(job, python=tuple(kept))


def _release_in_table(job: Job) -> TorchRelease | None:
    """Return our table's row for the job's torch, unless the package indexes were asked."""
    if job.torch is None or job.torch_build:
        return None
    return TORCH_RELEASES.get(str(job.torch.minor))


def _pythons_of_torch(job: Job) -> tuple[str, ...] | None:
    known = job.torch_build or _release_in_table(job)
    return known.pythons if known else None


def check_job(job: Job, layers: Layers, notes: list[str]) -> None:
    """Raise RecipeError if the job cannot work. Add to `notes` what could not be checked."""
    _check_toolkit(job, layers, notes)
    _check_label(job, layers)
    _check_placeholders(job, layers)
    with layers.report_errors_at("expect"):
        check_features(job.settings.expect)


def _check_toolkit(job: Job, layers: Layers, notes: list[str]) -> None:
    """Check that the job's toolkit exists, and that it can compile for the job's archs."""
    cuda = job.cuda
    if cuda is None:
        return
    if cuda < (12, 0) and not job.settings.cuda_home:
        fix = "use CUDA 12 or newer, or set cuda-home to the path of an installed toolkit"
        raise layers.error("cuda", f"CUDA {cuda} cannot be fetched", fix)

    toolkit = TOOLKITS.get(cuda)
    if toolkit is None:
        # If our table has a later minor version, then NVIDIA skipped this one.
        if any(known.major == cuda.major and known > cuda for known in TOOLKITS):
            fix = f"choose from: {', '.join(map(str, TOOLKITS))}"
            raise layers.error("cuda", f"CUDA {cuda} was never released", fix)
        notes.append(f"CUDA {cuda} is not known, so its archs are not checked until nvcc runs")
        return

    for arch in job.archs.all:
        if not toolkit.compiles(arch):
            message = f"CUDA {cuda} cannot compile for {arch}"
            raise layers.error("archs", message, _suggest_toolkit(arch))


def _suggest_toolkit(arch: Arch) -> str:
    versions = [toolkit.version for toolkit in TOOLKITS.values() if toolkit.compiles(arch)]
    if not versions:
        return "no known toolkit supports this arch, so remove it"
    oldest, newest = versions[0], versions[-1]
    span = str(oldest) if oldest == newest else f"{oldest} to {newest}"
    return f"use CUDA {span}, or set other archs for this toolkit in overrides"


def _check_label(job: Job, layers: Layers) -> None:
    """Check that a label such as `cu13` or `cuda128` agrees with the job's CUDA version."""
    match = re.match(r"cu(?:da)?([0-9]{2,3})(?![0-9])", job.label)
    if not match or job.settings.stamp == "none":
        return
    if job.cuda is None:
        message = f"{job.label} names a CUDA version, but {job.id} has none"
        raise layers.error("label", message, "move the label into linux-cuda")
    if not job.cuda.tag.startswith(f"cu{match[1]}"):
        message = f"{job.label} names another CUDA version than the one that {job.id} uses"
        fix = "use a placeholder, such as cu{cuda.major} or {cuda.tag}"
        raise layers.error("label", message, fix)


def _check_placeholders(job: Job, layers: Layers) -> None:
    """Fill in the placeholders of every key that can have them, to find mistakes early."""
    settings = job.settings
    texts_by_field: dict[str, Iterable[str]] = {
        "env": settings.env.values(),
        "cmake": settings.cmake.defines.values() if settings.cmake else (),
        "config_settings": chain.from_iterable(settings.config_settings.values()),
        "requires": settings.requires.add + settings.requires.remove,
        "cuda_libs": settings.cuda_libs,
        "pip_libs": settings.pip_libs,
        "native_deps": settings.native_deps,
        "build_requires": settings.build_requires,
        "test_requires": settings.test_requires,
    }
    for field, texts in texts_by_field.items():
        with layers.report_errors_at(field):
            for text in texts:
                expanded = expand_placeholders(text, job)
                if field in _REQUIREMENT_FIELDS and expanded != text:
                    _check_requirement(expanded, job)


def _check_requirement(text: str, job: Job) -> None:
    try:
        Requirement(text)
    except InvalidRequirement:
        raise ValueError(
            f"in {job.id} this becomes {text!r}, which is no requirement; "
            "move it to a flavor in which its placeholder has a value"
        ) from None


def check_wheel_names_differ(planned: Sequence[tuple[Job, Layers]]) -> None:
    """Raise RecipeError if two jobs could give wheels with the same file name.

    A release holds one file of each name. It is not enough that the jobs have different Python
    versions, because a py3 or abi3 wheel has the same name for all of them.
    """
    job_by_name_parts: dict[object, Job] = {}
    for job, layers in planned:
        stamp = job.settings.stamp
        label = None if stamp == "none" else job.label
        name_parts = (job.distribution, job.machine, job.settings.version, stamp, label)
        other = job_by_name_parts.setdefault(name_parts, job)
        if other is job:
            continue
        message = f"{other.id} and {job.id} would give wheels with the same file name"
        if stamp == "none" and job.for_pypi and other.for_pypi:
            fix = "choose one of them in release.pypi.wheels, or give each its own distribution"
            raise layers.file.error(["release", "pypi"], message, fix)
        if stamp == "none":
            raise layers.error("stamp", message, "use stamp: local or stamp: build")
        fix = "give the jobs different labels, such as {cuda.tag}torch{torch}"
        raise layers.error("label", message, fix)
