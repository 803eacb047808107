"""Whether the wheel agrees with the driver and the CUDA version that it is for."""

import re
from collections.abc import Iterator

from packaging.version import Version

from pipeline.cuda.arch import TEGRA, Arch, Capability
from pipeline.cuda.coverage import Verdict
from pipeline.cuda.drivers import Need, gpu_need, spell_driver
from pipeline.cuda.gpus import describe_gpu
from pipeline.cuda.libraries import (
    NVIDIA_LIBRARIES,
    cuda_majors,
    is_driver,
    is_torch,
    nvidia_library,
    plain_soname,
)
from pipeline.cuda.toolkits import TOOLKITS, CudaVersion
from pipeline.gate.coverage import code_need, highest
from pipeline.gate.findings import Finding, Severity, listed
from pipeline.gate.subject import Subject, cuda_major_in
from pipeline.wheel.facts import Binary

# Their names lost the -cuNN suffix with CUDA 13.
_UNSUFFIXED = {each.package(13) for each in NVIDIA_LIBRARIES.values() if each.in_toolkit}


def driver(subject: Subject) -> Iterator[Finding]:
    """PTX from a toolkit newer than the driver fails with error 222, though its cubins run."""
    expect = subject.expect
    have = expect.driver or _implied_driver(subject)
    if have is None:
        for need in {c.need for c in subject.coverage.values() if c.need and c.need.unknown}:
            message = f"unchecked: the driver that the wheel needs is {need}: {need.cause}"
            yield Finding("driver", "note", subject.wheel.file, message, "update this tool")
        return
    demanded = {*expect.gpus, *(arch.capability for arch in expect.archs.cubin)}
    # By member and need: the archs that have that need, and whether any of them was promised.
    short: dict[tuple[str, Need], dict[Arch, bool]] = {}
    if subject.host_need:
        short[subject.wheel.file, subject.host_need] = {}
    none_works = bool(subject.lowest_need and subject.lowest_need.met_by(have) is False)
    for choice in subject.device_choices:
        for gpu in subject.gpus:
            if gpu in demanded or (not demanded and gpu not in TEGRA):
                needs = _needs_on(subject, choice, gpu)
                if needs:
                    short.setdefault(needs, {})[Arch(gpu)] = gpu in demanded or none_works
        for arch in expect.archs.ptx:
            if found := [(n, b.path) for b in choice if (n := _ptx_need(b, arch))]:
                short.setdefault(min(found)[::-1], {})[arch] = True
    for gpu in expect.gpus:
        # Only for a GPU that was named: a recipe's driver is a promise about its older GPUs too.
        first_driver = gpu_need(gpu)
        if expect.driver and first_driver and first_driver.met_by(have) is False:
            message = f"{describe_gpu(gpu)} needs driver {first_driver}, whatever the wheel"
            fix = "ask about the driver that the GPU's machine has"
            yield Finding("driver", "error", subject.wheel.file, message, fix, (Arch(gpu),))
    for (path, need), archs in short.items():
        if (met := need.met_by(have)) is not True:
            promised = met is False and expect.driver and (not archs or any(archs.values()))
            yield _too_old("error" if promised else "warning", path, need, have, tuple(archs))


def _implied_driver(subject: Subject) -> Version | None:
    """A wheel for CUDA 13.0 is expected to work with the driver that came with CUDA 13.0."""
    job, match = subject.expect.job, re.search(r"(?<![a-z])cu\d{3}(?!\d)", subject.label)
    cuda = job.cuda if job else CudaVersion.parse(match[0]) if match else None
    return TOOLKITS[cuda].driver if cuda in TOOLKITS else None


def _needs_on(subject: Subject, choice: list[Binary], gpu: Capability) -> tuple[str, Need] | None:
    """Of the alternatives that run there, the one that asks least."""
    for verdicts in ((Verdict.NATIVE, Verdict.JIT), (Verdict.PARTIAL,)):
        found = [
            (coverage.need, binary.path)
            for binary in choice
            if (coverage := subject.by_binary[binary.path][gpu]).need
            and coverage.verdict in verdicts
        ]
        if found:
            return min(found)[::-1]
    return None


def _ptx_need(binary: Binary, arch: Arch) -> Need | None:
    return highest(
        code_need(fatbin, code)
        for fatbin in binary.device.fatbins
        for code in fatbin.codes
        if (code.kind, code.arch) == ("ptx", arch)
    )


def _too_old(
    severity: Severity, path: str, need: Need, have: Version, archs: tuple[Arch, ...]
) -> Finding:
    where = f" on {listed(describe_gpu(arch.capability) for arch in archs)}" if archs else ""
    who = path.rpartition("/")[2] if archs else "the wheel"
    doubt = "unchecked: " if need.met_by(have) is None else ""
    return Finding(
        "driver",
        severity,
        path,
        f"{doubt}{who} needs driver {need}{where}, and is to run with {spell_driver(have)}:"
        f" {need.cause}",
        "build with an older toolkit or library, add a cubin for that GPU, or promise a newer"
        " driver (expect.driver)",
        archs,
    )


def cuda_major(subject: Subject) -> Iterator[Finding]:
    """A cu13 wheel that links libcublas.so.12 cannot be imported where only CUDA 13 is."""
    rule, claimed, job = "cuda-major", subject.claimed_major, subject.expect.job
    labelled = cuda_major_in(subject.label) or cuda_major_in(subject.wheel.name)
    if job and job.cuda and labelled not in (None, claimed):
        message = f"the wheel's name says CUDA {labelled}, and its job is for CUDA {job.cuda}"
        yield Finding(rule, "error", subject.wheel.file, message, "use cu{cuda.major} in its label")
    for choice in subject.choices(subject.native):
        faults = [list(_major_faults(subject, binary)) for binary in choice]
        if all(faults):
            yield from faults[-1]
    for name, each in subject.requires.items():
        major = cuda_major_in(name) or (13 if name in _UNSUFFIXED else None)
        expected = claimed or subject.cuda_major
        if major and expected and (major != expected if cuda_major_in(name) else major > expected):
            several = {cuda_major_in(other) for other in subject.requires} >= {major, expected}
            yield Finding(
                rule,
                "error" if claimed and not several else "warning",
                f"{subject.wheel.metadata.folder}/METADATA",
                f"this CUDA {expected} wheel requires {each.requirement}, made for CUDA {major}",
                f"require its CUDA {expected} counterpart (requires.add and requires.remove)",
            )


def _major_faults(subject: Subject, binary: Binary) -> Iterator[Finding]:
    rule, claimed, job = "cuda-major", subject.claimed_major, subject.expect.job
    linked = {name: found for name in binary.needed if (found := cuda_majors(name))}
    fix = "build it against one toolkit, and label the wheel with that toolkit's version"
    if job and not job.cuda:
        if names := [n for n in binary.needed if is_driver(n) or nvidia_library(plain_soname(n))]:
            message = f"{binary.name} links {listed(names)}, in a wheel that is to need no CUDA"
            yield Finding(rule, "error", binary.path, message, "turn CUDA off in this flavor")
    elif claimed:
        compiled = max((fatbin.cuda_major or 0 for fatbin in binary.device.fatbins), default=0)
        if names := [name for name, majors in linked.items() if claimed not in majors]:
            other = max(linked[names[0]])
            message = (
                f"{binary.name} links {listed(names)}, of CUDA {other}, in a cu{claimed} wheel"
            )
            yield Finding(rule, "error", binary.path, message, fix)
        elif compiled not in (0, claimed):
            # Older code runs on a newer driver, so it is a fault only where we know the toolkit.
            fails = compiled > claimed or (job and ".libs/" not in binary.path)
            message = f"{binary.name} was compiled by CUDA {compiled}, in a cu{claimed} wheel"
            yield Finding(rule, "error" if fails else "warning", binary.path, message, fix)
    elif linked and not set.intersection(*map(set, linked.values())):
        message = f"{binary.name} mixes major versions of CUDA: it links {listed(linked)}"
        yield Finding(rule, "error", binary.path, message, fix)


def vendored_driver(subject: Subject) -> Iterator[Finding]:
    """A copy of libcuda matches no user's kernel module, and a stub of it fails with error 34.

    A second copy of torch's libraries registers every operator twice, and aborts the import.
    """
    rule = "vendored-driver"
    is_torch_itself = any(member.path == "torch/__init__.py" for member in subject.wheel.members)
    for binary in subject.native:
        names = {plain_soname(n.rpartition("/")[2]) for n in (binary.name, binary.soname or "")}
        fix = "leave it out: have the repair step exclude it"
        if any(map(is_driver, names)) or _is_libcuda(binary):
            # NVIDIA's development packages keep one, to link against, where no loader looks.
            aside = "/stubs/" in binary.path and subject.wheel.name.startswith("nvidia-")
            message = f"{binary.name} is the GPU driver's library, or a stub of it"
            yield Finding(rule, "note" if aside else "error", binary.path, message, fix)
        elif any(map(is_torch, names)) and not is_torch_itself and names != {"libshm.so"}:
            message = f"{binary.name} is one of torch's own libraries, which torch will load too"
            yield Finding(rule, "error", binary.path, message, f"{fix}, and require torch")
        for entry in binary.search:
            if entry.rstrip("/").endswith("/stubs") and any(map(is_driver, binary.needed)):
                message = f"{binary.name} looks for the driver among the toolkit's stubs: {entry}"
                fix = "link with -L for that folder, and not with -rpath"
                yield Finding(rule, "error", binary.path, message, fix)


def _is_libcuda(binary: Binary) -> bool:
    """Under any name: it defines the driver's functions, and has no way to pass the calls on."""
    defined = ("\ncuInit\n", "\ncuLaunchKernel\n", "\ncuDriverGetVersion\n")
    exports = f"\n{binary.exports}\n"
    return all(name in exports for name in defined) and "dlopen" not in binary.imports
