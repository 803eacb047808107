"""The GitHub store's ordinary work and its refusals, against the loopback server."""

import json

import pytest

from pipeline.errors import ReleaseError
from pipeline.release.hold import delete_hold, hold_commit
from pipeline.release.stores.github.client import WRITES_PER_MINUTE
from pipeline.release.stores.store import Asset
from tests.support import github_schema
from tests.support.command import git
from tests.support.github import JOB_TOKEN, READ_TOKEN, TOKEN, GitHub
from tests.support.releases import DATE, QUIET, connect, make_project, store_of

TAG = f"demo-{DATE}"


@pytest.fixture
def github():
    with GitHub() as server:
        yield server


@pytest.fixture
def project(tmp_path):
    project = make_project(tmp_path)
    project.build()
    return project


def test_the_description_catches_a_wrong_request_or_reply():
    path = "/repos/{owner}/{repo}/releases"
    assert not github_schema.request_faults("POST", path, {}, {"tag_name": "a"})
    assert github_schema.request_faults("POST", path, {}, {"tag_name": "a", "make_latest": False})
    assert github_schema.request_faults("GET", path, {"limit": "1"}, {})
    assert github_schema.reply_faults("GET", path, 200, [{"id": "one"}])


def test_the_command_publishes_once(github, project):
    wheels = project.build()
    summary = project.out / "summary.md"
    done = project.release(to="github", env=github.env | {"GITHUB_STEP_SUMMARY": str(summary)})
    assert TOKEN not in done.stdout + done.stderr
    published = github.published()[TAG]
    assert all(published[wheel.name] == wheel.read_bytes() for wheel in wheels)
    assert not any(TOKEN.encode() in data for data in published.values())
    assert github.tags == {TAG: git(project.root, "rev-parse", "HEAD")}
    assert github.releases[0]["body"] == published["NOTES.md"].decode()
    assert "## GPUs" in summary.read_text()

    writes = github.writes()
    assert not project.publish(store_of(github))
    project.build(salt="other")
    with pytest.raises(ReleaseError, match="never changes"):
        project.publish(store_of(github))
    assert github.writes() == writes


def test_a_dry_run_and_a_plan_only_read(github, project):
    project.release("--dry-run", to="github:acme/demo", env=github.env)
    github.tags[TAG] = "0" * 40
    env = github.env | {"GITHUB_TOKEN": READ_TOKEN}
    answer = project.run("plan", "--to=github", "--date", DATE, "--json", env=env)
    assert json.loads(answer.stdout)["build"] == 1
    assert not github.writes()


def test_enterprise_private_and_paged(project, tmp_path_factory):
    with GitHub(prefix="/api/v3", page_size=2, private=True) as github:
        store = store_of(github)
        for build in range(3):
            wheel, _ = project.build(build=build)
            assert project.publish(store)
        reader = store_of(github, READ_TOKEN)
        assert [each.manifest.build for each in reader.releases()] == [2, 1, 0]
        copy = tmp_path_factory.mktemp("download") / "copy"
        reader.download(f"{TAG}.2", wheel.name, copy)
        assert copy.read_bytes() == wheel.read_bytes()
        with pytest.raises(ReleaseError, match="404"):
            store_of(github, None).releases()


@pytest.mark.parametrize(
    ("token", "said"), [(None, "no token"), ("expired", "401"), (READ_TOKEN, "can only read")]
)
def test_a_token_that_cannot_publish_stops_it_before_the_build(github, project, token, said):
    with pytest.raises(ReleaseError, match=said):
        project.begin(store_of(github, token))
    assert not github.writes()


def test_an_unpushed_commit_is_refused_but_another_repository_takes_the_wheels(github, project):
    github.commits = set()
    git(project.root, "remote", "add", "origin", f"{github.url}/acme/demo.git")
    project.build()
    with pytest.raises(ReleaseError, match="does not have commit"):
        project.publish(store_of(github))
    git(project.root, "remote", "set-url", "origin", f"{github.url}/acme/source.git")
    project.build()
    project.publish(store_of(github))
    assert github.tags == {TAG: "main"}


def test_a_workflow_that_is_edited_during_the_build_does_not_block_the_release(github, project):
    commit = git(project.root, "rev-parse", "HEAD")
    github.branches["pipeline-hold/demo"] = "0" * 40  # An earlier run failed.
    project.run("hold", env=github.env)
    assert github.branches == {"pipeline-hold/demo": commit}
    github.workflow_commits = {commit}
    assert project.publish(store_of(github))
    project.run("hold", "--delete", env=github.env)
    assert (github.tags, github.branches) == ({TAG: commit}, {})


@pytest.mark.parametrize("fault", ["502", "drop after"])
def test_holding_survives_a_failure_at_every_request(github, project, fault):
    client, file = connect(github), project.plan().file
    for number in range(2):
        for change, branches in ((hold_commit, 1), (delete_hold, 0)):
            github.log.clear()
            github.fault = lambda count, verb, path, at=number: fault if count == at else None
            assert change(client, file, QUIET)
            assert len(github.branches) == branches


def test_a_branch_that_github_refuses_stops_nothing(github, project):
    done = project.run("hold", "--json", env=github.env | {"GITHUB_TOKEN": READ_TOKEN})
    assert "do not edit any workflow" in done.stderr
    assert json.loads(done.stdout)["done"] is False


def test_a_commit_that_the_token_cannot_tag_is_released_once_a_person_tags_it(github, project):
    commit = git(project.root, "rev-parse", "HEAD")
    github.workflow_commits = {commit}
    with pytest.raises(ReleaseError, match="same workflow files") as caught:
        project.publish(store_of(github))
    assert f"git push origin {commit}:refs/tags/{TAG}" in caught.value.fix
    assert (github.published(), github.tags) == ({}, {})
    github.tags[TAG] = commit
    assert project.publish(store_of(github))
    assert sorted(github.uploaded) == sorted(github.published()[TAG])


def test_a_job_token_that_cannot_write_is_told_so(github, project):
    with pytest.raises(ReleaseError, match="403") as caught:
        project.publish(store_of(github, JOB_TOKEN))
    assert "contents: write" in caught.value.fix


def test_a_tag_that_appears_on_another_commit_during_the_upload_is_not_used(github, project):
    github.watch = lambda: github.uploaded and github.tags.setdefault(TAG, "0" * 40)
    with pytest.raises(ReleaseError, match="tag of commit 000"):
        project.publish(store_of(github))
    assert not github.published()


def test_a_draft_cannot_be_latest_but_is_once_it_is_resumed_and_published(github, project):
    with pytest.raises(ReleaseError, match=r"422.*cannot be draft"):
        connect(github).call("repos.create_release", tag_name="a", draft=True, make_latest="true")
    project.configure(release={"latest": True})
    project.build()
    github.fault = lambda count, verb, path: "502" if path.startswith("/uploads/") else None
    with pytest.raises(ReleaseError, match="502"):
        project.publish(store_of(github))
    [draft] = github.releases
    github.fault = lambda *_: None
    assert project.publish(store_of(github))
    assert github.latest == draft["id"]


def test_a_tag_that_is_there_must_be_of_our_commit(github, project):
    github.tags[TAG] = "0" * 40
    with pytest.raises(ReleaseError, match="tag of commit 000"):
        project.publish(store_of(github))
    github.tags[TAG] = git(project.root, "rev-parse", "HEAD")
    assert project.publish(store_of(github))


def test_other_peoples_releases_and_drafts_are_left_alone(github, project):
    client = connect(github)
    client.call("repos.create_release", tag_name="v1.0")
    client.call("repos.create_release", tag_name=TAG, draft=True, body="by hand")
    project.publish(store_of(github))
    assert [each["tag_name"] for each in github.releases] == ["v1.0", TAG, TAG]
    assert github.latest == github.releases[0]["id"]


def test_latest_moves_only_to_the_newest_release_that_is_not_pre(github, project):
    project.configure(release={"latest": True})
    store = store_of(github)
    for date, prerelease in ((DATE, False), ("20260615", True), ("20260601", False)):
        project.build(date=date)
        project.publish(store, prerelease=prerelease)
        assert github.latest == github.releases[0]["id"]


@pytest.mark.parametrize(
    ("assets", "said"),
    [
        ([Asset("x.whl", 2**31, "", b"")], "under 2 GiB"),
        ([Asset("x.whl", 1, "", b"")] * 1001, "1,000"),
        ([Asset("x-1!2.whl", 1, "", b"")], "rename"),
    ],
)
def test_what_github_would_not_take_is_refused_first(github, assets, said):
    with pytest.raises(ReleaseError, match=said):
        store_of(github).check_fit(assets)


def test_writes_are_paced(github):
    client = connect(github)
    for _ in range(WRITES_PER_MINUTE + 1):
        assert not client.slept
        client.call_if_exists("repos.delete_release", release_id=1)
    assert 0 < client.slept[0] <= 60


def test_pypi_is_asked_for_only_what_it_takes(github, project, monkeypatch):
    monkeypatch.setattr("pipeline.release.pypi.server.read_project_page", lambda *_: [])
    project.configure(stamp="build", release={"pypi": True})
    project.build(version="1.0+local")
    with pytest.raises(ReleaseError, match="PyPI"):
        project.publish(store_of(github))
    project.build()
    assert project.publish(store_of(github))
