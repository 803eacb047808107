"""Whether the device code is there, for every GPU that was promised."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from pipeline.cuda.arch import TEGRA, Arch, Capability
from pipeline.cuda.coverage import Verdict
from pipeline.cuda.gpus import GPU_NAMES, describe_gpu
from pipeline.gate.coverage import general, left_out_on, loadable, unloadable
from pipeline.gate.findings import Finding, Severity, listed
from pipeline.gate.subject import Subject, path_matches
from pipeline.gate.suppliers import cuda_packages
from pipeline.wheel.demangle import demangle, plain_name
from pipeline.wheel.facts import Binary, Fatbin

_RULE = "arch-missing"
_KINDS = ("cubin", "ptx")
_HOST_CHECKS = "none is needed if the host code checks the GPU before it launches these kernels"


def arch_missing(subject: Subject) -> Iterator[Finding]:
    """One translation unit built without a GPU fails at its first launch there, with error 209."""
    expect, demanded = subject.expect, subject.demanded
    if demanded and not subject.device_choices and not expect.device_code:
        yield _no_kernels(subject)
    yield from _alternatives(subject)
    for choice in subject.device_choices:
        failed: set[Capability] = set()
        for arch in expect.archs.cubin:
            found = _unless_one_passes([_cubin(binary, arch) for binary in choice])
            failed |= {arch.capability for _ in found}
            yield from found
        for arch in expect.archs.ptx:
            yield from _unless_one_passes([_ptx(binary, arch) for binary in choice])
        counted = {gpu: subject.counted(choice, gpu) for gpu in subject.gpus}
        for gpu in sorted(set(expect.gpus) - failed):
            yield from _gpu(subject, counted[gpu], gpu)
        for binary in choice:
            mine = [gpu for gpu in subject.gpus if counted[gpu] is binary and gpu not in TEGRA]
            others = [gpu for gpu in mine if gpu not in demanded and gpu >= min(GPU_NAMES)]
            yield from _partial(subject, binary, others, "note" if demanded else "warning")
            yield from _special(subject, binary, [g for g in mine if g in demanded or not demanded])
            yield from _left_out(binary, [gpu for gpu in mine if gpu in demanded])


def _no_kernels(subject: Subject) -> Finding:
    gpus = listed(map(describe_gpu, sorted(subject.demanded)))
    message = f"the wheel has no kernels, so none for {gpus}"
    fix = "see in the build's log whether it found nvcc, or fell back to the CPU"
    if any(binary.device.unchecked for binary in subject.wheel.binaries):
        message = f"the wheel has no kernels that can be checked, so none is known for {gpus}"
        fix = "test it on that GPU"
    elif packages := cuda_packages(subject):
        message += f"; they may be in a package that it requires: {listed(packages)}"
        fix = f"ask about that package, as in: pipeline verify {packages[0]}==VERSION --gpu ..."
    return Finding(_RULE, "error", subject.wheel.file, message, fix)


def _alternatives(subject: Subject) -> Iterator[Finding]:
    for pattern in subject.expect.alternatives:
        if not any(path_matches(binary.path, pattern) for binary in subject.wheel.binaries):
            message = f"no library matches {pattern}, which is given as alternatives"
            yield Finding(_RULE, "note", subject.wheel.file, message, "correct the pattern")
    for pattern, group in subject.recognised.items():
        if any(binary.device for binary in group):
            message = (
                f"the {len(group)} libraries {pattern} differ only in their CUDA version, so"
                " they are taken as alternatives: the best one counts for each GPU"
            )
            fix = "none, if the package loads one; if it loads all, name each in --alternatives"
            first, *others = (binary.path for binary in group)
            yield Finding(_RULE, "note", first, message, fix, also_in=tuple(others))


def _unless_one_passes(results: Sequence[Finding | None]) -> list[Finding]:
    found = list(filter(None, results))
    if len(found) < len(results):
        return []
    if len(found) > 1:
        return [
            replace(found[-1], message=f"{found[-1].message}\nno alternative to it does either")
        ]
    return found


def _cubin(binary: Binary, arch: Arch) -> Finding | None:
    gpu = arch.capability
    fix = f"add {arch} to that target's archs"
    short = unloadable(binary, gpu)
    no_cubin = [f for f in general(binary) if not any(c.kind == "cubin" for c in loadable(f, gpu))]
    if short:
        finding = _cannot_run(binary, short, [gpu], "error")
        return replace(finding, archs=(arch,), kernels=_kernels(no_cubin))
    if no_cubin:
        text = f"has no cubin for {describe_gpu(gpu)}: {_count(binary, no_cubin)} only PTX for it"
        return _finding("error", binary, no_cubin, [arch], text, f"{fix}, as a real arch")
    held = binary.device.cubin
    if arch in held or (not arch.suffix and gpu in (each.capability for each in held)):
        return None
    text = f"runs on {describe_gpu(gpu)}, but lacks the sm_{arch.name} cubin that was promised"
    return _finding("error", binary, general(binary), [arch], text, fix)


def _ptx(binary: Binary, arch: Arch) -> Finding | None:
    def serves(fatbin: Fatbin) -> bool:
        found = (code.arch for code in fatbin.codes if code.kind == "ptx")
        return any(
            each == arch or (not each.suffix and each.ptx_runs_on(arch.capability))
            for each in found
        )

    short = [fatbin for fatbin in general(binary) if not serves(fatbin)]
    if not short and arch in binary.device.ptx:
        return None
    text = f"lacks the compute_{arch.name} PTX that was promised, for GPUs from {arch} on"
    if short:
        text += f": {_count(binary, short)} none that serves them"
    fix = f"add {arch}+PTX to that target's archs"
    return _finding("error", binary, short or general(binary), [arch], text, fix)


def _gpu(subject: Subject, binary: Binary, gpu: Capability) -> Iterator[Finding]:
    verdict = subject.by_binary[binary.path][gpu].verdict
    if not verdict.runs:
        short = unloadable(binary, gpu)
        yield _cannot_run(binary, short, [gpu], "error")
    elif verdict is Verdict.JIT:
        slow = [f for f in binary.device.fatbins if any(c.kind == "ptx" for c in loadable(f, gpu))]
        text = f"runs on {describe_gpu(gpu)} only by JIT, so its first launches will be slow"
        yield _finding("warning", binary, slow, [Arch(gpu)], text, f"add {gpu} to its archs")


def _partial(
    subject: Subject, binary: Binary, gpus: Sequence[Capability], severity: Severity
) -> Iterator[Finding]:
    """Nobody asked for these GPUs, but the wheel will seem to work there, and then fail."""
    shorts = {}
    for gpu in gpus:
        if subject.coverage[gpu].verdict is Verdict.PARTIAL:
            short = unloadable(binary, gpu)
            if short:
                shorts[gpu] = short
    same: dict[tuple[int, ...], list[Capability]] = defaultdict(list)
    for gpu, short in shorts.items():
        same[tuple(map(id, short))].append(gpu)
    for group in same.values():
        yield _cannot_run(binary, shorts[group[0]], group, severity)


def _special(subject: Subject, binary: Binary, gpus: Sequence[Capability]) -> Iterator[Finding]:
    fatbins = binary.device.fatbins
    special = [f for f in fatbins if f.special] if len(general(binary)) < len(fatbins) else []
    short = [
        gpu
        for gpu in gpus
        if subject.by_binary[binary.path][gpu].verdict.runs
        and not all(loadable(fatbin, gpu) for fatbin in special)
    ]
    if short:
        unused = [f for f in special if not all(loadable(f, gpu) for gpu in short)]
        text = (
            f"has specialised code that does not load on {listed(map(describe_gpu, short))}:"
            f" {_count(binary, unused)} only a or f targets"
        )
        yield _finding("warning", binary, unused, list(map(Arch, short)), text, _HOST_CHECKS)


def _left_out(binary: Binary, gpus: Sequence[Capability]) -> Iterator[Finding]:
    """NCCL has its FP8 kernels only from sm_90 on, and its host code checks the GPU."""
    kernels: dict[str, None] = {}
    short: dict[Capability, None] = {}
    for gpu in gpus:
        for fatbin in binary.device.fatbins:
            if names := left_out_on(fatbin, gpu):
                kernels |= dict.fromkeys(names)
                short[gpu] = None
    if kernels:
        message = (
            f"{binary.name} has kernels that its source leaves out for"
            f" {listed(map(describe_gpu, short))}, with #if __CUDA_ARCH__"
            f"\nleft out: {listed(map(plain_name, kernels))}"
        )
        archs = tuple(map(Arch, short))
        yield Finding(_RULE, "warning", binary.path, message, _HOST_CHECKS, archs, tuple(kernels))


def _cannot_run(
    binary: Binary, short: Sequence[Fatbin], gpus: Sequence[Capability], severity: Severity
) -> Finding:
    text = (
        f"cannot run on {listed(map(describe_gpu, gpus))}:"
        f" {_count(binary, short)} no code for {'it' if len(gpus) == 1 else 'them'}"
    )
    fix = f"add {listed(gpus, 12)} to that target's archs"
    if ptx := [code for code in short[0].codes if code.kind == "ptx"]:
        fix += f"; {ptx[0]} PTX does not run on {gpus[0]}"
    if all(any(code.runs_on(gpus[0]) for code in fatbin.empty) for fatbin in short):
        fix = "move the #if __CUDA_ARCH__ into the kernel's body, unless the host checks the GPU"
    return _finding(severity, binary, short, list(map(Arch, gpus)), text, fix)


def _count(binary: Binary, some: Sequence[Fatbin]) -> str:
    total = len(binary.device.fatbins)
    if len(some) == total:
        return "its fatbins have"
    return f"{len(some)} of {total} fatbins {'has' if len(some) == 1 else 'have'}"


def _finding(
    severity: Severity,
    binary: Binary,
    fatbins: Sequence[Fatbin],
    archs: Sequence[Arch],
    text: str,
    fix: str,
) -> Finding:
    # One kernel of each fatbin, and then a second of each, shows how far the trouble reaches.
    symbols = [name for at in range(4) for f in fatbins[:4] for name in f.kernels[at : at + 1]]
    first, *more = list(dict.fromkeys(map(demangle, symbols)))[:4]
    held = ", ".join(
        filter(
            None,
            (
                " ".join(dict.fromkeys(str(c) for c in fatbins[0].codes if c.kind == k))
                for k in _KINDS
            ),
        )
    )
    message = f"{binary.name} {text}\nfirst: {first}  has {held}"
    if more:
        message += f"\nalso:  {', '.join(more)}"
    return Finding(_RULE, severity, binary.path, message, fix, tuple(archs), _kernels(fatbins))


def _kernels(fatbins: Sequence[Fatbin]) -> tuple[str, ...]:
    return tuple(name for fatbin in fatbins for name in fatbin.kernels)
