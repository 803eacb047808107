"""Work out the answer that `pipeline install` gives to every way of filling in the form.

The page's script only looks these answers up, so the page and the command cannot disagree.
"""

import shlex
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

from pipeline.install.candidate import Candidate
from pipeline.install.fit import ObstacleKind, fit_key, fits_platform_and_python
from pipeline.install.installer import exact_requirement, uv_project_lines
from pipeline.install.pick import Choice, Rejection, pick
from pipeline.machine.target import Target
from pipeline.site.page_facts import SEPARATOR, chosen_wheel_facts
from pipeline.site.page_questions import Form, Selection, make_form

# page.js replaces this with the wheel's absolute URL, which only the browser knows.
_URL_PLACEHOLDER = "{url}"
# The fixes for other obstacles mention the command's flags, which make no sense on the page.
_SHOW_FIX_FOR = (ObstacleKind.DRIVER, ObstacleKind.TORCH, ObstacleKind.PYTHON)


@dataclass(frozen=True)
class Answer:
    """What the page shows for one machine. The last four fields are empty if no wheel fits."""

    summary: str
    notes: tuple[str, ...]
    file: str = ""
    url: str = ""
    pip_command: str = ""
    uv_project_lines: str = ""


@dataclass(frozen=True)
class ProjectAnswers:
    """The form for one project, with all of its answers."""

    name: str
    form: Form
    initial: Selection
    """The options that are selected when the page opens."""
    answers: list[Answer]
    """One answer for each item of `form.selections()`, in the same order."""


def answer_project(all_candidates: Sequence[Candidate]) -> ProjectAnswers:
    """Make the form for one project's wheels, and answer every combination of its options."""
    candidates = _drop_superseded(all_candidates)
    form = make_form(candidates)

    # Many selections describe the same target. For example, the GPU does not matter on macOS.
    targets = []
    first_selections: dict[Target, Selection] = {}
    for selection in form.selections():
        target = selection.to_target()
        targets.append(target)
        first_selections.setdefault(target, selection)

    answers = _answer_targets(candidates, list(first_selections))
    return ProjectAnswers(
        name=candidates[0].name,
        form=form,
        initial=_choose_initial(first_selections, answers),
        answers=[answers[target] for target in targets],
    )


def _drop_superseded(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Keep only the newest of the wheels that fit the same machines. The others can never win.

    This keeps the work small for a store that holds a year of nightly releases.
    """
    oldest_first = sorted(
        candidates, key=lambda wheel: (wheel.public_version, wheel.date, wheel.build, wheel.file)
    )
    newest: dict[Hashable, Candidate] = {}
    for candidate in oldest_first:
        is_yanked = candidate.yanked is not None
        newest[fit_key(candidate), candidate.prerelease, is_yanked] = candidate
    return list(newest.values())


def _answer_targets(
    candidates: Sequence[Candidate], targets: Sequence[Target]
) -> dict[Target, Answer]:
    answers = {}
    shortlists: dict[tuple[str, str], list[Candidate]] = {}
    for target in targets:
        platform_and_python = (target.platform, target.python_name)
        if platform_and_python not in shortlists:
            shortlists[platform_and_python] = _shortlist(candidates, target)
        choice = pick(shortlists[platform_and_python], target)
        answers[target] = _make_answer(choice, target)
    return answers


def _shortlist(candidates: Sequence[Candidate], target: Target) -> list[Candidate]:
    """List the wheels for the target's platform and Python, so that `pick` has less to do."""
    shortlist = [wheel for wheel in candidates if fits_platform_and_python(wheel, target)]
    if not shortlist:
        # `pick` needs all wheels to say which is the closest.
        return list(candidates)
    # `pick` refuses the CPU wheel on a machine with a GPU if the project has any CUDA wheel,
    # even for another platform. So it must see one.
    cuda_wheels = [wheel for wheel in candidates if wheel.cuda and not wheel.prerelease]
    if cuda_wheels and cuda_wheels[0] not in shortlist:
        shortlist.append(cuda_wheels[0])
    return shortlist


def _make_answer(choice: Choice, target: Target) -> Answer:
    wheel = choice.candidate
    if not wheel:
        return _no_fit_answer(closest=choice.rejected[0])
    # The page does not know the visitor's exact torch version, so it cannot pin torch.
    target_without_torch = replace(target, torch=None)
    return Answer(
        summary=SEPARATOR.join(chosen_wheel_facts(wheel, target)),
        notes=choice.notes,
        file=wheel.file,
        url=wheel.url,
        pip_command=shlex.join(["pip", "install", exact_requirement(wheel, _URL_PLACEHOLDER)]),
        uv_project_lines=uv_project_lines(wheel, _URL_PLACEHOLDER, target_without_torch),
    )


def _no_fit_answer(closest: Rejection) -> Answer:
    notes = [f"the closest wheel, {closest.candidate.version}, {closest.reason}"]
    if closest.fix and closest.kind in _SHOW_FIX_FOR:
        notes.append(closest.fix)
    return Answer("No wheel fits", tuple(notes))


def _choose_initial(
    selections: Mapping[Target, Selection], answers: Mapping[Target, Answer]
) -> Selection:
    """Prefer a selection for which a wheel fits, and then one that is like a typical machine."""

    def score(target: Target) -> tuple[bool, int]:
        wheel_fits = bool(answers[target].file)
        return wheel_fits, selections[target].count_typical_options()

    return selections[max(selections, key=score)]
