"""Compare the sample recipes' workflows with saved copies. UPDATE_SNAPSHOTS=1 saves new ones."""

import os

import pytest
import yaml
from ruamel.yaml import YAML

from pipeline.recipe.load import load_recipe
from pipeline.recipe.workflow import RequiredJob, Step, Steps, WorkflowSettings
from tests.support.command import ROOT
from tests.support.workflows import RECIPES, SAMPLES, text_of


@pytest.mark.parametrize("recipe", SAMPLES, ids=lambda path: path.stem)
def test_text_is_as_recorded(recipe):
    snapshot = recipe.parents[1] / "snapshots" / recipe.name
    if os.environ.get("UPDATE_SNAPSHOTS"):
        snapshot.write_text(text_of(recipe))
    assert text_of(recipe) == snapshot.read_text()


@pytest.mark.parametrize("recipe", RECIPES, ids=lambda path: path.stem)
def test_yaml_1_1_and_1_2_read_the_same(recipe):
    text = text_of(recipe)
    assert repr(yaml.safe_load(text)) == repr(YAML(typ="safe", pure=True).load(text))


def test_one_sample_uses_every_option():
    settings = load_recipe(ROOT / "tests/workflow/matrix/everything.yml").recipe.workflow
    sections = {
        WorkflowSettings: [settings],
        Steps: [settings.steps],
        Step: [step for _, steps in settings.steps for step in steps],
        RequiredJob: settings.jobs.values(),
    }
    for model, used in sections.items():
        assert set().union(*(each.model_fields_set for each in used)) == set(model.model_fields)
