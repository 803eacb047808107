"""Choose the best wheel of a project for one target. This module does no I/O.

`pipeline install` and the front page both call `decide`, so they always agree.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pipeline.cuda.coverage import Verdict
from pipeline.cuda.drivers import format_driver
from pipeline.cuda.toolkits import CudaVersion
from pipeline.install.candidate import Candidate
from pipeline.install.fit.driver import needs_unknown_driver, required_driver
from pipeline.install.fit.obstacle import Obstacle, ObstacleKind
from pipeline.install.fixes import Fix, find_fixes
from pipeline.install.gpu_options import AARCH64_ONLY
from pipeline.install.rank import explain_lower_rank, rank_wheel, worst_verdict
from pipeline.install.survey import Survey, Surveyor
from pipeline.machine.gpus import one_per_capability
from pipeline.machine.target import Target

NO_CUDA_WHEEL = "this is a CPU wheel, because there is no CUDA wheel"
NO_GPU_VISIBLE = (
    "this is the CPU wheel, because no NVIDIA GPU is visible; "
    "to install for a machine with a GPU, give --gpu and --driver"
)

# A user could get past these obstacles by changing their environment or machine.
_REMOVABLE = (
    ObstacleKind.DRIVER,
    ObstacleKind.TORCH,
    ObstacleKind.PYTHON,
    ObstacleKind.SYSTEM,
    ObstacleKind.GPU,
)
# Nothing gets past these obstacles, so a wheel's other obstacles are not worth listing.
_FINAL = (ObstacleKind.YANKED, ObstacleKind.PLATFORM)


@dataclass(frozen=True)
class Rejection:
    """A wheel that was not chosen, and why."""

    candidate: Candidate
    reasons: tuple[str, ...]
    fix: str | None = None
    """None if the wheel would run, but a better one was chosen."""
    kind: ObstacleKind | None = None
    """The kind of the wheel's hardest obstacle."""

    @property
    def reason(self) -> str:
        return "; and ".join(self.reasons)


@dataclass(frozen=True)
class Choice:
    candidate: Candidate | None
    """The chosen wheel. None if no wheel fits."""
    rejected: tuple[Rejection, ...]
    """All other wheels: first those that would run, then the rest, closest to fitting first."""
    notes: tuple[str, ...] = ()
    """Warnings about the chosen wheel."""
    fix: str | None = None
    """If no wheel fits, this is the smallest change that would make one fit."""


@dataclass(frozen=True)
class Decision:
    """A `Choice` without the list of rejected wheels, which is slow to make."""

    candidate: Candidate | None
    notes: tuple[str, ...] = ()
    fixes: tuple[Fix, ...] = ()
    """If no wheel fits, each of these would make one fit. The smallest comes first."""


def pick(candidates: Sequence[Candidate], target: Target, prereleases: bool = False) -> Choice:
    """Choose the newest wheel that will run on `target`. All candidates are of one project."""
    survey = Surveyor(candidates).survey(target, prereleases)
    decision = decide(survey)

    rejected = []
    fitting = survey.fitting_best_first()
    for candidate in fitting[1:]:
        why = explain_lower_rank(rank_wheel(candidate, target), rank_wheel(fitting[0], target))
        rejected.append(Rejection(candidate, (f"would run, but {why}",)))
    for candidate in survey.blocked_closest_first():
        rejected.append(reject(candidate, survey.obstacles(candidate)))

    fix = "; or ".join("; and ".join(fix.steps) for fix in decision.fixes)
    return Choice(decision.candidate, tuple(rejected), decision.notes, fix or None)


def decide(survey: Survey) -> Decision:
    """Choose the best wheel that fits. If none does, find the fixes."""
    fitting = survey.fitting_best_first()
    if not fitting:
        return Decision(None, fixes=find_fixes(survey))

    best, *runners_up = fitting
    target = survey.target
    if best.cuda:
        notes = list(_cuda_wheel_notes(best, best.cuda, target))
    elif best.is_pure:
        notes = []
    else:
        notes = list(_cpu_wheel_notes(target, survey.has_cuda_wheels))
    notes += _note_older_wheel_with_cubins(best, runners_up, target)
    notes += _note_newer_wheel(best, survey)
    return Decision(best, tuple(notes))


def reject(candidate: Candidate, obstacles: Sequence[Obstacle]) -> Rejection:
    hardest_first = sorted(obstacles, key=lambda obstacle: obstacle.kind, reverse=True)
    hardest = hardest_first[0]
    listed = [hardest] if hardest.kind in _FINAL else hardest_first
    reasons = tuple(obstacle.reason for obstacle in listed)
    fix = "; and ".join(dict.fromkeys(obstacle.fix for obstacle in listed))
    if hardest.rebuild:
        fix += f"; or {hardest.rebuild}"
    return Rejection(candidate, reasons, fix, hardest.kind)


def _cpu_wheel_notes(target: Target, has_cuda_wheels: bool) -> Iterator[str]:
    if target.gpus:
        yield f"{NO_CUDA_WHEEL} for {target.platform}"
    elif has_cuda_wheels and target.system == "Linux" and not target.cpu_wanted:
        yield NO_GPU_VISIBLE


def _cuda_wheel_notes(candidate: Candidate, cuda: CudaVersion, target: Target) -> Iterator[str]:
    compatibility = candidate.compatibility
    for gpu in one_per_capability(target.gpus):
        verdict = compatibility.support_for(gpu.capability).verdict
        if verdict is Verdict.JIT:
            yield (
                f"this wheel runs on {gpu} through PTX, "
                "which the driver compiles at the first launch"
            )
        elif verdict is Verdict.PARTIAL:
            yield f"the maintainers left some kernels out for {gpu}"
        if gpu.capability in AARCH64_ONLY and target.machine != "aarch64":
            yield f"{gpu} is in an aarch64 machine, but this wheel was chosen for {target.machine}"
        if compatibility.has_device_code and gpu.capability not in compatibility.gpus:
            yield (
                f"this wheel was not checked for {gpu} when it was released; "
                "`pipeline verify --gpu` checks each kernel"
            )

    if needs_unknown_driver(candidate, target):
        yield f"your driver was not checked, because CUDA {cuda} is newer than this tool"
    elif not target.driver:
        needed = required_driver(candidate, target)
        if needed:
            yield (
                f"this wheel needs driver {format_driver(needed)} or newer, "
                "and your driver version is unknown"
            )

    torch_cuda = target.torch.cuda if target.torch else None
    if torch_cuda and torch_cuda.major != cuda.major:
        yield f"this wheel uses CUDA {cuda.major}, but your torch uses CUDA {torch_cuda.major}"


def _note_older_wheel_with_cubins(
    best: Candidate, runners_up: Sequence[Candidate], target: Target
) -> list[str]:
    """If the chosen wheel runs through PTX, name the best wheel that has cubins instead."""
    if worst_verdict(best, target) is not Verdict.JIT:
        return []
    for candidate in runners_up:
        if worst_verdict(candidate, target) is Verdict.NATIVE:
            return [f"the older {candidate.version} has cubins for it"]
    return []


def _note_newer_wheel(best: Candidate, survey: Survey) -> list[str]:
    """Name the newer wheel that is closest to fitting, and say why it does not fit."""
    closest = survey.closest(among=survey.surveyor.newer_than(best))
    if not closest:
        return []
    obstacles = survey.obstacles(closest)
    only_yanked = [obstacle.kind for obstacle in obstacles] == [ObstacleKind.YANKED]
    if obstacles[0].kind not in _REMOVABLE and not only_yanked:
        return []
    return [f"the newer {closest.version} {reject(closest, obstacles).reason}"]
