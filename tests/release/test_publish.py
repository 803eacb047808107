"""What a release checks and records, with a folder as the store."""

import json
import os
import pty
import shutil
import subprocess

import pytest

from pipeline.errors import ReleaseError, UsageError
from pipeline.release import preflight
from pipeline.release.check import check_release
from pipeline.release.stores.folder import FolderStore
from pipeline.site.write import switching_site
from tests.support.command import PIPELINE, git
from tests.support.kernels import RELEASE
from tests.support.releases import DATE, FLAVORS, QUIET, edit_record, make_project, snapshot

TAG = f"demo-{DATE}"
NO_B200 = RELEASE.replace("10.0;", "")
WITHOUT_B200 = {"archs": [RELEASE, NO_B200]}
"""One file of two lacks it. The gate passes that where the recipe does not promise 10.0."""
FEWER_PROMISED = FLAVORS | {"linux-cuda": {"label": "cu13.bw", "archs": NO_B200}}


@pytest.fixture
def project(tmp_path):
    return make_project(tmp_path / "my project")


def newest(project):
    return FolderStore(project.site, switching_site, QUIET).releases()[0].manifest


def record_of(wheel):
    return json.loads(wheel.with_name(f"{wheel.name}.build.json").read_text())


def refusal(project, **choices):
    before = snapshot(project.site)
    with pytest.raises(ReleaseError) as caught:
        project.publish(**choices)
    assert snapshot(project.site) == before
    return f"{caught.value.message}\n{caught.value.fix}"


def test_the_layout_and_a_rerun_that_changes_nothing(project):
    project.configure(flavors=FLAVORS | {"macos": {}})
    wheels = [wheel.name for wheel in project.build()]
    answer = json.loads(project.release("--json").stdout)
    assert (answer["state"], answer["tag"]) == ("published", TAG)
    assert answer["manifest"]["commit"] == git(project.root, "rev-parse", "HEAD")
    folder = project.site / "releases" / TAG
    assert {path.name for path in folder.iterdir()} == {
        *(wheel + suffix for wheel in wheels for suffix in ("", ".metadata", ".cdx.json")),
        *("SHA256SUMS", "manifest.json", "provenance.intoto.json", "NOTES.md"),
    }
    assert (project.site / "cu130/my-lib/index.html").read_text().count("<a ") == 1
    assert (project.site / "cpu/my-lib/index.html").read_text().count("<a ") == 2
    assert TAG in (project.site / "index.html").read_text()
    assert check_release(folder).ok

    before = snapshot(project.site)
    assert "nothing changed" in project.release().stdout
    assert "nothing changed" in project.run("release", "--to=site", "--date", DATE).stdout
    assert snapshot(project.site) == before


def test_without_a_terminal_it_refuses_and_a_dry_run_writes_nothing(project):
    project.build()
    words = ("release", "--to", "site")
    assert "give -y" in project.run(*words, "--skip-build", code=1).stderr
    assert f"would publish {TAG}" in project.run(*words, "--skip-build", "--dry-run").stdout
    planned = json.loads(project.run(*words, "--dry-run", "--json", "--flavor=linux-cpu").stdout)
    assert (planned["state"], planned["jobs"]) == ("planned", ["linux-cpu-x86_64"])
    assert not project.site.exists()


@pytest.mark.parametrize(("typed", "code"), [(b"y\n", 0), (b"\n", 1)])
def test_on_a_terminal_it_shows_the_plan_and_asks(project, typed, code):
    wheel, _ = project.build()
    ours, theirs = pty.openpty()
    os.write(ours, typed)
    command = [PIPELINE, "release", project.recipe, "--to", "site", "--skip-build"]
    done = subprocess.run(command, cwd=project.root, stdin=theirs, capture_output=True, text=True)
    os.close(ours)
    os.close(theirs)
    assert done.stderr.index(wheel.name) < done.stderr.index("[y/N]")
    assert (done.returncode, project.site.exists()) == (code, code == 0)


def test_a_missing_wheel_stops_everything(project):
    project.build(flavors=["linux-cpu"])
    assert "linux-cuda-x86_64-cu130 (Python 3.12)" in refusal(project)


def test_a_missing_python_stops_everything(project):
    project.configure(python=["3.11", "3.12"])
    edit_record(project.build()[0], pythons=["3.12"])
    assert "(Python 3.11)" in refusal(project)


def test_a_wheel_that_changed_after_the_gate_is_refused(project):
    with project.build()[0].open("ab") as stream:
        stream.write(b"\0")
    assert "has changed since it passed the gate" in refusal(project)


@pytest.mark.parametrize("choices", [{}, {"date": "20260615"}])
def test_a_changed_wheel_is_reported_before_other_faults(project, choices):
    first, _ = project.build()
    first.write_bytes(b"not a zip file")
    assert f"{first} has changed since" in refusal(project, **choices)
    edit_record(first, tests=[])
    assert f"{first} has changed since" in refusal(project, **choices)


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"gate": {"ok": False}}, "did not pass the gate"),
        ({"tests": []}, "has not passed its test"),
        ({"tests": [{"kind": "test", "python": "3.12", "sha256": "0" * 64}]}, "passed its test"),
        ({"build": 1}, "different dates"),
    ],
)
def test_a_record_that_does_not_vouch_for_the_wheel_is_refused(project, fields, said):
    edit_record(project.build()[0], **fields)
    assert said in refusal(project)


def test_a_wheel_is_gated_again_whatever_its_record_says(project):
    wheel, _ = project.build()
    sound = record_of(wheel)
    project.build(archs=[RELEASE.replace("8.0;", "")])
    now = record_of(wheel)
    edit_record(wheel, gate=sound["gate"] | {"sha256": now["sha256"], "size": now["size"]})
    assert "cannot run on A100 (8.0)" in refusal(project)


def test_the_manifests_facts_come_from_the_bytes_and_the_recipe(project):
    wheel, _ = project.build()
    gate = record_of(wheel)["gate"]
    gate |= {"gpus": gate["gpus"] | {"7.5": "native"}, "min_driver": "450", "requires": ["x"]}
    edit_record(wheel, gate=gate, channel="cpu", version="9", cuda="12.8", archs="7.5", size=1)
    project.publish()
    entry = newest(project).wheels[0]
    stored = entry.model_dump()
    assert (stored["gpus"]["7.5"], stored["min_driver"], stored["requires"]) == (
        "none",
        "580.65.06",
        [],
    )
    assert (entry.channel, entry.cuda, entry.archs) == ("cu130", "13.0", RELEASE)
    assert (entry.version, entry.size) == (f"1.0+cu13.bw.{DATE}", wheel.stat().st_size)


def test_wheels_of_two_commits_are_refused(project):
    project.build()
    project.commit()
    project.build(flavors=["linux-cpu"])
    assert "different commits" in refusal(project)


def test_wheels_of_one_commit_may_come_from_checkouts_that_differ(project):
    wheel, _ = project.build()
    edit_record(wheel, source=record_of(wheel)["source"] | {"tree_sha256": "0" * 64})
    assert project.publish()


def test_wheels_of_another_recipe_or_date_or_copy_are_refused(project):
    project.build()
    assert "not for 20260615" in refusal(project, date="20260615")
    shutil.copytree(project.out / "demo", project.out / "again")
    assert "2 wheels named" in refusal(project)
    shutil.rmtree(project.out / "again")
    project.configure(version="2.0")
    assert "has changed since" in refusal(project)


def test_a_gpu_test_that_never_ran_is_recorded_unless_it_is_demanded(project):
    flavors = {"linux-cuda": {"gpu-test": "true"}}
    project.configure(flavors=flavors)
    project.build()
    project.publish()
    assert newest(project).wheels[0].tests_not_run == ("gpu-test",)

    project.configure(flavors=flavors, release={"require-gpu-test": True})
    (wheel,) = project.build(build=1)
    assert "--gpu" in refusal(project)
    (test,) = record_of(wheel)["tests"]
    edit_record(wheel, tests=[test, test | {"kind": "gpu-test", "gpu": "H100", "driver": "590.1"}])
    project.publish()
    assert newest(project).wheels[0].tests_not_run == ()
    assert "H100, driver 590.1" in (project.site / f"releases/{TAG}.1/NOTES.md").read_text()


def test_a_dirty_tree_is_refused_or_recorded(project):
    (project.root / "src/new.c").touch()
    with pytest.raises(ReleaseError, match="dirty"):
        project.begin()
    project.build()
    (project.root / "src/new.c").unlink()
    assert "built with uncommitted" in refusal(project)
    project.publish(allow_dirty=True)
    assert newest(project).dirty
    assert "uncommitted" in (project.site / "releases" / TAG / "NOTES.md").read_text()


def test_the_wheels_and_the_site_are_not_dirt(project):
    for build in (0, 1):
        project.build(build=build)
        project.publish()
        assert git(project.root, "status", "--porcelain")
        assert not newest(project).dirty


def test_a_published_release_never_changes(project):
    project.build()
    project.publish()
    assert not project.publish(flavors=["linux-cpu"])
    assert "as a release" in refusal(project, prerelease=True)
    project.build(salt="other")
    assert "--build 1" in refusal(project)


def test_an_unstamped_name_never_comes_to_mean_other_bytes(project):
    project.configure(stamp="none", flavors={"linux-cpu": {}})
    project.build()
    project.publish()
    project.build(build=1)
    assert "with other bytes" in refusal(project)
    project.build(build=1, version="1.1")
    assert project.publish()


def test_the_tag_is_the_recipes_to_set(project):
    project.configure(release={"tag": "v{version}+{date}"})
    project.build(build=2, version="2.0.0")
    project.publish()
    assert newest(project).tag == f"v2.0.0+{DATE}.2"


@pytest.mark.parametrize("change", [WITHOUT_B200, {"requires": []}])
def test_a_loss_needs_its_own_flag(project, change):
    project.configure(flavors=FEWER_PROMISED)
    whole = {"archs": [RELEASE], "requires": ["onnx"]}
    project.build(**whole)
    project.publish()
    project.build(build=1, **whole | change)
    assert "--accept-loss" in refusal(project)
    project.publish(accept_loss=True)
    assert "**Lost:**" in (project.site / f"releases/{TAG}.1/NOTES.md").read_text()
    project.build(build=2, **whole | change)
    assert project.publish()


def test_leaving_a_flavor_out_is_no_loss_and_hides_none(project):
    project.configure(flavors=FEWER_PROMISED)
    project.build(archs=[RELEASE])
    project.publish()
    project.build(build=1)
    project.publish(flavors=["linux-cpu"])
    assert newest(project).omitted == ("linux-cuda-x86_64-cu130",)
    project.build(build=2, **WITHOUT_B200)
    assert "(10.0): native -> partial" in refusal(project)


def test_taking_a_flavor_out_of_the_recipe_is_a_loss(project):
    project.build()
    project.publish()
    project.configure(flavors={"linux-cpu": {}})
    project.build(build=1)
    assert "dropped" in refusal(project)


def test_a_loss_accepted_for_a_prerelease_is_asked_for_again(project):
    project.configure(flavors=FEWER_PROMISED)
    project.build(archs=[RELEASE])
    project.publish()
    project.build(build=1, **WITHOUT_B200)
    project.publish(prerelease=True, accept_loss=True)
    assert f"{DATE}.1" in (project.site / "pre/cu130/my-lib/index.html").read_text()
    assert f"{DATE}.1" not in (project.site / "cu130/my-lib/index.html").read_text()
    project.build(build=2, **WITHOUT_B200)
    assert "--accept-loss" in refusal(project)


def test_recipes_share_a_destination(project):
    other = make_project(project.root, name="other", flavors={"linux-cuda": {"archs": NO_B200}})
    project.build()
    other.build(name="second", **WITHOUT_B200)
    assert project.publish()
    assert other.publish()
    listed = (project.site / "cu130/index.html").read_text()
    assert '"my-lib/"' in listed
    assert '"second/"' in listed


def test_the_notes_list_the_commits_as_text(project):
    project.build()
    project.publish()
    git(project.root, "commit", "--allow-empty", "-m", "Fix <img src=x> for @all | [a](b)")
    project.build(build=1, requires=["nvidia-cublas>=13.5"])
    project.publish()
    notes = (project.site / f"releases/{TAG}.1/NOTES.md").read_text()
    commits = notes.partition("## Commits")[2].strip().splitlines()
    assert [line.split(" ", 2)[2] for line in commits] == [
        "Fix \\<img src=x\\> for @\N{WORD JOINER}all \\| \\[a\\](b)"
    ]
    assert "(10.0) | native |" in notes
    assert "driver: 580.65.06 -\\> 590" in notes
    assert f"my-lib==1.0+cu13.bw.{DATE}.1 --extra-index-url {project.site.as_uri()}/cu130/" in notes


def test_a_destination_that_is_someone_elses_is_left_alone(project):
    project.build()
    project.site.mkdir()
    (project.site / "index.html").write_text("mine")
    for folder, said in [
        (project.site, "is not ours"),
        (project.site / "index.html/below", "is a file"),
        (project.root, "holds the project"),
    ]:
        with pytest.raises(UsageError, match=said):
            project.publish(FolderStore(folder, switching_site, QUIET), allow_dirty=True)
    assert [path.name for path in project.site.iterdir()] == ["index.html"]


def test_it_never_leaves_out_another_machines_job_unasked(project):
    with pytest.raises(ReleaseError, match="cannot build linux-cuda") as caught:
        preflight.require_buildable(project.plan().jobs, "Darwin", "arm64")
    assert "--here" in caught.value.fix
