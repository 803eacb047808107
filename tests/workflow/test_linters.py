import re
import shutil

import pytest

from tests.support.command import ROOT
from tests.support.workflows import RECIPES, lint, text_of, write_recipe


@pytest.fixture
def workflows(tmp_path):
    folder = tmp_path / ".github/workflows"
    folder.mkdir(parents=True)
    return folder


def test_every_workflow_passes(tmp_path, workflows):
    odd = write_recipe(tmp_path, "matrix/it's $my `recipe` [1].yml", name="odd", source="a b/c+d")
    for number, recipe in enumerate([*RECIPES, odd]):
        (workflows / f"{number}.yml").write_text(text_of(recipe))
    shutil.copy(ROOT / ".github/workflows/ci.yml", workflows)
    assert lint(tmp_path) == {}


def test_actions_get_only_inputs_that_they_have(tmp_path, workflows):
    """Replace commits with tags, because actionlint knows the inputs only of a major version."""
    keys = {"stamp": "build", "release": {"pypi": True}, "shards": 2}
    text = text_of(write_recipe(tmp_path, gpu_test="true", gpu_runner="spark", **keys))
    text = re.sub(r"@[0-9a-f]{40} # (v[0-9]+).*", r"@\1", text)
    text = text.replace("pypi-publish@v1", "pypi-publish@release/v1")
    (workflows / "by-tag.yml").write_text(text.replace("skip-existing", "misspelt"))
    assert set(re.findall(r'input "(.*?)" is', lint(tmp_path)["actionlint"])) == {"misspelt"}


def test_each_linter_objects_to_a_bad_one(tmp_path, workflows):
    text = text_of(write_recipe(tmp_path))
    text = text.replace('"$JOB_ID"', "$JOB_ID").replace("credentials: false", "credentials: true")
    text = text.replace("gen-matrix matrix/kernels.yml --check", "${{ github.head_ref }}")
    (workflows / "good-syntax.yml").write_text(text)
    (workflows / "bad-syntax.yml").write_text(text.replace("name: kernels", "title: kernels"))
    objections = lint(tmp_path)
    assert "SC2086" in objections["actionlint"]
    assert "title" in objections["schema"]
    (workflows / "bad-syntax.yml").unlink()
    assert "template-injection" in lint(tmp_path)["zizmor"]
