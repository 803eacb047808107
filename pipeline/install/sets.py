"""Join a part's wheel with the other parts that it needs. This module does no I/O.

The result is a set: a `Candidate` with `members`, which all come from one release. It fits a
machine only if each member does, so a binding is refused where its core would not run.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from pipeline.compatibility import Compatibility, GpuSupport
from pipeline.cuda.arch import Capability
from pipeline.install.candidate import Candidate
from pipeline.install.versions import accepted_pythons, requirement_applies
from pipeline.machine.target import Target

_MACHINE_IN_MARKER = re.compile(r"python|platform|os_name|implementation")


class SetFinder:
    """Finds the sets among the wheels of one source."""

    def __init__(self, candidates: Iterable[Candidate]) -> None:
        self.parts = [candidate for candidate in candidates if candidate.part]
        self._names = {part.name for part in self.parts}
        self._parts_by_release: dict[str, list[Candidate]] = defaultdict(list)
        for part in self.parts:
            self._parts_by_release[part.release].append(part)

    def list_sets(
        self, wheels: Iterable[Candidate], extras: Collection[str], target: Target
    ) -> list[Candidate]:
        """List every way to complete each wheel. A wheel that is no part is complete as it is."""
        sets = []
        for wheel in wheels:
            if not wheel.part:
                sets.append(wheel)
                continue
            needed = self._list_needed(wheel, extras, target)
            sets += map(_join, self._complete([wheel], needed, frozenset(), target))
        return sets

    def list_extras(self, wheel: Candidate) -> list[str]:
        """List the wheel's extras that bring in a part."""
        extras = []
        for requirement in self._requirements_on_parts(wheel):
            extras += re.findall(r'extra == "([A-Za-z0-9._-]+)"', str(requirement.marker))
        return list(dict.fromkeys(extras))

    def depends_on_machine(self) -> bool:
        """Return whether one part requires another only on some platforms or Pythons."""
        for part in self.parts:
            markers = [str(each.marker) for each in self._requirements_on_parts(part)]
            if any(map(_MACHINE_IN_MARKER.search, markers)):
                return True
        return False

    def _requirements_on_parts(self, wheel: Candidate) -> list[Requirement]:
        return [each for each in wheel.requirements if canonicalize_name(each.name) in self._names]

    def _list_needed(
        self, wheel: Candidate, extras: Collection[str], target: Target
    ) -> list[Requirement]:
        requirements = self._requirements_on_parts(wheel)
        needed = [each for each in requirements if requirement_applies(each, target, extras)]
        # A binding may leave its core to an extra of the meta package. It still calls that core.
        for other in self._built_with(wheel):
            if other.compatibility.has_device_code:
                needed.append(Requirement(other.name))
        return needed

    def _built_with(self, wheel: Candidate) -> list[Candidate]:
        if wheel.is_pure:
            return []  # It was tested with one channel's wheels, but it serves all channels.
        return [each for each in self._parts_by_release[wheel.release] if each.job in wheel.needs]

    def _has_all_needs(self, wheel: Candidate) -> bool:
        """Return False if the release lacks a job that the wheel was built with."""
        return wheel.is_pure or {each.job for each in self._built_with(wheel)} == set(wheel.needs)

    def _complete(
        self,
        members: Sequence[Candidate],
        needed: Sequence[Requirement],
        met: frozenset[Requirement],
        target: Target,
    ) -> Iterator[Sequence[Candidate]]:
        """Meet the first requirement in each possible way, and then the rest."""
        unmet = [requirement for requirement in needed if requirement not in met]
        if not unmet:
            if all(map(self._has_all_needs, members)):
                yield members
            return
        requirement, *rest = unmet
        for wheel in self._parts_by_release[members[0].release]:
            if wheel.name != canonicalize_name(requirement.name):
                continue
            if not requirement.specifier.contains(wheel.version, prereleases=True):
                continue
            others = [member for member in members if member is not wheel]
            if all(self._go_together(wheel, other) for other in others):
                more = self._list_needed(wheel, requirement.extras, target)
                joined = members if wheel in members else [*members, wheel]
                yield from self._complete(joined, [*rest, *more], met | {requirement}, target)

    def _go_together(self, wheel: Candidate, other: Candidate) -> bool:
        if wheel.part == other.part:
            return False
        if wheel.is_pure or other.is_pure:
            return True
        if wheel.machine != other.machine:
            return False
        if wheel.cuda and other.cuda and wheel.cuda.major != other.cuda.major:
            return False
        if wheel.torch_minor and other.torch_minor and wheel.torch_minor != other.torch_minor:
            return False
        if self._was_built_with_another(wheel, other) or self._was_built_with_another(other, wheel):
            return False
        return not set(accepted_pythons(wheel)).isdisjoint(accepted_pythons(other))

    def _was_built_with_another(self, wheel: Candidate, other: Candidate) -> bool:
        """Return whether the wheel was built with another job of the part that `other` is."""
        jobs = {each.job for each in self._built_with(wheel) if each.part == other.part}
        return bool(jobs) and other.job not in jobs


def _join(members: Sequence[Candidate]) -> Candidate:
    """Return the first wheel, with the facts of the whole set. They rank and describe the set."""
    first = members[0]
    if len(members) == 1:
        return first
    core = max(members, key=lambda each: (each.compatibility.has_device_code, bool(each.cuda)))
    binding = max(members, key=lambda each: (bool(each.torch_minor), bool(each.oldest_torch)))
    facts = [member.compatibility for member in members]
    compatibility = replace(
        core.compatibility,
        tags=first.compatibility.tags,
        gpus={gpu: _find_worst_support(facts, gpu) for gpu in core.compatibility.gpus},
        torch=binding.compatibility.torch,
        min_torch=binding.compatibility.min_torch,
        requires=tuple(chain.from_iterable(each.requires for each in facts)),
    )
    yanks = [member.yanked for member in members if member.yanked is not None]
    return replace(
        first,
        members=tuple(members),
        size=sum(member.size for member in members),
        compatibility=compatibility,
        cuda=core.cuda,
        promised_archs=core.promised_archs,
        yanked=yanks[0] if yanks else None,
        is_for_later_torches=binding.is_for_later_torches,
        is_pure=all(member.is_pure for member in members),
    )


def _find_worst_support(facts: Sequence[Compatibility], gpu: Capability) -> GpuSupport:
    supports = [each.support_for(gpu) for each in facts]
    verdict = max((support.verdict for support in supports), key=lambda verdict: verdict.rank)
    if any(each.has_device_code and not each.support_for(gpu).driver for each in facts):
        return GpuSupport(verdict)
    return GpuSupport(verdict, max(support.driver for support in supports if support.driver))
