"""Sum up where a wheel runs, from what the gate has read."""

from collections.abc import Iterable

from packaging.version import Version

from pipeline.compatibility import Compatibility, GpuSupport
from pipeline.cuda.arch import Arch, Archs
from pipeline.cuda.drivers import Need
from pipeline.gate.rules.linux import newest_glibc
from pipeline.gate.rules.torch import bound_torch
from pipeline.gate.subject import Subject
from pipeline.wheel.facts import Binary


def find_compatibility(subject: Subject) -> Compatibility:
    wheel = subject.wheel
    gpus = {}
    for gpu, coverage in subject.coverage.items():
        gpus[gpu] = GpuSupport(coverage.verdict, _known_driver(coverage.need))
    glibc = newest_glibc(subject.elves)
    torch = bound_torch(subject)
    return Compatibility(
        tags=frozenset(wheel.tags),
        targets=targets_in(wheel.binaries),
        gpus=gpus,
        min_driver=_known_driver(subject.lowest_need),
        cuda_major=subject.cuda_major,
        glibc=Version(glibc) if glibc else None,
        torch=Version(torch) if torch else None,
        features=_checked_features(subject),
        requires=tuple(wheel.metadata.requires),
        requires_python=wheel.metadata.requires_python,
    )


def targets_in(binaries: Iterable[Binary]) -> Archs:
    """Return every cubin and PTX target that occurs in these binaries."""
    cubin: set[Arch] = set()
    ptx: set[Arch] = set()
    for binary in binaries:
        cubin.update(binary.device.cubin)
        ptx.update(binary.device.ptx)
    return Archs(tuple(sorted(cubin)), tuple(sorted(ptx)))


def _known_driver(need: Need | None) -> Version | None:
    return need.driver if need and not need.unknown else None


def _checked_features(subject: Subject) -> dict[str, bool]:
    """Say which features are on. A feature whose probe has not been run is left out."""
    with_probe = {name for name, _ in subject.expect.probes}
    unchecked = with_probe - subject.probed.keys()
    return {name: bool(proof) for name, proof in subject.proofs.items() if name not in unchecked}
