"""A release holds exactly its commit."""

import json
import zipfile

from pipeline.cache import cache_dir
from tests.support.builds import PURE, write
from tests.support.command import commit_all, git

TWO_JOBS = """
    source: .
    python: 3.11
    pass-env: [LIVE]
    before-build: echo edited | tee "$LIVE/tiny/data.txt" > "$LIVE/check.sh"
    test-sources: check.sh
    test: sh check.sh
    flavors:
      linux-cpu:
      linux-cuda: {cuda: 13.0, expect: {device-code: off}}
    """


def release(project, *flags, **how):
    return project.run("release", "--to", "site", "-y", *flags, **how)


def test_an_edit_during_a_release_reaches_no_wheel(project):
    project.write(PURE | {"tiny/data.txt": "committed", "check.sh": "true"})
    project.set_recipe(TWO_JOBS)
    commit_all(project.root)
    done = release(project, "--json", env={"LIVE": str(project.root)})
    assert (project.root / "tiny/data.txt").read_text() == "edited\n"
    assert not json.loads(done.stdout)["manifest"]["dirty"]
    wheels = [zipfile.ZipFile(path) for path in project.root.glob("site/releases/*/*.whl")]
    assert [wheel.read("tiny/data.txt") for wheel in wheels] == [b"committed"] * 2


def test_an_edit_in_a_submodule_that_git_ignores_is_refused(project, tmp_path):
    commit_all(write(tmp_path / "inner", {"a.h": "1"}))
    project.write(PURE)
    project.set_recipe("source: .\npython: 3.11\nflavors: linux-cpu")
    commit_all(project.root)
    git(project.root, "submodule", "add", "-q", tmp_path / "inner", "inner")
    git(project.root, "config", "-f", ".gitmodules", "submodule.inner.ignore", "dirty")
    commit_all(project.root)
    release(project, "--dry-run")
    project.write({"inner/a.h": "2"})
    assert git(project.root, "status", "--porcelain") == ""
    assert "the tree is dirty" in release(project, code=1).stderr


def test_a_killed_runs_snapshot_is_removed_by_the_next(project, tmp_path, monkeypatch):
    monkeypatch.setenv("PIPELINE_CACHE_DIR", str(tmp_path / "cache"))
    project.write(PURE)
    project.set_recipe("source: .\nflavors: linux-cpu")
    write(cache_dir(), {"snapshots/left/repo/file": ""})
    project.run("plan")
    assert list((cache_dir() / "snapshots").iterdir()) == []


def test_a_second_build_is_a_build_and_runs_its_test(project, tmp_path):
    header = write(tmp_path, {"outside.h": "1"}) / "outside.h"
    project.write(PURE)
    project.set_recipe(f"""
        source: .
        python: 3.11
        pass-env: [GITHUB_SHA]
        before-build: echo $GITHUB_SHA $(cat {header}) > tiny/made.txt
        test: echo ran >> {tmp_path}/runs
        flavors: linux-cpu
        """)
    project.build(env={"GITHUB_SHA": "a"})
    header.write_text("2")
    project.build(env={"GITHUB_SHA": "b"})
    assert project.member("tiny/made.txt") == b"b 2\n"
    project.build(env={"GITHUB_SHA": "b"})
    assert (tmp_path / "runs").read_text().split() == ["ran"] * 3
