"""Whether the device code is there, for every GPU that was promised."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from pipeline.cuda.arch import TEGRA, Arch, Capability
from pipeline.cuda.gpus import GPU_NAMES, describe_gpu
from pipeline.gate.coverage import best, general, loadable
from pipeline.gate.findings import Finding, Severity, listed
from pipeline.gate.subject import Subject, cuda_major_in, path_matches
from pipeline.wheel.demangle import demangle
from pipeline.wheel.facts import Binary, Fatbin

_RULE = "arch-missing"
_KINDS = ("cubin", "ptx")


def arch_missing(subject: Subject) -> Iterator[Finding]:
    """One translation unit built without a GPU fails at its first launch there, with error 209."""
    expect = subject.expect
    demanded = {*expect.gpus, *(arch.capability for arch in expect.archs.all)}
    if demanded and not subject.device_choices and not expect.device_code:
        yield Finding(
            _RULE,
            "error",
            subject.wheel.file,
            f"the wheel has no kernels, so none for {listed(map(describe_gpu, sorted(demanded)))}",
            "see in the build's log whether it found nvcc, or fell back to the CPU",
        )
    for pattern in expect.alternatives:
        if not any(path_matches(binary.path, pattern) for binary in subject.wheel.binaries):
            message = f"no library matches {pattern}, which is given as alternatives"
            yield Finding(_RULE, "note", subject.wheel.file, message, "correct the pattern")
    for choice in subject.device_choices:
        failed: set[Capability] = set()
        for arch in expect.archs.cubin:
            found = _unless_one_passes([_cubin(binary, arch) for binary in choice])
            failed |= {arch.capability for _ in found}
            yield from found
        for arch in expect.archs.ptx:
            yield from _unless_one_passes([_ptx(binary, arch) for binary in choice])
        counted = {gpu: _counted(subject, choice, gpu) for gpu in subject.gpus}
        for gpu in sorted(set(expect.gpus) - failed):
            yield from _gpu(subject, counted[gpu], gpu)
        for binary in choice:
            mine = [gpu for gpu in subject.gpus if counted[gpu] is binary and gpu not in TEGRA]
            others = [gpu for gpu in mine if gpu not in demanded and gpu >= min(GPU_NAMES)]
            yield from _partial(subject, binary, others, "note" if demanded else "warning")
            yield from _special(subject, binary, [g for g in mine if g in demanded or not demanded])


def no_device_code(subject: Subject) -> Iterator[Finding]:
    """A build that half finds its toolkit falls back to the CPU, exits 0, and is published."""
    rule, wanted = "no-device-code", subject.expect.device_code
    holders = [binary for binary in subject.wheel.binaries if binary.device]
    if wanted and not holders:
        names = listed(binary.name for binary in subject.wheel.binaries)
        yield Finding(
            rule,
            "error",
            subject.wheel.file,
            f"this CUDA wheel has no device code: no kernel in {names or 'it, and no binary'}",
            "see in the build's log whether it found nvcc, or fell back to the CPU;"
            " if it rightly has no kernels, set expect: {device-code: off}",
        )
    if wanted is None and not holders and cuda_major_in(subject.label):
        message = f"the wheel is labelled {subject.label}, and has no kernels"
        fix = "if it should have some, see whether its build fell back to the CPU"
        yield Finding(rule, "warning", subject.wheel.file, message, fix)
    for binary in holders if wanted is False else ():
        message = f"{binary.name} holds device code, and this wheel is to have none"
        yield Finding(rule, "error", binary.path, message, "turn CUDA off in this flavor's build")
    loose = [
        m.path for m in subject.wheel.members if m.path.endswith((".cubin", ".fatbin", ".ptx"))
    ]
    if loose:
        message = f"unchecked: device code in {len(loose)} files that the program loads by itself"
        yield Finding(rule, "note", loose[0], message, "test it on a GPU")


def _counted(subject: Subject, choice: Sequence[Binary], gpu: Capability) -> Binary:
    coverages = [subject.by_binary[binary.path][gpu] for binary in choice]
    return choice[coverages.index(best(coverages))]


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
    unloadable = [fatbin for fatbin in general(binary) if not loadable(fatbin, gpu)]
    no_cubin = [f for f in general(binary) if not any(c.kind == "cubin" for c in loadable(f, gpu))]
    if unloadable:
        finding = _cannot_run(binary, unloadable, [gpu], "error")
        return replace(finding, archs=(arch,), kernels=_all_kernels(binary, no_cubin))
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
    if verdict in ("partial", "none"):
        short = [fatbin for fatbin in general(binary) if not loadable(fatbin, gpu)]
        yield _cannot_run(binary, short, [gpu], "error")
    elif verdict == "jit":
        slow = [f for f in binary.device.fatbins if any(c.kind == "ptx" for c in loadable(f, gpu))]
        text = f"runs on {describe_gpu(gpu)} only by JIT, so its first launches will be slow"
        yield _finding("warning", binary, slow, [Arch(gpu)], text, f"add {gpu} to its archs")


def _partial(
    subject: Subject, binary: Binary, gpus: Sequence[Capability], severity: Severity
) -> Iterator[Finding]:
    """Nobody asked for these GPUs, but the wheel will seem to work there, and then fail."""
    shorts = {}
    for gpu in gpus:
        if subject.coverage[gpu].verdict == "partial":
            short = [fatbin for fatbin in general(binary) if not loadable(fatbin, gpu)]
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
        if subject.by_binary[binary.path][gpu].verdict in ("native", "jit")
        and not all(loadable(fatbin, gpu) for fatbin in special)
    ]
    if short:
        unused = [f for f in special if not all(loadable(f, gpu) for gpu in short)]
        text = (
            f"has specialised code that does not load on {listed(map(describe_gpu, short))}:"
            f" {_count(binary, unused)} only a or f targets"
        )
        fix = "none is needed if the host code checks the GPU before it launches these kernels"
        yield _finding("warning", binary, unused, list(map(Arch, short)), text, fix)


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
    kernels = _all_kernels(binary, fatbins)
    return Finding(_RULE, severity, binary.path, message, fix, tuple(archs), kernels)


def _all_kernels(binary: Binary, fatbins: Sequence[Fatbin]) -> tuple[str, ...] | None:
    if binary.device.complete and all(len(f.kernels) == f.kernel_count for f in fatbins):
        return tuple(name for fatbin in fatbins for name in fatbin.kernels)
    return None
