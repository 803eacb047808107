"""Verdicts: whether device code runs on a GPU."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

from packaging.version import Version

from pipeline.cuda.arch import TEGRA, Archs, Capability

Verdict = Literal["native", "jit", "partial", "none"]
BEST_FIRST: tuple[Verdict, ...] = ("native", "jit", "partial", "none")


def combine(verdicts: Iterable[Verdict]) -> Verdict:
    """The verdict on a whole, all of whose parts are needed."""
    found = set(verdicts)
    if found <= {"none"}:
        return "none"
    if found & {"none", "partial"}:
        return "partial"
    return "jit" if "jit" in found else "native"


def verdict_from_json(wheel: Mapping[str, Any], gpu: Capability) -> tuple[Verdict, Version | None]:
    """A GPU's verdict and lowest driver, from a wheel's entry in `verify --json`.

    For a GPU that the entry does not list, what runs on the nearest older one runs on it too,
    where that code is of a kind that carries forward.
    """
    if str(gpu) in wheel["gpus"]:
        driver = wheel["drivers"].get(str(gpu))
        return wheel["gpus"][str(gpu)], Version(driver) if driver else None
    listed = [Capability(*map(int, name.split("."))) for name in wheel["gpus"]]
    older = max((each for each in listed if each < gpu and each not in TEGRA), default=None)
    if older is None:
        return "none", None
    own = combine(_from_targets(binary, gpu) for binary in wheel["binaries"] if binary["gpus"])
    verdict, floor = verdict_from_json(wheel, older)
    if own == "none":
        return own, None
    # A binary's lists pool its fatbins, so they cannot show that one of them falls short.
    return "partial" if verdict in ("partial", "none") else own, floor


def _from_targets(binary: Mapping[str, Any], gpu: Capability) -> Verdict:
    archs = Archs.parse([*binary["cubin"], *(f"compute_{name}" for name in binary["ptx"])])
    if any(arch.cubin_runs_on(gpu) for arch in archs.cubin):
        return "native"
    return "jit" if any(arch.ptx_runs_on(gpu) for arch in archs.ptx) else "none"
