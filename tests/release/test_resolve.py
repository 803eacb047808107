"""Which date and number a release takes."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from pipeline.errors import ReleaseError
from pipeline.plan.release_date import ReleaseDate
from pipeline.recipe.release import ReleaseSettings
from pipeline.release.stores.folder import FolderStore
from pipeline.site.write import switching_site
from tests.support.builds import PURE, write
from tests.support.command import commit_all, git, pipeline
from tests.support.releases import DATE, QUIET, make_project


def begin(project, **choices):
    found = project.begin(**{"date": DATE} | choices)
    return found.release_date.build, found.published is not None


@pytest.mark.parametrize("in_git", [True, False])
def test_the_same_source_is_the_same_release_and_another_takes_the_next_number(tmp_path, in_git):
    project = make_project(tmp_path, git=in_git)
    assert begin(project) == (0, False)
    project.build()
    project.publish()
    assert (
        bool(FolderStore(project.site, switching_site, QUIET).releases()[0].manifest.commit)
        == in_git
    )
    assert begin(project) == (0, True)
    assert begin(project, build=3) == (3, False)
    assert begin(project, prerelease=True) == (1, False)
    assert begin(project, date="20260615") == (0, False)

    (project.root / "src/kernel.cu").write_text("// new")
    project.commit()
    assert begin(project) == (1, False)
    with pytest.raises(ReleaseError, match="already exists"):
        begin(project, build=0)
    project.build(build=5)
    project.publish()
    project.configure(version="2")
    assert begin(project) == (6, False)


def test_two_states_of_a_dirty_tree_are_two_releases(tmp_path):
    project = make_project(tmp_path)
    (project.root / "src/kernel.cu").write_text("// one")
    project.build()
    project.publish(allow_dirty=True)
    assert begin(project, allow_dirty=True) == (0, True)
    (project.root / "src/kernel.cu").write_text("// two")
    assert begin(project, allow_dirty=True) == (1, False)


def test_a_partial_or_yanked_release_does_not_stand_for_the_whole(tmp_path):
    project = make_project(tmp_path)
    _, cpu = project.build()
    project.publish(flavors=["linux-cpu"])
    assert begin(project, flavors=["linux-cpu"]) == (0, True)
    assert begin(project) == (1, False)
    FolderStore(project.site, switching_site, QUIET).set_yanked(f"demo-{DATE}", {cpu.name: ""})
    assert begin(project, flavors=["linux-cpu"]) == (1, False)


def test_a_git_source_stays_at_the_commit_that_the_plan_saw(tmp_path):
    upstream = write(tmp_path / "upstream", PURE)
    planned = commit_all(upstream)
    commit_all(upstream)
    write(tmp_path, {"matrix/r.yml": "source: {git: upstream}\nflavors: linux-cpu"})

    def source_commit(**env):
        answer = pipeline("plan", "--json", cwd=tmp_path, env=env).stdout
        return json.loads(answer)["source_commit"]

    assert source_commit() == git(upstream, "rev-parse", "HEAD")
    assert source_commit(PIPELINE_SOURCE_COMMIT=planned) == planned


def test_a_destination_is_checked_as_its_releases_and_keeps_its_index(tmp_path):
    project = make_project(tmp_path / "project")
    project.build()
    project.publish()
    pipeline("verify", project.site)
    next(project.site.glob("releases/*/NOTES.md")).write_text("changed")
    assert "NOTES.md" in pipeline("verify", project.site, code=1).stdout

    (tmp_path / "other/releases").mkdir(parents=True)
    said = project.run("index", "--from", "site", "--out", tmp_path / "other", code=2).stderr
    assert "whose index would be lost" in said
    said = project.run("release", "--to", "https://me:hunter2@example.invalid/r", code=2).stderr
    assert "hunter2" not in said


def test_plan_answers_a_workflow(tmp_path):
    project = make_project(tmp_path / "project")
    project.build()
    project.publish()
    words = ("plan", "--to", "site", "--date", DATE, "--json")
    answer = json.loads(project.run(*words).stdout)
    assert (answer["changed"], answer["published"], answer["tag"]) == (False, True, f"demo-{DATE}")

    project.commit()
    project.run(*words, "--github-output", env={"GITHUB_OUTPUT": str(tmp_path / "output")})
    assert {
        f"date={DATE}",
        "build=1",
        f"commit={git(project.root, 'rev-parse', 'HEAD')}",
        "changed=true",
        "published=false",
        "flavors=linux-cuda linux-cpu",
    } <= set((tmp_path / "output").read_text().splitlines())


@given(
    st.sampled_from(["{name}-{date}", "v{version}+{date}", "{date}.{name}", "{version}.{date}"]),
    st.sampled_from(["demo", "a.b-2"]),
    st.sampled_from(["1", "2.0.0", "1.0rc1", "1!2.0"]),
    st.integers(0, 99),
)
def test_a_tag_gives_back_its_number(pattern, name, version, build):
    settings = ReleaseSettings(tag=pattern)
    tag = settings.tag_for(name, version, str(ReleaseDate(DATE, build)))
    assert settings.parse_build_number(tag, name, DATE) == build
    assert settings.parse_build_number(tag, name, "20260615") is None


@pytest.mark.parametrize(
    "pattern",
    ["{name}", "{dat}", "{date}{date}", "../{date}", "a {date}", "{date}{", "{date}.lock"],
)
def test_a_tag_that_cannot_work_is_refused(pattern):
    with pytest.raises(ValidationError):
        ReleaseSettings(tag=pattern)


@pytest.mark.parametrize("where", ["ignored", "../outside"])
def test_a_source_that_the_commit_does_not_hold_is_told_apart_by_its_files(tmp_path, where):
    project = make_project(tmp_path / "project")
    source = (project.root / "src").rename(project.root / where)
    (project.root / ".gitignore").write_text("ignored\n")
    project.configure(source=where)
    project.build()
    project.publish()
    assert begin(project) == (0, True)
    (source / "kernel.cu").write_text("// new")
    assert begin(project) == (1, False)
