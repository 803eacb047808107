"""Find how far each wheel of a project is from fitting a target. This module does no I/O.

The front page asks about thousands of targets, which differ in a few fields. So each check runs
once for each value of the fields that it reads, and its results are reused.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from operator import attrgetter

from pipeline.install.candidate import Candidate
from pipeline.install.fit import CHECKS, run_check
from pipeline.install.fit.obstacle import Obstacle
from pipeline.install.fit.policy import can_use_cuda, check_policy
from pipeline.install.rank import rank_wheel
from pipeline.machine.target import Target

_Check = Callable[[Candidate, Target], Iterable[Obstacle]]
_READ_FIELDS = {check: attrgetter(*fields) for check, fields in CHECKS.items()}


@dataclass(frozen=True)
class _Results:
    """What one check says about each wheel, in the order of `Surveyor.candidates`."""

    obstacles: list[tuple[Obstacle, ...]]
    distances: list[int]


class Surveyor:
    """Checks the wheels of one project against any number of targets."""

    def __init__(self, candidates: Sequence[Candidate]) -> None:
        self.candidates = candidates
        self.positions = {candidate: position for position, candidate in enumerate(candidates)}
        self.unyanked = [candidate for candidate in candidates if candidate.yanked is None]
        self.unyanked_cpu_wheels = [candidate for candidate in self.unyanked if not candidate.cuda]
        self._cuda_wheels = [candidate for candidate in candidates if candidate.cuda]
        self._results: dict[Hashable, _Results] = {}
        self._surveys: dict[tuple[Target, bool], Survey] = {}
        self._newer: dict[Candidate, list[Candidate]] = {}

    def survey(self, target: Target, prereleases: bool) -> "Survey":
        survey = self._surveys.get((target, prereleases))
        if not survey:
            survey = self._surveys[target, prereleases] = self._make_survey(target, prereleases)
        return survey

    def _make_survey(self, target: Target, prereleases: bool) -> "Survey":
        has_cuda_wheels = any(prereleases or not wheel.prerelease for wheel in self._cuda_wheels)
        expects_cuda = has_cuda_wheels and can_use_cuda(target)
        policy = partial(check_policy, expects_cuda=expects_cuda, prereleases=prereleases)
        results = [self._run(policy, target, (expects_cuda, prereleases, target.from_form))]
        for check, read_fields in _READ_FIELDS.items():
            results.append(
                self._run(partial(run_check, check), target, (check, read_fields(target)))
            )
        distances = list(map(sum, zip(*(result.distances for result in results), strict=True)))
        return Survey(self, target, prereleases, has_cuda_wheels, results, distances)

    def newer_than(self, wheel: Candidate) -> list[Candidate]:
        """List the newer wheels of the same sort, CUDA or CPU, that are not prereleases."""
        if wheel not in self._newer:
            self._newer[wheel] = [
                other
                for other in self.candidates
                if not other.prerelease
                and bool(other.cuda) == bool(wheel.cuda)
                and (other.public_version, other.date) > (wheel.public_version, wheel.date)
            ]
        return self._newer[wheel]

    def _run(self, check: _Check, target: Target, key: Hashable) -> _Results:
        results = self._results.get(key)
        if results is None:
            obstacles = [tuple(check(candidate, target)) for candidate in self.candidates]
            results = self._results[key] = _Results(obstacles, list(map(_distance, obstacles)))
        return results


@dataclass(frozen=True)
class Survey:
    """How each wheel of a project stands with one target."""

    surveyor: Surveyor
    target: Target
    prereleases: bool
    has_cuda_wheels: bool
    _results: Sequence[_Results]
    _distances: Sequence[int]

    @property
    def any_fits(self) -> bool:
        return 0 in self._distances

    @cached_property
    def closest_of_all(self) -> Candidate | None:
        return self.closest(among=self.surveyor.candidates)

    def obstacles(self, candidate: Candidate) -> list[Obstacle]:
        """List the wheel's obstacles, with the hardest first."""
        position = self.surveyor.positions[candidate]
        obstacles: list[Obstacle] = []
        for results in self._results:
            obstacles += results.obstacles[position]
        return sorted(obstacles, key=attrgetter("kind"), reverse=True)

    def fitting_best_first(self) -> list[Candidate]:
        pairs = zip(self.surveyor.candidates, self._distances, strict=True)
        return self._best_first([candidate for candidate, distance in pairs if not distance])

    def blocked_closest_first(self) -> list[Candidate]:
        pairs = zip(self.surveyor.candidates, self._distances, strict=True)
        blocked = [candidate for candidate, distance in pairs if distance]
        return sorted(self._best_first(blocked), key=self._effort)

    def closest(self, among: Sequence[Candidate]) -> Candidate | None:
        """Return the wheel that is closest to fitting. Of equally close wheels, return the best."""
        if not among:
            return None
        positions = self.surveyor.positions
        distances = [self._distances[positions[candidate]] for candidate in among]
        least = min(distances)
        pairs = zip(among, distances, strict=True)
        efforts = {wheel: self._effort(wheel) for wheel, distance in pairs if distance == least}
        least_effort = min(efforts.values())
        return self._best_first([wheel for wheel in efforts if efforts[wheel] == least_effort])[0]

    def _effort(self, candidate: Candidate) -> tuple[int, list[tuple[int, ...]]]:
        distance = self._distances[self.surveyor.positions[candidate]]
        return distance, [obstacle.effort for obstacle in self.obstacles(candidate)]

    def _best_first(self, candidates: list[Candidate]) -> list[Candidate]:
        if len(candidates) == 1:
            return candidates
        return sorted(candidates, key=lambda wheel: rank_wheel(wheel, self.target), reverse=True)


def _distance(obstacles: Iterable[Obstacle]) -> int:
    """Return 0 for no obstacle. One obstacle outweighs all those of easier kinds together."""
    return sum(1 << (5 * obstacle.kind) for obstacle in obstacles)
