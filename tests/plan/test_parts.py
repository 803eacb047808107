"""Plan recipes with `distribution`, `parts` and `release.pypi`."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.errors import RecipeError
from pipeline.plan.jobs import make_plan
from pipeline.plan.parts import go_together, list_companions
from pipeline.plan.release_date import ReleaseDate
from pipeline.plan.select import select_jobs
from pipeline.recipe.load import load_recipe

CUDAS = {"linux-cuda": {"cuda": ["12.8", "13.0"]}}
PARTS = {
    "torch": {"distribution": "x-torch", "torch": "2.11", "needs": ["core", "meta"]},
    "core": {"distribution": "x-cu{cuda.major}"},
    "meta": {"distribution": "X", "pure": True},
}
META_NEEDS_CORE = PARTS | {"meta": PARTS["meta"] | {"needs": "core"}}


def plan_of(folder, **keys):
    (folder / "r.yml").write_text(json.dumps({"source": ".", "flavors": CUDAS} | keys, indent=1))
    return make_plan(load_recipe(folder / "r.yml"))


def with_part(name, **keys):
    return {"parts": PARTS | {name: PARTS.get(name, {}) | keys}}


def test_each_part_comes_after_the_jobs_that_it_needs(tmp_path):
    jobs = plan_of(tmp_path, parts=PARTS).jobs
    meta = "linux-cpu-x86_64-meta"
    old_core, new_core = "linux-cuda-x86_64-cu128-core", "linux-cuda-x86_64-cu130-core"
    assert [(job.id, job.distribution, job.needs) for job in jobs] == [
        (old_core, "x-cu12", ()),
        (new_core, "x-cu13", ()),
        (meta, "x", ()),
        ("linux-cuda-x86_64-cu128-torch2.11-torch", "x-torch", (old_core, meta)),
        ("linux-cuda-x86_64-cu130-torch2.11-torch", "x-torch", (new_core, meta)),
    ]


def test_a_binding_takes_the_core_of_its_cuda_major(tmp_path):
    plan = plan_of(tmp_path, **with_part("torch", cuda="12.6"))
    assert "linux-cuda-x86_64-cu128-core" in plan.jobs[-1].needs


def test_a_pure_part_has_one_job_which_every_flavor_selects(tmp_path):
    flavors = {"linux-cuda": {"machine": ["aarch64", "x86_64"]}, "macos": {}}
    parts = {"meta": PARTS["meta"], "core": {"distribution": "x-core"}}
    plan = plan_of(tmp_path, flavors=flavors, parts=parts, torch="2.11")
    [meta] = [job for job in plan.jobs if job.pure]
    assert (meta.id, meta.torch, meta.label) == ("linux-cpu-aarch64-meta", None, "any")
    assert meta in select_jobs(plan, ["linux-cuda"]).jobs


def test_a_part_wins_over_a_flavor_and_an_override_over_both(tmp_path):
    flavors = {"linux-cuda": {"env": {"A": "flavor", "B": "flavor", "C": "flavor"}}}
    overrides = [{"when": {"part": "core"}, "env": {"C": "override"}}]
    keys = with_part("core", env={"B": "part", "C": "part"})
    core, *_, binding = plan_of(tmp_path, flavors=flavors, overrides=overrides, **keys).jobs
    assert core.settings.env == {"A": "flavor", "B": "part", "C": "override"}
    assert set(binding.settings.env.values()) == {"flavor"}


def test_names_for_each_cuda_keep_unstamped_wheels_apart(tmp_path):
    jobs = plan_of(tmp_path, stamp="none", distribution="My_Lib-cuda{cuda.major}x").jobs
    assert [job.distribution for job in jobs] == ["my-lib-cuda12x", "my-lib-cuda13x"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"distribution": "x y"}, "not a package name"),
        ({"distribution": "x-cu{cuda.major}", "flavors": "linux-cpu"}, "has no CUDA"),
        ({"distribution": "x-torch{torch}", "torch": ">=2.10"}, "only if torch lists"),
        ({"distribution": "x-{cude}"}, "no placeholder"),
        ({"parts": {"core": {}}}, "each part must name its wheels"),
        ({"parts": {"Core!": {}}}, "cannot be part of a job's id"),
        (with_part("torch", needs="cor"), "has no part cor"),
        (with_part("core", needs="torch"), "none of these can be built first"),
        (with_part("core", cuda="13.0"), "has no job of core that fits"),
        (with_part("core", python="3.13"), "has no job of core that fits"),
        (with_part("core", exclude={"flavor": "linux-cuda"}), "no job is left"),
        (with_part("torch", distribution="x"), "both named x"),
        ({"parts": PARTS, "exclude": {"part": "mta"}}, "has no part mta"),
        ({"release": {"pypi": {}}, "stamp": "label"}, "the same file name"),
        ({"release": {"pypi": {}}}, "pip will choose one without looking at the GPU"),
        (
            {"release": {"pypi": {"wheels": {"part": "meta"}}}, "parts": META_NEEDS_CORE},
            "meta goes to PyPI, but it needs",
        ),
        ({"release": {"pypi": None}}, "expected true or false"),
        ({"release": {"pypi": {"wheels": {"cuda": "12.6"}}}}, "matches no job"),
        ({"release": {"pypi": {"wheels": {"python": "3.12"}}}}, "uploaded together"),
        ({"release": {"pypi": {"wheels": False}}}, "no file would go to PyPI"),
        ({"release": {"pypi": {"upload-url": "https://example.org"}}}, "the same server"),
        ({"release": {"pypi": {}}, "version": "1+x", "cuda": "13.0", "flavors": "macos"}, "local"),
        (
            {
                "release": {"pypi": {"wheels": {"cuda": "13.0"}}},
                "repair": {"platform-tag": "linux"},
            },
            "PyPI refuses the tag linux_x86_64",
        ),
        (
            {"release": {"pypi": {"wheels": {"part": "torch", "cuda": "13.0"}}}, "parts": PARTS},
            "needs linux-cuda-x86_64-cu130-core, which does not",
        ),
    ],
)
def test_a_set_that_cannot_work_is_refused_with_its_line(tmp_path, keys, message):
    with pytest.raises(RecipeError, match=rf"r\.yml:\d+: .*{message}"):
        plan_of(tmp_path, **keys)


def test_only_the_jobs_for_pypi_lose_their_local_version(tmp_path):
    plan = plan_of(tmp_path, stamp="label", release={"pypi": {"wheels": {"cuda": "13.0"}}})
    versions = [str(ReleaseDate("20260614").version(job, "1.0")) for job in plan.jobs]
    assert versions == ["1.0+cu128", "1.0"]
    assert [job.for_pypi for job in plan.jobs] == [False, True]
    assert not plan.notes


@pytest.mark.parametrize(("tag", "stamp"), [("{name}-{date}", "build"), ("v{version}", "none")])
def test_a_dated_wheel_for_pypi_keeps_its_date_as_a_build_tag(tmp_path, tag, stamp):
    plan = plan_of(tmp_path, release={"tag": tag, "pypi": {"wheels": {"cuda": "13.0"}}})
    assert [job.settings.stamp for job in plan.jobs] == ["local", stamp]


def test_a_pure_part_needs_every_sibling_and_passes_on_only_the_one_that_fits(tmp_path):
    parts = META_NEEDS_CORE | {"torch": PARTS["torch"] | {"needs": "meta"}}
    old_core, new_core, meta, _, new_binding = jobs = plan_of(tmp_path, parts=parts).jobs
    assert meta.needs == (old_core.id, new_core.id)
    assert new_binding.needs == (new_core.id, meta.id)
    assert list_companions(new_core, jobs) == [new_core, meta, new_binding]


def test_the_sdist_can_go_to_pypi_alone(tmp_path):
    plan = plan_of(tmp_path, release={"sdist": True, "pypi": {"wheels": False}})
    assert {(job.for_pypi, job.sdist_for_pypi) for job in plan.jobs} == {(False, True)}


def some(*values):
    return st.lists(st.sampled_from(values), min_size=1, unique=True)


@given(some("12.6", "12.8", "13.0"), some("2.10", "2.11"), some("2.10", "2.11"), st.booleans())
def test_companions_go_together_and_have_what_they_need(
    tmp_path_factory, cudas, torches, other_torches, has_arm
):
    parts = PARTS | {
        "torch": PARTS["torch"] | {"torch": torches},
        "more": {"distribution": "x-more", "torch": other_torches, "needs": "core"},
    }
    flavor = {"cuda": cudas, "machine": ["x86_64", "aarch64"] if has_arm else "x86_64"}
    jobs = plan_of(tmp_path_factory.mktemp("r"), parts=parts, flavors={"linux-cuda": flavor}).jobs
    for job in jobs:
        group = list_companions(job, jobs)
        assert job in group
        assert {"core", "meta", "torch"} - {each.part for each in group} <= {"torch"}
        for member in group:
            assert set(member.needs) <= {each.id for each in group}
            assert all(go_together(member, other) for other in group if other is not member)
