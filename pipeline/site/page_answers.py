"""Work out the answer that `pipeline install` gives to every way of filling in the form.

The page's script only looks these answers up, so the page and the command cannot disagree.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, product
from typing import Any, NamedTuple
from urllib.parse import urlencode

from packaging.version import Version

from pipeline.formatting import join_names
from pipeline.install.candidate import Candidate
from pipeline.install.choose import describe_empty_meta_package
from pipeline.install.fit import fit_key
from pipeline.install.fit.obstacle import ObstacleKind
from pipeline.install.fixes import Fix
from pipeline.install.installer import exact_requirements, uv_project_lines
from pipeline.install.pick import decide, reject
from pipeline.install.platform_tags import Platform
from pipeline.install.siblings import find_siblings
from pipeline.install.survey import Survey, Surveyor
from pipeline.install.versions import newest_patch
from pipeline.machine.target import Target
from pipeline.plan.axes import PythonVersion
from pipeline.release.pip_command import pip_install_command
from pipeline.site.page_facts import SEPARATOR, chosen_wheel_facts
from pipeline.site.page_packages import Offering, Package
from pipeline.site.page_questions import (
    LINUX_ARM,
    LINUX_X86,
    Form,
    Option,
    Selection,
    driver_floors,
    is_aarch64_only,
    make_form,
)

# The page does not know the visitor's exact torch version, so its lines for uv cannot pin torch.
_WITHOUT_TORCH = Target("Linux", "x86_64", None, Version("3"))


class OfferedWheel(NamedTuple):
    file: str
    url: str
    pip_command: str
    """page.js replaces `{url0}`, `{url1}` and so on with absolute URLs, which only it knows."""
    uv_project_lines: str
    tool_argument: str
    other_parts: tuple[tuple[str, str], ...]
    """The file name and the URL of each other wheel of a set."""


class _Offer(NamedTuple):
    wheel: OfferedWheel
    notes: tuple[str, ...]
    """The warnings that hold on every machine."""


_Surveyors = Mapping[tuple[Platform, PythonVersion], Surveyor]


class OfferedFix(NamedTuple):
    steps: tuple[str, ...]
    changes: str
    """The options that change, as a URL's query. Empty if the fix is a new release."""


class Answer(NamedTuple):
    """What the page shows for one machine."""

    wheel: OfferedWheel | None
    summary: str
    """The facts about the wheel, or the reason why none fits."""
    notes: tuple[str, ...] = ()
    """The warnings about the wheel, or the list that the reason ends with."""
    fixes: tuple[OfferedFix, ...] = ()


@dataclass(frozen=True)
class ProjectAnswers:
    """The form for one project, with all of its answers."""

    name: str
    tool_argument: str
    form: Form
    initial: Selection
    """The options that are selected when the page opens."""
    table: list[tuple[Answer, ...]]
    """A row for each item of `form.hardware()`, with an answer for each of `form.software()`."""


def answer_project(package: Package, offering: Offering) -> ProjectAnswers:
    """Make the form for one project's wheels, and answer every combination of its options."""
    surveyors = _make_surveyors(package, offering)
    sets = chain.from_iterable(each.candidates for each in dict.fromkeys(surveyors.values()))
    offers = {candidate: _offer(candidate, package, offering) for candidate in sets}
    candidates = list(dict.fromkeys(chain.from_iterable(each.wheels for each in offers)))
    form = make_form(candidates)

    answers: dict[Selection, Answer] = {}
    rows: dict[Hashable, tuple[Answer, ...]] = {}
    table = []
    for chosen in form.hardware():
        hardware = _simplest_equivalent(form, candidates, *chosen)
        if hardware not in rows:
            selections = [Selection(*hardware, *software) for software in form.software()]
            rows[hardware] = tuple(_answer(each, form, surveyors, offers) for each in selections)
            answers.update(zip(selections, rows[hardware], strict=True))
        table.append(rows[hardware])
    initial = _choose_initial(form, answers)
    return ProjectAnswers(package.label, package.tool_argument(), form, initial, table)


def _make_surveyors(package: Package, offering: Offering) -> _Surveyors:
    """Return a surveyor for each platform and Python. Mostly, it is the same one for all."""
    finder = offering.set_finder
    has_parts = any(wheel.part for wheel in package.wheels)
    sets_differ = has_parts and finder.depends_on_machine()
    widest_form = make_form(
        _drop_superseded([*package.wheels, *(finder.parts if has_parts else ())])
    )
    platforms = [option.meaning for option in widest_form.platform.options]
    pythons = [option.meaning for option in widest_form.python.options]

    surveyors = {}
    surveyor = None
    for platform, python in product(platforms, pythons):
        if sets_differ or not surveyor:
            version = newest_patch(python)
            target = Target(platform.system, platform.machine, None, version, python.free_threaded)
            sets = finder.list_sets(package.wheels, package.extras, target)
            surveyor = Surveyor(_drop_superseded(sets))
        surveyors[platform, python] = surveyor
    return surveyors


def _drop_superseded(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Keep only the newest of the wheels that fit the same machines. The others can never win.

    This keeps the work small for a store that holds a year of nightly releases.
    """
    oldest_first = sorted(
        candidates, key=lambda wheel: (wheel.public_version, wheel.date, wheel.build, wheel.files)
    )
    newest: dict[Hashable, Candidate] = {}
    for candidate in oldest_first:
        is_yanked = candidate.yanked is not None
        newest[fit_key(candidate), candidate.prerelease, is_yanked] = candidate
    return list(newest.values())


def _simplest_equivalent(
    form: Form,
    candidates: Sequence[Candidate],
    platform: Option[Any],
    gpu: Option[Any],
    driver: Option[Any],
) -> tuple[Option[Any], ...]:
    """Return one platform, GPU and driver for all those that have the same answers."""
    oldest_driver = form.driver.options[-1]
    if platform.meaning.system != "Linux" or not gpu.meaning:
        return platform, form.gpu.option_for(None), oldest_driver
    if platform.meaning == LINUX_X86 and is_aarch64_only(gpu.meaning):
        platform = form.platform.option_for(LINUX_ARM)
    met = [floor for floor in driver_floors(candidates, gpu.meaning) if floor <= driver.meaning]
    return platform, gpu, form.driver.option_for(max(met)) if met else oldest_driver


def _offer(wheel: Candidate, package: Package, offering: Offering) -> _Offer:
    urls = [f"{{url{number}}}" for number in range(len(wheel.wheels))]
    requirements = exact_requirements(wheel, urls, package.extras)
    offered = OfferedWheel(
        file=wheel.file,
        url=wheel.url,
        pip_command=pip_install_command(wheel.name, requirements, wheel.compatibility),
        uv_project_lines=uv_project_lines(wheel, urls, _WITHOUT_TORCH, package.extras),
        tool_argument=package.tool_argument(wheel),
        other_parts=tuple((other.file, other.url) for other in wheel.wheels[1:]),
    )
    notes = []
    for member in wheel.wheels:
        if siblings := find_siblings(member.name, offering.projects):
            notes.append(
                f"do not install {member.name} beside {join_names(siblings)}, because they "
                f"overwrite each other's files; first run: pip uninstall {' '.join(siblings)}"
            )
    if wheel.is_pure and (extras := offering.set_finder.list_extras(wheel)):
        notes.append(describe_empty_meta_package(wheel.name, extras))
    return _Offer(offered, tuple(notes))


def _answer(
    selection: Selection, form: Form, surveyors: _Surveyors, offers: Mapping[Candidate, _Offer]
) -> Answer:
    surveyor = surveyors[selection.platform.meaning, selection.python.meaning]
    if not surveyor.candidates:
        return Answer(None, "No release has all the wheels that this package needs.")
    target = selection.to_target()
    survey = surveyor.survey(target, prereleases=selection.releases.meaning)
    decision = decide(survey)
    wheel = decision.candidate
    if wheel:
        summary = SEPARATOR.join(chosen_wheel_facts(wheel, target))
        offer = offers[wheel]
        return Answer(offer.wheel, summary, decision.notes + offer.notes)
    fixes = tuple(_offer_fix(fix, form, selection) for fix in decision.fixes)
    summary, *reasons = _explain_no_fit(survey)
    return Answer(None, summary, tuple(reasons), fixes)


def _offer_fix(fix: Fix, form: Form, selection: Selection) -> OfferedFix:
    changes = form.changes_to_reach(selection, fix.target, fix.prereleases) if fix.target else {}
    return OfferedFix(fix.steps, urlencode(changes))


def _explain_no_fit(survey: Survey) -> list[str]:
    """Return one sentence, or the start of a sentence and a list of ends for it."""
    closest = survey.closest_of_all
    assert closest
    target = survey.target
    obstacles = survey.obstacles(closest)
    hardest = obstacles[0].kind
    if hardest is ObstacleKind.PLATFORM:
        return [f"There is no wheel for {target.platform}."]
    if hardest is ObstacleKind.CPU_WHEEL:
        return [f"No CUDA wheel is available for {target.platform}."]
    if hardest is ObstacleKind.GPU and not target.gpus:
        return [f"No CPU wheel is available for {target.platform}."]
    wheel = "wheel" if closest.cuda else "CPU wheel"
    start = f"The closest {wheel}, {closest.version},"
    reasons = reject(closest, obstacles).reasons
    return [f"{start} {reasons[0]}."] if len(reasons) == 1 else [start, *reasons]


def _choose_initial(form: Form, answers: Mapping[Selection, Answer]) -> Selection:
    """Prefer a selection for which a wheel fits, and then one that is like a typical machine."""

    def score(selection: Selection) -> tuple[bool, bool, int]:
        wheel_fits = answers[selection].wheel is not None
        return wheel_fits, not selection.releases.meaning, selection.count_typical_options()

    # A newer driver never rules a wheel out.
    return max(answers, key=score)._replace(driver=form.driver.options[0])
