"""Test every answer that the front page holds, on varied sites."""

import json
import re
from functools import cache, partial
from itertools import product
from urllib.parse import parse_qsl

import pytest

from pipeline.install.candidate import list_candidates
from pipeline.install.fit import find_obstacles
from pipeline.install.pick import pick
from pipeline.install.sets import SetFinder
from pipeline.site.page import render_page
from tests.support.candidates import MAC, X86, wheel
from tests.support.sites import (
    SITES,
    corrected,
    follow,
    one_release,
    parts,
    random_site,
    sibling,
    target_from_form,
)


def read_answers(releases, label=None):
    """Return the keys of the questions, and the answer for each tuple of their values."""
    data = re.search(r'id="answers">(.*?)</script>', render_page(releases))[1]
    (project,) = (each for each in json.loads(data) if label in (None, each["name"]))
    options = [[value for value, _ in each["options"]] for each in project["questions"]]
    numbers = [number for row in project["table"] for number in project["rows"][row]]
    answers = [[project["parts"][part] for part in project["answers"][each]] for each in numbers]
    keys = [question["key"] for question in project["questions"]]
    return keys, dict(zip(product(*options), answers, strict=True))


def usable(candidates, target, prereleases):
    """List the wheels that would run, in the plain way: with no result reused."""
    allowed = [each for each in candidates if prereleases or not each.prerelease]
    wants_cuda = target.gpus and any(each.cuda for each in allowed)
    return [
        each
        for each in allowed
        if each.yanked is None
        and (each.cuda or not wants_cuda)
        and not find_obstacles(each, target)
    ]


def assert_true_reason(reason, candidates, target):
    here = [each for each in candidates if each.file.endswith(f"{target.machine}.whl")]
    available = [each for each in here if each.yanked is None]
    if reason.startswith("There is no wheel"):
        assert not here
    elif reason.startswith("No CUDA wheel"):
        assert target.gpus and not any(each.cuda for each in available)
    elif reason.startswith("No CPU wheel"):
        assert not target.gpus and all(each.cuda for each in available)
    else:
        version = re.match(r"The closest (?:CPU )?wheel, (\S+), ", reason)[1]
        (closest,) = (each for each in here if str(each.version) == version)
        assert ("was yanked" in reason) == (not available)
        assert not available or target.gpus or not closest.cuda
    older_than = re.search(r"your driver is older than ([\d.]*\d)", reason)
    if older_than:
        assert target.driver.release < tuple(map(int, older_than[1].split(".")))
    assert not re.search(r"driver [\d.]+; you have", reason)


def check_every_answer(releases):
    keys, answers = read_answers(releases)
    candidates = list_candidates(releases)
    install = cache(partial(pick, candidates))
    for values, (offered, summary, notes, fixes) in answers.items():
        form = dict(zip(keys, values, strict=True))
        target, prereleases = target_from_form(form), form["releases"] == "pre"
        choice = install(target, prereleases)
        if offered:
            assert offered[0] == choice.candidate.file, form
            assert choice.candidate in usable(candidates, target, prereleases)
            continue

        assert not choice.candidate and not usable(candidates, target, prereleases), form
        assert_true_reason(" ".join([summary, *notes]), candidates, target)
        assert fixes[0][1], form
        # The command has the same fixes, though it words some of them with flags.
        for (steps, changes), same in zip(fixes, choice.fix.split("; or "), strict=True):
            text = "; and ".join(steps)
            assert "--gpu" not in text and "--pre" not in text
            if changes:
                fixed = corrected(form) | dict(parse_qsl(changes))
                assert answers[tuple(fixed.values())][0], (form, text)
                after = follow(text, target, prereleases)
                assert usable(candidates, *after), (form, text)
                assert usable(candidates, *follow(same, target, prereleases)), (form, same)


@pytest.mark.parametrize("name", [name for name in SITES if name != "an extension"])
def test_each_answer_is_the_wheel_of_install_or_a_true_reason_with_a_fix_that_works(name):
    check_every_answer(SITES[name])


@pytest.mark.slow
@pytest.mark.parametrize("seed", [None, 1, 3, *range(5, 24)])
def test_the_same_on_larger_and_more_sites(seed):
    check_every_answer(SITES["an extension"] if seed is None else random_site(seed))


def test_a_site_where_everything_is_yanked_says_so_and_says_to_wait():
    _, answers = read_answers(one_release(wheel("cpu"), yanked="wrong sums"))
    offered, reason, _, fixes = answers["Linux x86_64", "none", "any", "3.12", "none", "stable"]
    assert not offered
    assert reason == "The closest CPU wheel, 1.0+cpu, was yanked: wrong sums."
    assert fixes == [[["wait for the next release"], ""]]


def check_package(releases, label, names, extras=()):
    """Compare each answer with `install`, and check each of its wheels alone."""
    keys, answers = read_answers(releases, label)
    candidates = list_candidates(releases)
    by_file = {each.file: each for each in candidates}
    wheels = [each for each in candidates if each.name in names]
    offered_sets = set()
    for values, (offered, _, _, fixes) in answers.items():
        form = dict(zip(keys, values, strict=True))
        target = target_from_form(form)
        chosen = pick(SetFinder(candidates).list_sets(wheels, extras, target), target).candidate
        assert bool(offered) == bool(chosen), form
        if offered:
            files = [offered[0], *(file for file, _ in offered[5])]
            assert " + ".join(files) == chosen.files
            assert not any(find_obstacles(by_file[file], target) for file in files), form
            offered_sets.add((offered[4], *(by_file[file].name for file in files)))
        for _, changes in fixes:
            fixed = corrected(form) | dict(parse_qsl(changes))
            assert not changes or answers[tuple(fixed.values())][0], form
    return offered_sets


@pytest.mark.slow
def test_every_wheel_of_each_offered_set_fits():
    assert check_package(one_release(*parts("1")), "trio[torch]", ["trio"], ["torch"]) == {
        ("'trio[torch]'", "trio", "trio-torch", "trio-cu12"),
        ("'trio[torch]'", "trio", "trio-torch", "trio-cu13"),
    }


def test_a_part_that_only_linux_needs_is_offered_only_there():
    requires = ["core==1.0; sys_platform == 'linux'"]
    meta = wheel("any", name="meta", part="meta", job="meta", platform="any", requires=requires)
    cores = [wheel("cpu", name="core", part="core", platform=each) for each in (X86, MAC)]
    offered = check_package(one_release(meta, *cores), "meta", ["meta"])
    assert offered == {("meta", "meta", "core"), ("meta", "meta")}


def test_where_a_sibling_has_the_projects_name_the_command_names_the_chosen_one():
    releases = one_release(wheel("cpu"), sibling("13.0", "9.0"))
    offered = check_package(releases, "saxpy", ["saxpy", "saxpy-cu13"])
    assert offered == {("saxpy", "saxpy"), ("saxpy-cu13", "saxpy-cu13")}


def test_a_binding_whose_core_was_never_released_is_not_offered():
    bindings = [each for each in parts("1") if each.part == "torch"]
    _, answers = read_answers(one_release(*bindings))
    summaries = {summary for _, summary, _, _ in answers.values()}
    assert summaries == {"No release has all the wheels that this package needs."}
