"""A tag such as v2.0.0+cu13.bw.20260614.1 has a `+`, and looks like the tag of a version."""

import json

import pytest

from pipeline.site.write import write_site
from pipeline.source.snapshot import snapshot
from pipeline.workflow.tag_filter import filter_takes
from tests.support.command import git, pipeline
from tests.support.github import GitHub
from tests.support.installers import install
from tests.support.releases import DATE, QUIET, make_project, store_of
from tests.support.workflows import workflow_of, write_recipe

RELEASE = {"tag": "v{version}+cu13.bw.{date}"}
FIRST = f"v2.0.0+cu13.bw.{DATE}"
SECOND = f"{FIRST}.1"


@pytest.fixture
def project(tmp_path):
    return make_project(tmp_path / "project", release=RELEASE)


def release_twice(project, store=None):
    """Release two commits on one day, each with the number that the store gives it."""
    for _ in range(2):
        project.commit()
        number = project.begin(store, date=DATE).release_date.build
        project.build(build=number, version="2.0.0")
        project.publish(store)


def test_in_a_folder(project, tmp_path):
    release_twice(project)
    assert sorted(path.name for path in project.site.glob("releases/*")) == [FIRST, SECOND]
    # S3 reads a plain + in a path as a space.
    page = (project.site / "cu130/my-lib/index.html").read_text()
    assert f"releases/v2.0.0%2Bcu13.bw.{DATE}.1/" in page
    index = f"{project.site.as_uri()}/cu130/"
    assert install("pip", index, tmp_path / "new") == f"cu130 {DATE}.1"
    project.run("yank", SECOND, "--from=site", "--reason=slow", "-y")
    assert install("uv", index, tmp_path / "old") == f"cu130 {DATE}"


def test_on_github(project, tmp_path):
    with GitHub() as github:
        store = store_of(github)
        release_twice(project, store)
        assert list(github.tags) == list(github.published()) == [FIRST, SECOND]
        write_site(tmp_path / "pages", store.releases(), store.site_url())
        index = f"{(tmp_path / 'pages').as_uri()}/cu130/"
        assert install("pip", index, tmp_path / "target") == f"cu130 {DATE}.1"

        # A person's own tag takes a number too.
        github.tags[f"{FIRST}.4"] = "0" * 40
        project.commit()
        words = ("plan", "--to=github", "--date", DATE, "--json")
        assert json.loads(project.run(*words, env=github.env).stdout)["build"] == 5

        project.build(build=5, version="2.0.0")
        project.publish(store, prerelease=True)
        project.run("prune", "--from=github", "--keep=0", "-y", env=github.env)
        assert list(github.tags) == [FIRST, SECOND, f"{FIRST}.4"]


def test_the_build_sees_only_the_projects_own_tags(project):
    git(project.root, "tag", "v2.0.0")
    project.commit()
    wanted = git(project.root, "describe", "--tags")
    git(project.root, "tag", FIRST)
    git(project.root, "tag", "-a", "-m", "release", SECOND)
    with snapshot(project.plan(), [], QUIET) as source:
        assert git(source.folder, "describe", "--tags") == wanted


def test_the_tag_starts_no_workflow(tmp_path):
    own = workflow_of(write_recipe(tmp_path, release=RELEASE))["on"]["push"]["tags"]
    taken = [tag for tag in ("v2.0.0", FIRST, SECOND) if filter_takes(own, tag)]
    assert taken == ["v2.0.0"]

    write_recipe(tmp_path, "matrix/other.yml")
    warning = pipeline("gen-matrix", cwd=tmp_path).stderr
    assert "matrix/other.yml: a release of kernels" in warning
    advice = warning.split("'")[1]
    write_recipe(tmp_path, "matrix/other.yml", workflow={"tags": ["v[0-9]*", advice]})
    assert pipeline("gen-matrix", cwd=tmp_path).stderr == ""
