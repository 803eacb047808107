"""A range of torch versions gives exactly the jobs that the package indexes have builds for."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.errors import PipelineError, RecipeError
from pipeline.plan.axes import Machine, TorchBuild
from pipeline.plan.jobs import make_plan
from pipeline.plan.select import select_jobs
from pipeline.plan.torch_choice import choose_versions
from pipeline.recipe.load import load_recipe
from pipeline.release.pins import load_plan, make_pins
from pipeline.supply.torch import torch_index
from tests.support.candidates import serving
from tests.support.indexes import add_torch
from tests.support.releases import QUIET


@pytest.fixture
def indexes(tmp_path, monkeypatch):
    root = tmp_path / "whl"
    for version in ("2.8.0", "2.11.0", "2.40.0"):
        add_torch(root / "pypi", version)
    add_torch(root / "pypi", "2.40.0", machine="arm64")
    for version in ("2.8.0", "2.9.0", "2.9.1", "2.10.0"):
        add_torch(root / "cu128", f"{version}+cu128")
    add_torch(root / "cu128", "2.40.0", machine="aarch64")  # a CPU wheel
    for version in ("2.9.0", "2.11.0", "2.41.0rc1"):
        add_torch(root / "cu130", f"{version}+cu130")
    add_torch(root / "cu130", "2.40.0+cu130", pythons=("312", "314t"))
    for date in ("20261224", "20261225"):
        add_torch(root / "nightly/cu130", f"2.41.0.dev{date}+cu130")
    monkeypatch.setenv("PIPELINE_TORCH_INDEX", root.as_uri())
    monkeypatch.setenv("UV_DEFAULT_INDEX", (root / "pypi").as_uri())
    return root


def write_recipe(folder, torch, **keys):
    recipe = {"source": ".", "python": ["3.11", "3.12"], "torch": torch}
    recipe |= {"flavors": {"linux-cuda": {"cuda": ["12.8", "13.0"]}}} | keys
    (folder / "recipe.yml").write_text(json.dumps(recipe))
    return folder / "recipe.yml"


def builds_of(plan):
    return {job.id.split("-", 3)[-1]: job.torch_build.version for job in plan.jobs}


def test_a_range_takes_the_newest_patch_of_each_build(indexes, tmp_path):
    plan = load_plan(write_recipe(tmp_path, ">=2.9"), QUIET)
    assert builds_of(plan) == {
        "cu128-torch2.9": "2.9.1+cu128",
        "cu128-torch2.10": "2.10.0+cu128",
        "cu130-torch2.9": "2.9.0+cu130",
        "cu130-torch2.11": "2.11.0",
        "cu130-torch2.40": "2.40.0+cu130",
    }
    *_, from_pypi, unknown = plan.jobs
    assert (torch_index(from_pypi), torch_index(unknown)) == (None, f"{indexes.as_uri()}/cu130")
    assert (unknown.python_list, unknown.label) == ("3.12", "cu130torch2.40")
    assert not any("not known" in note for note in plan.notes)


@pytest.mark.parametrize(
    ("torch", "expected"),
    [
        ("newest", "cu130-torch2.40"),
        ("newest 3", "cu128-torch2.10 cu130-torch2.11 cu130-torch2.40"),
        ("> 2.9, <= 2.11, != 2.10", "cu130-torch2.11"),
        ("<=2.9", "cu128-torch2.8 cu128-torch2.9 cu130-torch2.9"),
        (["newest", ">=2.12", "nightly"], "cu130-torch2.40 cu130-torchnightly"),
    ],
)
def test_each_form_of_range(indexes, tmp_path, torch, expected):
    assert list(builds_of(load_plan(write_recipe(tmp_path, torch), QUIET))) == expected.split()


def test_a_nightly_is_the_newest_one_and_comes_from_its_own_index(indexes, tmp_path):
    [job] = load_plan(write_recipe(tmp_path, "nightly"), QUIET).jobs
    assert (str(job.torch), job.channel) == ("2.41.0.dev20261225", "cu130torch2.41")
    assert torch_index(job).endswith("/nightly/cu130")


def test_macos_takes_pypis_wheels_and_a_cpu_wheel_is_no_cuda_build(indexes, tmp_path):
    [job] = load_plan(write_recipe(tmp_path, ">=2.9", flavors="macos"), QUIET).jobs
    assert (job.id, torch_index(job)) == ("macos-arm64-torch2.40", None)
    arm = {"linux-cuda": {"cuda": "12.8", "machine": "aarch64"}}
    with pytest.raises(RecipeError, match=r"no torch >=2\.9 for cu128 on aarch64"):
        load_plan(write_recipe(tmp_path, ">=2.9", flavors=arm), QUIET)


def test_a_torch_that_has_left_the_recipes_cuda_behind_is_reported(indexes, tmp_path):
    only_128 = {"linux-cuda": {"cuda": "12.8"}}
    plan = load_plan(write_recipe(tmp_path, ">=2.10", flavors=only_128), QUIET)
    assert list(builds_of(plan)) == ["cu128-torch2.10"]
    assert any("no job for torch 2.40" in note for note in plan.notes)


def test_conditions_take_ranges_and_jobs_take_patterns(indexes, tmp_path):
    keys = {
        "exclude": [{"torch": "<2.11", "cuda": "13.0"}],
        "overrides": [{"when": {"torch": ">=2.12"}, "env": {"STANDARD": "20"}}],
    }
    plan = select_jobs(load_plan(write_recipe(tmp_path, ">=2.9", **keys), QUIET), ids=["*cu130*"])
    assert [job.settings.env for job in plan.jobs] == [{}, {"STANDARD": "20"}]


def test_pins_give_the_same_jobs_after_the_index_has_changed(indexes, tmp_path, monkeypatch):
    recipe = write_recipe(tmp_path, ["newest 2", "nightly"])
    planned = load_plan(recipe, QUIET)
    monkeypatch.setenv("PIPELINE_PINS", make_pins(planned, None, []).model_dump_json())
    add_torch(indexes / "cu130", "2.42.0+cu130")
    assert load_plan(recipe, QUIET).jobs == planned.jobs
    with pytest.raises(PipelineError, match="another recipe"):
        load_plan(write_recipe(tmp_path, "newest"), QUIET)


def test_a_workflow_never_goes_on_without_pytorchs_index(indexes, tmp_path, monkeypatch):
    monkeypatch.setenv("PIPELINE_TORCH_INDEX", "http://127.0.0.1:1")
    monkeypatch.delenv("GITHUB_ACTIONS", raising=False)
    recipe = write_recipe(tmp_path, ">=2.9")
    assert list(builds_of(load_plan(recipe, QUIET))) == ["cu130-torch2.11"]
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    with pytest.raises(PipelineError, match="cannot read"):
        load_plan(recipe, QUIET)


@pytest.mark.parametrize("torch", [">=2.9.1", "newest 0", "latest", "2.*", ">=2.9;<3"])
def test_what_is_no_range_is_refused(tmp_path, torch):
    with pytest.raises(RecipeError, match="is not a torch version"):
        load_recipe(write_recipe(tmp_path, torch))


def test_a_workflow_can_be_written_without_the_indexes(tmp_path):
    plan = make_plan(load_recipe(write_recipe(tmp_path, [">=2.90", "nightly"])))
    assert [job.id.split("-")[-1] for job in plan.jobs] == ["torchrange", "torchnightly"] * 2


@given(st.sets(st.tuples(st.integers(0, 30), st.integers(0, 2)), min_size=1), st.integers(1, 5))
def test_the_newest_n_are_a_range_from_the_oldest_of_them(versions, count):
    builds = [TorchBuild(f"2.{a}.{b}", "cpu", Machine.X86_64, (), True) for a, b in versions]
    newest = choose_versions(f"newest {count}", builds)
    assert [torch.release[1] for torch in newest] == sorted({a for a, _ in versions})[-count:]
    assert choose_versions(f">={newest[0]}", builds) == newest


def test_a_wrong_url_does_not_pass_for_an_empty_index(indexes, tmp_path, monkeypatch):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    with serving(indexes) as url:
        monkeypatch.setenv("PIPELINE_TORCH_INDEX", f"{url}/typo")
        with pytest.raises(PipelineError, match="answers 404"):
            load_plan(write_recipe(tmp_path, ">=2.9"), QUIET)
