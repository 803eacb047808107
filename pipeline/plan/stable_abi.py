"""Plan an extension that uses only torch's stable ABI: one build serves every later torch."""

import re
from collections.abc import Sequence
from dataclasses import replace

from packaging.version import Version

from pipeline.cuda.stable_abi import FIRST_STABLE_TORCH
from pipeline.plan.axes import TorchBuild
from pipeline.plan.job import Job
from pipeline.plan.layers import Layers
from pipeline.plan.torch_choice import rank_build
from pipeline.recipe.model import Settings


def check_stable_abi(settings: Settings, layers: Layers) -> None:
    """Raise RecipeError unless the other keys fit a wheel for every torch from one version on."""
    floor = re.fullmatch(r">=([0-9.]+)", " ".join(settings.torch))
    if not floor:
        fix = 'name the oldest torch that it needs, as in torch: ">=2.10"'
        raise layers.error("stable_abi", "such a wheel is for every torch from one version on", fix)
    if Version(floor[1]) < FIRST_STABLE_TORCH:
        message = f"torch has a stable ABI only since {FIRST_STABLE_TORCH}"
        raise layers.error("torch", message, f'write ">={FIRST_STABLE_TORCH}" or a later version')
    if "{torch}" in (settings.label or ""):
        raise layers.error("label", "a stable-ABI wheel is not for one torch", "remove {torch}")


def with_newest_torch(job: Job, builds: Sequence[TorchBuild]) -> Job:
    """Add the newest torch of each Python. Users will have one for any CUDA of the same major."""
    if not job.torch_build:
        return job
    variant = f"cu{job.cuda.major}" if job.cuda else "cpu"
    usable = []
    for build in builds:
        fits = build.machine == job.machine and build.variant.startswith(variant)
        if fits and not build.torch.nightly and build.torch.release > job.torch_build.torch.release:
            usable.append(build)
    usable.sort(key=rank_build)

    newest = {}
    for python in job.python:
        for build in usable:
            if str(python) in build.pythons:
                newest[python] = build
    return replace(job, newest_torch=tuple(newest.items()))
