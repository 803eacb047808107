"""Where device code runs, and the driver that it needs there."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pipeline.cuda.arch import Capability
from pipeline.cuda.coverage import BEST_FIRST, Verdict, combine
from pipeline.cuda.drivers import Need, major_need, ptx_need, zstd_need
from pipeline.cuda.libraries import cuda_majors
from pipeline.wheel.facts import Binary, Code, Fatbin


class Coverage(NamedTuple):
    verdict: Verdict
    need: Need | None
    """None where nothing runs."""


def loadable(fatbin: Fatbin, gpu: Capability) -> list[Code]:
    """The entries that the driver chooses among: it takes PTX only where no cubin will do."""
    codes = [code for code in fatbin.codes if code.runs_on(gpu)]
    return [code for code in codes if code.kind == "cubin"] or codes


def general(binary: Binary) -> Sequence[Fatbin]:
    """The fatbins that every GPU needs. Specialisations are only such beside general ones."""
    fatbins = binary.device.fatbins
    return [fatbin for fatbin in fatbins if not fatbin.special] or fatbins


def code_need(fatbin: Fatbin, code: Code) -> Need:
    needs = [major_need(fatbin.cuda_major or 11, "its device code is from")]
    if code.kind == "ptx":
        needs.append(ptx_need(code.isa))
    if code.zstd:
        needs.append(zstd_need())
    return max(needs)


def library_need(binary: Binary) -> Need | None:
    majors = {min(found): name for name in binary.needed if (found := cuda_majors(name))}
    return major_need(max(majors), f"it links {majors[max(majors)]}, from") if majors else None


def binary_coverage(binary: Binary, gpu: Capability) -> Coverage:
    required = {(fatbin.codes, fatbin.special) for fatbin in general(binary)}
    verdicts: list[Verdict] = []
    needs = []
    # A library can have thousands of fatbins, and few kinds of them.
    for kind, fatbin in {(f.codes, f.special): f for f in binary.device.fatbins}.items():
        if codes := loadable(fatbin, gpu):
            verdicts.append("native" if codes[0].kind == "cubin" else "jit")
            needs.append(min(code_need(fatbin, code) for code in codes))
        elif kind in required:
            verdicts.append("none")
    return Coverage(combine(verdicts), highest([*needs, library_need(binary)]) if needs else None)


def highest(needs: Iterable[Need | None]) -> Need | None:
    return max(filter(None, needs), default=None)


def best(alternatives: Iterable[Coverage]) -> Coverage:
    return min(alternatives, key=lambda each: (BEST_FIRST.index(each.verdict), each.need or ()))
