"""Choose among the wheels that `pipeline` published, with their siblings and other parts."""

from collections.abc import Sequence
from dataclasses import replace

from packaging.requirements import Requirement

from pipeline.errors import PipelineError
from pipeline.formatting import join_names
from pipeline.install.candidate import Candidate
from pipeline.install.pick import NO_CUDA_WHEEL, Choice, pick
from pipeline.install.sets import SetFinder
from pipeline.install.siblings import find_siblings
from pipeline.install.wheel_source import WheelSource
from pipeline.machine.target import Target


def choose(
    wheels: Sequence[Candidate],
    source: WheelSource,
    requirement: Requirement,
    target: Target,
    prereleases: bool,
) -> Choice:
    """Choose one of `wheels`, which match the requirement, and the parts that it needs."""
    finder = SetFinder(source.candidates)
    sets = finder.list_sets(wheels, requirement.extras, target)
    if not sets:
        raise PipelineError(
            f"no release in {source.name} has wheels for all of {requirement} that go together",
            "ask for the extras of only one CUDA, or give --from the whole site",
        )
    choice = pick(sets, target, prereleases)

    siblings = _list_sibling_wheels(wheels, source, requirement)
    if siblings:
        sibling_sets = finder.list_sets(siblings, requirement.extras, target)
        best = pick([*sets, *sibling_sets], target, prereleases).candidate
        if best in sibling_sets:
            choice = _with_better_sibling(choice, best)

    chosen = choice.candidate
    if chosen and chosen.is_pure and (extras := finder.list_extras(chosen)):
        note = describe_empty_meta_package(chosen.name, extras)
        choice = replace(choice, notes=(*choice.notes, note))
    return choice


def describe_empty_meta_package(name: str, extras: Sequence[str]) -> str:
    examples = join_names((f"{name}[{extra}]" for extra in extras), most=8)
    return f"without an extra, {name} has no compiled code; that comes with {examples}"


def _list_sibling_wheels(
    wheels: Sequence[Candidate], source: WheelSource, requirement: Requirement
) -> list[Candidate]:
    """List the wheels that the user has left out by naming one sibling."""
    names = set(find_siblings(wheels[0].name, source.projects)) - {each.name for each in wheels}
    return [
        wheel
        for wheel in source.candidates
        if wheel.name in names and requirement.specifier.contains(wheel.version, prereleases=True)
    ]


def _with_better_sibling(choice: Choice, sibling: Candidate) -> Choice:
    """Tell the user of a sibling that fits where theirs does not, or that is clearly better."""
    chosen = choice.candidate
    if not chosen:
        if not sibling.cuda:
            return choice
        fixes = [f"install {sibling.name} instead, which fits", choice.fix]
        return replace(choice, fix="; or ".join(filter(None, fixes)))

    notes = list(choice.notes)
    if sibling.cuda and not chosen.cuda:
        notes = [note for note in notes if not note.startswith(NO_CUDA_WHEEL)]
        notes.append(f"this is a CPU wheel; to use your GPU, install {sibling.name} instead")
    elif (sibling.public_version, sibling.date) > (chosen.public_version, chosen.date):
        notes.append(
            f"the same project has a newer wheel that fits: {sibling.name} {sibling.version}"
        )
    return replace(choice, notes=tuple(notes))
