"""Rank wheels, to decide which is best when several fit a target. This module does no I/O."""

from typing import NamedTuple

from packaging.version import Version

from pipeline.cuda.coverage import Verdict
from pipeline.install.candidate import Candidate
from pipeline.install.fit.driver import required_driver
from pipeline.machine.target import Target

_NO_KNOWN_BRANCH = 9999


class Rank(NamedTuple):
    """A sort key for wheels. Higher is better, and an earlier field outweighs all later ones."""

    version: Version
    date: str
    gpu_scores: tuple[int, ...]
    """A score for each GPU, with the worst first. Cubins score higher than PTX."""
    build: int
    same_cuda_major_as_torch: bool
    same_cuda_as_torch: bool
    torch: Version
    driver_score: int
    """Higher for a wheel that runs on older drivers. Always 0 if the target's driver is known."""
    cuda: tuple[int, ...]
    file: str
    """The last tie-break, so that the order in which wheels are listed never matters."""


_WHY_LOWER = {
    "version": "has a lower version",
    "date": "is older",
    "gpu_scores": "has fewer cubins for your GPU",
    "build": "is an earlier build",
    "same_cuda_major_as_torch": "uses a different CUDA version from your torch",
    "same_cuda_as_torch": "uses a different CUDA version from your torch",
    "torch": "is for an older torch",
    "driver_score": "needs a newer driver, and your driver version is unknown",
    "cuda": "is for an older CUDA",
    "file": "is no better than the chosen wheel",
}


def rank_wheel(candidate: Candidate, target: Target) -> Rank:
    same_cuda_major = same_cuda = False
    if candidate.cuda and target.torch and target.torch.cuda:
        same_cuda_major = candidate.cuda.major == target.torch.cuda.major
        same_cuda = candidate.cuda == target.torch.cuda
    gpu_scores = sorted(-verdict.rank for verdict in _gpu_verdicts(candidate, target))
    return Rank(
        version=candidate.public_version,
        date=candidate.date,
        gpu_scores=tuple(gpu_scores),
        build=candidate.build,
        same_cuda_major_as_torch=same_cuda_major,
        same_cuda_as_torch=same_cuda,
        torch=Version(candidate.torch_minor or "0"),
        driver_score=_driver_score(candidate, target),
        cuda=candidate.cuda or (),
        file=candidate.files,
    )


def explain_lower_rank(loser: Rank, winner: Rank) -> str:
    """Describe the first field in which the two ranks differ."""
    for field in Rank._fields:
        if getattr(loser, field) != getattr(winner, field):
            return _WHY_LOWER[field]
    return _WHY_LOWER["file"]


def worst_verdict(candidate: Candidate, target: Target) -> Verdict | None:
    """Return the wheel's worst verdict on the target's GPUs. None if no device code will run."""
    if not target.gpus or not candidate.cuda or not candidate.compatibility.has_device_code:
        return None
    return max(_gpu_verdicts(candidate, target), key=lambda verdict: verdict.rank)


def _gpu_verdicts(candidate: Candidate, target: Target) -> list[Verdict]:
    return [candidate.compatibility.support_for(gpu.capability).verdict for gpu in target.gpus]


def _driver_score(candidate: Candidate, target: Target) -> int:
    if target.driver:
        return 0
    needed = required_driver(candidate, target)
    branch = needed.major if needed else _NO_KNOWN_BRANCH
    return -branch
