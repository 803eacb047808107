import json

import pytest

from pipeline.errors import ReleaseError
from pipeline.release.stores.github import dispatch
from tests.support.github import GitHub
from tests.support.releases import QUIET, connect, make_project


@pytest.fixture
def github():
    with GitHub() as server:
        yield server


def test_the_command_starts_the_workflow_and_reports_its_failure(github, tmp_path):
    project = make_project(tmp_path)
    github.conclusion = "failure"
    words = ("dispatch", "--flavor", "linux-cuda", "--accept-loss", "--build=2", "-y", "--json")
    done = project.run(*words, env=github.env, code=1)
    (run,) = github.runs
    inputs = {"flavors": "linux-cuda", "accept-loss": "true", "build": "2"}
    assert run["sent"] == {"ref": "main", "inputs": inputs}
    assert "build: in progress" in done.stderr
    assert json.loads(done.stdout)["error"] == "the run ended as failure, in build"


@pytest.mark.parametrize("fault", [None, "limit", "drop after", "502 after"])
@pytest.mark.parametrize("details", [True, False])
def test_one_run_starts_and_is_the_one_that_is_followed(github, monkeypatch, fault, details):
    if details:
        monkeypatch.setattr(dispatch, "PUBLIC_API", github.api)
    github.runs.append({"id": 900, "html_url": "earlier", "polls": 0})
    github.fault = lambda count, verb, path: fault if count == 1 else None
    client = connect(github)
    run = dispatch.follow(client, dispatch.start(client, "demo.yml", "main", {}), QUIET)
    assert [each["id"] for each in github.runs] == [900, run.id]
    assert (run.conclusion, run.failed) == ("success", ())


def test_a_workflow_that_was_never_pushed_is_explained(github):
    with pytest.raises(ReleaseError) as caught:
        dispatch.start(connect(github), "other.yml", "main", {})
    assert "gen-matrix" in caught.value.fix
