"""Choosing among a project's wheels. `install` and the front page both ask here. No I/O."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from packaging.version import Version

from pipeline.cuda.coverage import Verdict
from pipeline.cuda.drivers import spell_driver
from pipeline.install.candidate import Candidate
from pipeline.install.fit import Kind, Obstacle, driver_floor, needs_unknown_driver, obstacles
from pipeline.machine.gpus import distinct
from pipeline.machine.target import Target

_ASK_FOR_CPU = "give --gpu none for the CPU wheel"


class Merit(NamedTuple):
    """What makes one fitting wheel better than another, weightiest first."""

    version: Version
    date: str
    code: tuple[int, ...]
    build: int
    shares_cuda_with_torch: tuple[bool, bool]
    torch: Version
    old_driver_will_do: int
    cuda: tuple[int, ...]
    file: str


_WHY_LOST = {
    "version": "has a lower version",
    "date": "is older",
    "code": "has fewer cubins for your GPU",
    "build": "is an earlier build",
    "shares_cuda_with_torch": "has another CUDA than your torch",
    "torch": "is for an older torch",
    "old_driver_will_do": "needs a newer driver, and yours is not known",
    "cuda": "is for an older CUDA",
    "file": "is no better",
}


@dataclass(frozen=True)
class Rejection:
    candidate: Candidate
    reasons: tuple[str, ...]
    fix: str | None = None
    """None for a wheel that would run."""
    kind: Kind | None = None
    """Of its greatest obstacle."""

    @property
    def reason(self) -> str:
        return "; and ".join(self.reasons)


@dataclass(frozen=True)
class Choice:
    candidate: Candidate | None
    rejected: tuple[Rejection, ...]
    """Those that would run, then the others, the nearest to fitting first."""
    notes: tuple[str, ...] = ()
    """What the user should know of the chosen wheel."""
    fix: str | None = None
    """The smallest change that makes a wheel fit, when none does."""


def pick(candidates: Sequence[Candidate], target: Target, prereleases: bool = False) -> Choice:
    """The newest of one project's wheels that will run on `target`."""
    has_cuda = any(
        candidate.cuda for candidate in candidates if prereleases or not candidate.prerelease
    )
    merits = {candidate: _merit(candidate, target) for candidate in candidates}
    judged = {
        candidate: [
            *_standing(candidate, target, has_cuda, prereleases),
            *obstacles(candidate, target),
        ]
        for candidate in sorted(candidates, key=merits.__getitem__, reverse=True)
    }
    fitting = [candidate for candidate, found in judged.items() if not found]
    failing = sorted(
        (candidate for candidate in judged if judged[candidate]), key=lambda o: _cost(judged[o])
    )
    rejected = [_rejection(candidate, judged[candidate]) for candidate in failing]
    if not fitting:
        fix = rejected[0].fix if rejected else None
        cpu_fits = any([each.kind for each in found] == [Kind.CPU] for found in judged.values())
        if cpu_fits and fix != _ASK_FOR_CPU:
            fix = f"{fix}; or {_ASK_FOR_CPU}"
        return Choice(None, tuple(rejected), fix=fix)
    best, *others = fitting
    outranked = [Rejection(each, (_why_lost(merits[each], merits[best]),)) for each in others]
    notes = (*_caveats(best, target, has_cuda), *_alternatives(best, others, rejected, target))
    return Choice(best, (*outranked, *rejected), notes)


def code_for(candidate: Candidate, target: Target) -> Verdict | None:
    """`native`, `jit` or `partial`: how a fitting wheel runs on the GPU that it serves worst."""
    if not (target.gpus and candidate.cuda and candidate.compatibility.has_device_code):
        return None
    return max(_verdicts(candidate, target), key=lambda verdict: verdict.rank)


def _verdicts(candidate: Candidate, target: Target) -> list[Verdict]:
    return [candidate.compatibility.support_for(gpu.capability).verdict for gpu in target.gpus]


def _code(candidate: Candidate, target: Target) -> tuple[int, ...]:
    """Score each GPU's verdict, worst first. A higher score is better."""
    return tuple(sorted(-verdict.rank for verdict in _verdicts(candidate, target)))


def _merit(candidate: Candidate, target: Target) -> Merit:
    theirs = target.torch and target.torch.cuda
    same_major = bool(candidate.cuda and theirs and candidate.cuda.major == theirs.major)
    return Merit(
        Version(candidate.version.public),
        candidate.date,
        _code(candidate, target),
        candidate.build,
        (same_major, same_major and candidate.cuda == theirs),
        Version(candidate.torch or "0"),
        0 if target.driver else -(driver_floor(candidate, target) or Version("9999")).major,
        candidate.cuda or (),
        candidate.file,
    )


def _why_lost(loser: Merit, winner: Merit) -> str:
    lost_on = (name for name, a, b in zip(Merit._fields, loser, winner, strict=True) if a != b)
    return f"would run, but {_WHY_LOST[next(lost_on, 'file')]}"


def _standing(
    candidate: Candidate, target: Target, has_cuda: bool, prereleases: bool
) -> Iterator[Obstacle]:
    """Why a wheel is not to be taken even if it runs."""
    if candidate.yanked is not None:
        reason = f"was yanked: {candidate.yanked}" if candidate.yanked else "was yanked"
        yield Obstacle(Kind.YANKED, reason, "wait for the next release")
    if candidate.prerelease and not prereleases:
        yield Obstacle(Kind.PRERELEASE, "is a prerelease", "give --pre")
    if target.gpus and has_cuda and not candidate.cuda and target.system != "Darwin":
        yield Obstacle(Kind.CPU, "is a CPU wheel, and you have a GPU", _ASK_FOR_CPU)


def _cost(found: Sequence[Obstacle]) -> list[tuple[Kind, tuple[int, ...]]]:
    return sorted(((each.kind, each.size) for each in found), reverse=True)


def _rejection(candidate: Candidate, found: Sequence[Obstacle]) -> Rejection:
    found = sorted(found, key=lambda each: each.kind, reverse=True)
    if found[0].kind >= Kind.YANKED:
        found = found[:1]
    fix = "; and ".join(dict.fromkeys(each.fix for each in found))
    return Rejection(candidate, tuple(each.reason for each in found), fix, found[0].kind)


def _caveats(candidate: Candidate, target: Target, has_cuda: bool) -> Iterator[str]:
    if not candidate.cuda:
        if target.gpus:
            yield f"this is a CPU wheel: no CUDA wheel is on offer for {target.platform}"
        elif has_cuda and target.system == "Linux" and not target.cpu_wanted:
            yield (
                "this is the CPU wheel, because no NVIDIA GPU is visible; "
                "for a machine that has one, give --gpu and --driver"
            )
        return
    for gpu in distinct(target.gpus):
        verdict = candidate.compatibility.support_for(gpu.capability).verdict
        if verdict is Verdict.JIT:
            yield f"it runs on {gpu} through PTX, which the driver compiles at the first launch"
        elif verdict is Verdict.PARTIAL:
            yield f"its maintainers left some kernels out for {gpu}"
        if (
            candidate.compatibility.has_device_code
            and gpu.capability not in candidate.compatibility.gpus
        ):
            yield f"its release knew nothing of {gpu}; `pipeline verify --gpu` checks each kernel"
    if needs_unknown_driver(candidate, target):
        yield f"CUDA {candidate.cuda} is newer than this tool, which could not check the driver"
    elif not target.driver and (floor := driver_floor(candidate, target)):
        yield f"it needs driver {spell_driver(floor)} or newer, and no driver is known to check"
    theirs = target.torch and target.torch.cuda
    if theirs and theirs.major != candidate.cuda.major:
        yield f"it uses CUDA {candidate.cuda.major} and your torch uses CUDA {theirs.major}"


def _alternatives(
    best: Candidate, others: Sequence[Candidate], rejected: Sequence[Rejection], target: Target
) -> Iterator[str]:
    """The wheels that someone who gets `best` would want to hear of."""
    ours = _merit(best, target)
    if code_for(best, target) is Verdict.JIT:
        native = (each for each in others if code_for(each, target) is Verdict.NATIVE)
        if older := next(native, None):
            yield f"the older {older.version} has cubins for it"
    for each in rejected:
        within_reach = each.kind and Kind.DRIVER <= each.kind <= Kind.GPU
        comparable = bool(each.candidate.cuda) == bool(best.cuda) and not each.candidate.prerelease
        if within_reach and comparable and _merit(each.candidate, target)[:2] > ours[:2]:
            yield f"the newer {each.candidate.version} {each.reason}"
            return
