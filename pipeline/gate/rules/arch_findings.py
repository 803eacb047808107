"""Write the findings of `arch-missing` that name fatbins, their kernels and their targets."""

from collections.abc import Sequence

from pipeline.cuda.arch import Arch, Capability
from pipeline.cuda.gpus import describe_gpu
from pipeline.formatting import join_names
from pipeline.gate.coverage import kernels_in
from pipeline.gate.findings import Finding, Severity
from pipeline.wheel.demangle import demangle
from pipeline.wheel.facts import Binary, Fatbin

RULE = "arch-missing"
_MAX_EXAMPLES = 4


def cannot_run_finding(
    severity: Severity, binary: Binary, unloadable: Sequence[Fatbin], gpus: Sequence[Capability]
) -> Finding:
    """Report that some fatbins have no code for these GPUs."""
    pronoun = "it" if len(gpus) == 1 else "them"
    problem = (
        f"cannot run on {describe_gpus(gpus)}:"
        f" {fatbins_have(binary, unloadable)} no code for {pronoun}"
    )
    archs = [Arch(gpu) for gpu in gpus]
    return fatbin_finding(severity, binary, unloadable, archs, problem, _fix(unloadable, gpus))


def fatbin_finding(
    severity: Severity,
    binary: Binary,
    fatbins: Sequence[Fatbin],
    archs: Sequence[Arch],
    problem: str,
    fix: str,
) -> Finding:
    """Report a problem with some fatbins. `problem` continues a sentence after the file's name."""
    first, *others = _example_kernels(fatbins)
    message = f"{binary.name} {problem}\nfirst: {first}  has {_targets_text(fatbins[0])}"
    if others:
        message += f"\nalso:  {', '.join(others)}"
    return Finding(RULE, severity, binary.path, message, fix, tuple(archs), kernels_in(fatbins))


def fatbins_have(binary: Binary, fatbins: Sequence[Fatbin]) -> str:
    """Return the start of a sentence, such as `3 of 41 fatbins have`."""
    total = len(binary.device.fatbins)
    if len(fatbins) == total:
        return "its fatbins have"
    verb = "has" if len(fatbins) == 1 else "have"
    return f"{len(fatbins)} of {total} fatbins {verb}"


def describe_gpus(gpus: Sequence[Capability]) -> str:
    return join_names(describe_gpu(gpu) for gpu in gpus)


def _fix(unloadable: Sequence[Fatbin], gpus: Sequence[Capability]) -> str:
    if all(_is_compiled_but_empty(fatbin, gpus[0]) for fatbin in unloadable):
        return "move the #if __CUDA_ARCH__ into the kernel's body, unless the host checks the GPU"
    fix = f"add {join_names(gpus, 12)} to that target's archs"
    ptx = [code for code in unloadable[0].codes if code.kind == "ptx"]
    if ptx:
        fix += f"; {ptx[0]} PTX does not run on {gpus[0]}"
    return fix


def _is_compiled_but_empty(fatbin: Fatbin, gpu: Capability) -> bool:
    """Return whether the file was compiled for the GPU, but its source left out every kernel."""
    return any(code.runs_on(gpu) for code in fatbin.empty)


def _example_kernels(fatbins: Sequence[Fatbin]) -> list[str]:
    """Name a few of the kernels.

    Take the first kernel of each fatbin, then the second, and so on. That shows how much of the
    project is affected.
    """
    names = []
    for position in range(_MAX_EXAMPLES):
        for fatbin in fatbins[:_MAX_EXAMPLES]:
            if position < len(fatbin.kernels):
                names.append(demangle(fatbin.kernels[position]))
    return list(dict.fromkeys(names))[:_MAX_EXAMPLES]


def _targets_text(fatbin: Fatbin) -> str:
    """List a fatbin's cubins and then its PTX, as in `sm_80 sm_90, compute_90`."""
    parts = []
    for kind in ("cubin", "ptx"):
        targets = dict.fromkeys(str(code) for code in fatbin.codes if code.kind == kind)
        if targets:
            parts.append(" ".join(targets))
    return ", ".join(parts)
