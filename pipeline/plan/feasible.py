"""Refusing what cannot work, before anything is built."""

import re
from collections.abc import Sequence
from dataclasses import replace

from packaging.requirements import InvalidRequirement, Requirement

from pipeline.cuda.toolkits import TOOLKITS
from pipeline.cuda.torch import TORCH_RELEASES
from pipeline.plan.axes import INSTALLED_TORCH
from pipeline.plan.job import Job
from pipeline.plan.layers import Layers
from pipeline.plan.placeholders import expand
from pipeline.recipe.gate import check_features

_REQUIREMENTS = {"requires", "build_requires", "test_requires", "pip_libs", "cuda_libs"}


def missing_torch(job: Job) -> tuple[str, str] | None:
    """Why PyTorch has no build for this job, and what to do about it."""
    release = TORCH_RELEASES.get(str(job.torch.minor)) if job.torch else None
    if not release:
        return None
    if job.cuda and release.cuda and job.cuda not in release.cuda[job.machine]:
        return (
            f"torch {job.torch} has no build for CUDA {job.cuda} on {job.machine}",
            f"it has builds for CUDA {', '.join(map(str, release.cuda[job.machine]))}",
        )
    if not any(str(python) in release.pythons for python in job.python):
        return (
            f"torch {job.torch} has no build for Python {job.python_list}",
            f"it has builds for Python {', '.join(release.pythons)}",
        )
    return None


def checked(job: Job, at: Layers, notes: list[str]) -> Job:
    """The job, less the Pythons that its torch lacks."""
    _check_toolkit(job, at, notes)
    _check_label(job, at)
    _check_placeholders(job, at)
    with at.blaming("expect"):
        check_features(job.settings.expect)
    if job.settings.stamp == "local" and at.file.recipe.release.pypi:
        fix = "set stamp: build or stamp: none"
        raise at.file.error(["release", "pypi"], "PyPI refuses local versions", fix)
    if not job.torch or job.torch == INSTALLED_TORCH:
        return job
    release = TORCH_RELEASES.get(str(job.torch.minor))
    if not release or (job.cuda and not release.cuda):
        notes.append(f"the builds of torch {job.torch} are not known; its jobs are taken on trust")
    if not release:
        return job
    for python in job.python:
        if str(python) not in release.pythons:
            notes.append(f"dropped Python {python} for torch {job.torch}, which has no such build")
    return replace(job, python=tuple(each for each in job.python if str(each) in release.pythons))


def _check_toolkit(job: Job, at: Layers, notes: list[str]) -> None:
    if not job.cuda:
        return
    toolkit = TOOLKITS.get(job.cuda)
    if job.cuda < (12, 0) and not job.settings.cuda_home:
        fix = "use CUDA 12 or newer, or name an installed toolkit with cuda-home"
        raise at.error("cuda", f"CUDA {job.cuda} cannot be fetched", fix)
    if not toolkit:
        if any(known.major == job.cuda.major and known > job.cuda for known in TOOLKITS):
            fix = f"choose from: {', '.join(map(str, TOOLKITS))}"
            raise at.error("cuda", f"CUDA {job.cuda} was never released", fix)
        notes.append(f"CUDA {job.cuda} is not known; nvcc will be the judge of its archs")
        return
    for arch in job.archs.all:
        if not toolkit.compiles(arch):
            able = [str(each.version) for each in TOOLKITS.values() if each.compiles(arch)]
            fix = (
                f"CUDA {' to '.join(dict.fromkeys((able[0], able[-1])))} can; "
                "change the toolkit, or give this one other archs in overrides"
                if able
                else "no known toolkit can; remove it"
            )
            raise at.error("archs", f"CUDA {job.cuda} cannot compile for {arch}", fix)


def _check_label(job: Job, at: Layers) -> None:
    named = re.match(r"cu(?:da)?([0-9]{2})([0-9]?)(?![0-9])", job.label)
    if not named or job.settings.stamp == "none":
        return
    if not job.cuda:
        fix = "move the label into linux-cuda"
        raise at.error("label", f"{job.label} names CUDA, and {job.id} has none", fix)
    if not job.cuda.tag.startswith(f"cu{named[1]}{named[2]}"):
        fix = "use a placeholder, as in cu{cuda.major} or {cuda.tag}"
        raise at.error("label", f"{job.label} names another CUDA than {job.id} has", fix)


def _check_placeholders(job: Job, at: Layers) -> None:
    settings = job.settings
    texts = {
        "env": settings.env.values(),
        "cmake": settings.cmake.defines.values() if settings.cmake else (),
        "config_settings": [text for many in settings.config_settings.values() for text in many],
        "requires": settings.requires.add + settings.requires.remove,
        "cuda_libs": settings.cuda_libs,
        "pip_libs": settings.pip_libs,
        "native_deps": settings.native_deps,
        "build_requires": settings.build_requires,
        "test_requires": settings.test_requires,
    }
    for field, values in texts.items():
        with at.blaming(field):
            for text in values:
                expanded = expand(text, job)
                if field in _REQUIREMENTS and expanded != text:
                    _check_requirement(expanded, job)


def _check_requirement(text: str, job: Job) -> None:
    try:
        Requirement(text)
    except InvalidRequirement:
        fix = "move it to the flavor that has a value for its placeholder"
        raise ValueError(
            f"for {job.id} this gives {text!r}, which is no requirement; {fix}"
        ) from None


def refuse_collisions(planned: Sequence[tuple[Job, Layers]]) -> None:
    """A release has one file of each name, and a py3 or abi3 wheel's name has no Python in it."""
    seen: dict[object, Job] = {}
    for job, at in planned:
        stamp = job.settings.stamp
        name = (job.machine, job.settings.version, stamp, stamp != "none" and job.label)
        other = seen.setdefault(name, job)
        if other is job:
            continue
        message = f"{other.id} and {job.id} would give wheels of the same file name"
        if stamp == "none":
            raise at.error("stamp", message, "use stamp: local or stamp: build")
        fix = "give them different labels, as in {cuda.tag}torch{torch}"
        raise at.error("label", message, fix)


def pypi_notes(jobs: Sequence[Job]) -> list[str]:
    """PyPI is one index, in which pip cannot tell variants for one platform apart."""
    channels: dict[str, list[str]] = {}
    for job in jobs:
        channels.setdefault(job.machine, []).append(job.channel)
    return [
        f"release.pypi uploads {', '.join(variants)} for {machine} under one version, and pip "
        "will take one of them whatever the GPU; give PyPI a recipe with one variant"
        for machine, variants in channels.items()
        if len(variants) > 1
    ]
