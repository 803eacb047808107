"""Verdicts: whether device code runs on a GPU."""

from collections.abc import Iterable
from enum import StrEnum

from pipeline.cuda.arch import Archs, Capability


class Verdict(StrEnum):
    """How device code runs on one GPU. The members are listed from best to worst."""

    NATIVE = "native"
    """Every kernel has a cubin for the GPU."""
    JIT = "jit"
    """Every kernel runs, but the driver must first compile some from PTX."""
    PARTIAL = "partial"
    """Some kernels run, and some have no code for the GPU."""
    NONE = "none"

    @property
    def runs(self) -> bool:
        """Whether every kernel runs."""
        return self in (Verdict.NATIVE, Verdict.JIT)

    @property
    def rank(self) -> int:
        """A sort key that puts the best verdict first."""
        return _RANKS[self]


_RANKS = {verdict: rank for rank, verdict in enumerate(Verdict)}


def combine(verdicts: Iterable[Verdict]) -> Verdict:
    """Return the verdict for a whole that needs all of these parts."""
    parts = set(verdicts)
    if parts <= {Verdict.NONE}:
        return Verdict.NONE
    if Verdict.NONE in parts or Verdict.PARTIAL in parts:
        return Verdict.PARTIAL
    return Verdict.JIT if Verdict.JIT in parts else Verdict.NATIVE


def verdict_of_archs(archs: Archs, gpu: Capability) -> Verdict:
    """Return the verdict for code in which every kernel is compiled for all of `archs`."""
    if any(arch.cubin_runs_on(gpu) for arch in archs.cubin):
        return Verdict.NATIVE
    if any(arch.ptx_runs_on(gpu) for arch in archs.ptx):
        return Verdict.JIT
    return Verdict.NONE
