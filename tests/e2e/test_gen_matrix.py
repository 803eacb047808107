import json
import shutil

import pytest

from tests.support.command import ROOT, commit_all, pipeline
from tests.support.workflows import write_recipe


@pytest.fixture
def workflow(tmp_path):
    write_recipe(tmp_path)
    return tmp_path / ".github/workflows/kernels.yml"


def test_our_own_workflows_are_current():
    assert "demo.yml is up to date" in pipeline("gen-matrix", "--check", cwd=ROOT).stdout


def test_writes_then_checks(tmp_path, workflow):
    assert "is missing" in pipeline("gen-matrix", "--check", cwd=tmp_path, code=1).stderr
    assert not workflow.parent.exists()
    done = pipeline("gen-matrix", cwd=tmp_path)
    assert done.stdout.startswith("wrote .github/workflows/kernels.yml\n")
    assert "linux-cuda-x86_64-cu130" in done.stdout
    assert done.stderr == ""
    written = workflow.read_bytes()
    assert written.splitlines()[0].endswith(b"pipeline gen-matrix matrix/kernels.yml")

    # From another folder, and as git checks it out with autocrlf.
    workflow.write_bytes(written.replace(b"\n", b"\r\n"))
    pipeline("gen-matrix", "kernels.yml", "--check", cwd=tmp_path / "matrix")

    write_recipe(tmp_path, python=["3.10", "3.13"])
    drift = pipeline("gen-matrix", "--check", "--json", cwd=tmp_path, code=1)
    assert '+          - {id: linux-cuda-x86_64-cu130, python: ["3.10", "3.13"]' in drift.stderr
    assert json.loads(drift.stdout)["include"][0]["python"] == ["3.10", "3.13"]
    assert workflow.read_bytes() == written.replace(b"\n", b"\r\n")


def test_a_hand_edit_is_drift_and_is_undone(tmp_path, workflow):
    pipeline("gen-matrix", cwd=tmp_path)
    written = workflow.read_text()
    workflow.write_text(f"# Copyright\n{written}".replace("contents: read", "contents: write"))
    pipeline("gen-matrix", "--check", cwd=tmp_path, code=1)
    pipeline("gen-matrix", cwd=tmp_path)
    assert workflow.read_text() == written


def test_text_depends_on_the_recipe_alone(tmp_path):
    texts = set()
    for seed in "12":
        shutil.copytree(ROOT / "tests/workflow/matrix", tmp_path / seed / "matrix")
        pipeline(
            "gen-matrix", tmp_path / seed / "matrix/everything.yml", env={"PYTHONHASHSEED": seed}
        )
        texts.add((tmp_path / seed / ".github/workflows/version-2.yml").read_text())
    assert texts == {(ROOT / "tests/workflow/snapshots/everything.yml").read_text()}


def test_json_is_a_matrix_and_writes_nothing(tmp_path, workflow):
    runner = ["self-hosted", "linux", "x64", "blackwell"]
    write_recipe(tmp_path, python=["3.11", "3.12"], runner=runner)
    entry = {"id": "linux-cuda-x86_64-cu130", "flavor": "linux-cuda", "machine": "x86_64"}
    entry |= {"cuda": "13.0", "torch": None, "python": ["3.11", "3.12"], "runner": runner}
    assert json.loads(pipeline("gen-matrix", "--json", cwd=tmp_path).stdout) == {"include": [entry]}

    write_recipe(tmp_path, "matrix/other.yaml")
    both = json.loads(pipeline("gen-matrix", "--json", cwd=tmp_path).stdout)["include"]
    assert [each["recipe"] for each in both] == ["matrix/kernels.yml", "matrix/other.yaml"]
    assert not workflow.parent.exists()


def test_a_workflow_of_someone_elses_stops_every_write(tmp_path, workflow):
    write_recipe(tmp_path, "matrix/a-first.yml")
    workflow.parent.mkdir(parents=True)
    workflow.write_bytes(b"name: caf\xe9\n")
    assert "not written by pipeline" in pipeline("gen-matrix", cwd=tmp_path, code=1).stderr
    assert [path.read_bytes() for path in workflow.parent.iterdir()] == [b"name: caf\xe9\n"]


def test_two_recipes_cannot_share_a_workflow(tmp_path, workflow):
    pipeline("gen-matrix", "matrix/kernels.yml", "./matrix/../matrix/kernels.yml", cwd=tmp_path)
    written = workflow.read_text()
    copy = write_recipe(tmp_path, "matrix/copy.yml", name="kernels")
    assert "rename one" in pipeline("gen-matrix", cwd=tmp_path, code=2).stderr
    assert "the workflow of matrix/kernels.yml" in pipeline("gen-matrix", copy, code=1).stderr
    assert workflow.read_text() == written

    (tmp_path / "matrix/kernels.yml").unlink()
    pipeline("gen-matrix", copy)
    assert "matrix/copy.yml" in workflow.read_text()


def test_a_renamed_recipes_old_workflow_is_reported(tmp_path, workflow):
    pipeline("gen-matrix", cwd=tmp_path)
    write_recipe(tmp_path, name="renamed")
    assert "kernels.yml is left over" in pipeline("gen-matrix", cwd=tmp_path).stderr
    pipeline("gen-matrix", "--check", cwd=tmp_path, code=1)
    workflow.unlink()
    pipeline("gen-matrix", "--check", cwd=tmp_path)


def test_without_a_tool_it_warns_with_the_line_to_add(tmp_path, workflow):
    write_recipe(tmp_path, tool=None)
    assert "add this line: tool: git+https://" in pipeline("gen-matrix", cwd=tmp_path).stderr
    assert "pip install" not in workflow.read_text()


def test_a_workflow_that_github_would_not_see_is_reported(tmp_path):
    recipe = write_recipe(tmp_path, "ci/kernels.yml")
    commit_all(tmp_path)
    assert "GitHub reads workflows" in pipeline("gen-matrix", recipe).stderr


def test_256_jobs_are_taken_and_more_are_not(tmp_path, workflow):
    axes = {"machine": ["x86_64", "aarch64"], "torch": [f"3.{minor}" for minor in range(128)]}
    write_recipe(tmp_path, **axes)
    pipeline("gen-matrix", cwd=tmp_path)
    assert workflow.read_text().count("- {id: ") == 256
    write_recipe(tmp_path, flavors={"linux-cuda": axes, "macos": {}})
    assert "257 jobs" in pipeline("gen-matrix", cwd=tmp_path, code=2).stderr


def test_no_recipe(tmp_path):
    assert "pipeline init" in pipeline("gen-matrix", cwd=tmp_path, code=2).stderr
    assert "gone.yml" in pipeline("gen-matrix", "gone.yml", cwd=tmp_path, code=2).stderr
