"""`--rehearse` writes every file of a release, and changes nothing that users can see."""

import json

import pytest

from tests.support.command import git, pipeline
from tests.support.github import GitHub
from tests.support.releases import DATE, make_keys, make_project, snapshot


@pytest.fixture
def project(tmp_path):
    project = make_project(tmp_path / "project")
    project.build()
    return project


def test_the_files_are_those_that_are_then_published(project):
    with GitHub() as github:
        words = ("release", "--to=github", "--skip-build", "--rehearse=trial", "--json")
        answer = json.loads(project.run(*words, env=github.env).stdout)
        assert (answer["state"], github.writes()) == ("rehearsed", [])
        assert git(project.root, "status", "--porcelain") == ""
        project.release(to="github", env=github.env)
        rehearsed = {path.name: path.read_bytes() for path in project.root.glob("trial/[!.]*")}
        assert rehearsed == github.published()[f"demo-{DATE}"]


def test_verify_accepts_a_signed_rehearsal(project, tmp_path):
    private, public = make_keys(tmp_path)
    project.release("--rehearse", tmp_path / "trial", "--key", private)
    assert not project.site.exists()
    verdict = pipeline("verify", tmp_path / "trial", "--key", public).stdout
    assert "signed with the given key" in verdict


@pytest.mark.slow
def test_a_release_that_exists_and_a_failed_job_leave_the_store_alone(project):
    project.publish()
    before = snapshot(project.site)
    assert "already published" in project.release("--rehearse=trial", code=1).stderr
    project.configure(**{"before-all": "false"})
    words = ("release", "--to=site", "--rehearse=trial", "--flavor=linux-cpu", "--keep-going")
    assert "every job failed" in project.run(*words, code=1).stderr
    assert snapshot(project.site) == before
    assert not (project.root / "trial").exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--rehearse=src"], "not an empty folder"),
        (["--rehearse=site/releases/x"], "would be published"),
        (["--rehearse=trial", "--dry-run"], "cannot be used with --dry-run"),
    ],
)
def test_a_bad_request_is_refused_before_the_build(project, words, message):
    assert message in project.run("release", "--to=site", *words, code=2).stderr
