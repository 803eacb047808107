"""Where device code runs, and the driver that it needs there."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pipeline.cuda.arch import Capability
from pipeline.cuda.coverage import Verdict, combine
from pipeline.cuda.drivers import Need, major_need, ptx_need, zstd_need
from pipeline.cuda.libraries import cuda_majors
from pipeline.wheel.demangle import plain_name
from pipeline.wheel.facts import Binary, Code, Fatbin


class Coverage(NamedTuple):
    verdict: Verdict
    need: Need | None
    """None where nothing runs."""


class Missing(NamedTuple):
    """How much of a wheel's device code a GPU cannot load."""

    fatbins: int
    of: int
    """All the fatbins that hold kernels."""
    kernels: tuple[str, ...]
    """Names with no template arguments, each once."""


def loadable(fatbin: Fatbin, gpu: Capability) -> list[Code]:
    """The entries that the driver chooses among: it takes PTX only where no cubin will do."""
    codes = [code for code in fatbin.codes if code.runs_on(gpu)]
    return [code for code in codes if code.kind == "cubin"] or codes


def general(binary: Binary) -> Sequence[Fatbin]:
    """The fatbins that every GPU needs. Specialisations are only such beside general ones."""
    fatbins = binary.device.fatbins
    return [fatbin for fatbin in fatbins if not fatbin.special] or fatbins


def unloadable(binary: Binary, gpu: Capability) -> list[Fatbin]:
    return [fatbin for fatbin in general(binary) if not loadable(fatbin, gpu)]


def left_out_on(fatbin: Fatbin, gpu: Capability) -> Sequence[str]:
    """The kernels that are not in the entry that the driver loads there, which is the newest."""
    codes = loadable(fatbin, gpu) if fatbin.left_out else []
    return fatbin.left_out.get(max(codes), ()) if codes else ()


def missing_on(binaries: Sequence[Binary], gpu: Capability) -> Missing:
    short = [unloadable(binary, gpu) for binary in binaries]
    symbols = (name for fatbins in short for fatbin in fatbins for name in fatbin.kernels)
    return Missing(
        sum(map(len, short)),
        sum(len(binary.device.fatbins) for binary in binaries),
        tuple(dict.fromkeys(map(plain_name, symbols))),
    )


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
            verdicts.append(Verdict.NATIVE if codes[0].kind == "cubin" else Verdict.JIT)
            needs.append(min(code_need(fatbin, code) for code in codes))
        elif kind in required:
            verdicts.append(Verdict.NONE)
    return Coverage(combine(verdicts), highest([*needs, library_need(binary)]) if needs else None)


def highest(needs: Iterable[Need | None]) -> Need | None:
    return max(filter(None, needs), default=None)


def best(alternatives: Iterable[Coverage]) -> Coverage:
    return min(alternatives, key=lambda each: (each.verdict.rank, each.need or ()))
