"""Release a set of parts from ready-made wheels."""

import zipfile
from types import SimpleNamespace

import pytest

from pipeline.errors import ReleaseError
from pipeline.plan.release_date import ReleaseDate
from pipeline.plan.select import select_jobs
from pipeline.release.options import ReleaseOptions
from pipeline.release.parts.shared_files import list_installed_files
from pipeline.release.publish import release
from pipeline.source.snapshot import describe_source
from tests.support.indexes import add_wheel
from tests.support.releases import DATE, QUIET, edit_record, make_project, write_built_wheel

PARTS = {
    "meta": {"distribution": "x", "pure": True},
    "core": {"distribution": "x-core"},
    "torch": {"distribution": "x-torch", "needs": "core"},
}
REQUIRES = {"meta": ['x-torch==1.0; extra == "torch"'], "torch": ["x-core==1.0"]}


@pytest.fixture
def project(tmp_path, monkeypatch):
    for version in ("1.0", "2.0"):
        add_wheel(tmp_path / "index", "dep", version)
    monkeypatch.setenv("UV_DEFAULT_INDEX", (tmp_path / "index").as_uri())
    for name in ("UV_EXTRA_INDEX_URL", "PIP_EXTRA_INDEX_URL"):
        monkeypatch.delenv(name, raising=False)
    return make_project(tmp_path / "p", flavors="linux-cpu", parts=PARTS, stamp="none")


def build(project, **changes_by_part):
    plan = project.plan()
    source = describe_source(plan, [project.out], QUIET)
    wheels = {}
    for job in plan.jobs:
        changes = {"requires": REQUIRES.get(job.part, ())} | changes_by_part.get(job.part, {})
        date = ReleaseDate(DATE)
        wheels[job.part] = write_built_wheel(plan, job, date, source, project.out, **changes)
    return wheels


@pytest.mark.parametrize("left_out", ["meta", "core", "torch"])
def test_no_part_may_be_left_out(project, left_out):
    build(project)
    plan = select_jobs(project.plan(), ids=[f"*-{part}" for part in PARTS if part != left_out])
    options = ReleaseOptions(plan, project.options().store, project.out)
    with pytest.raises(ReleaseError, match=f"linux-cpu-x86_64-{left_out}"):
        release(options, QUIET, confirm=lambda question: None)
    assert not project.site.exists()


def test_a_missing_part_is_refused_before_the_build(project):
    done = project.run("plan", "--to", "site", "--job", "*core", code=1)
    assert "no wheel of x," in done.stderr


def test_a_failed_part_stops_a_release_that_keeps_going(project):
    build(project)["torch"].unlink()
    with pytest.raises(ReleaseError, match="no wheel of x-torch"):
        project.run_release(keep_going=True)


def test_the_parts_must_have_one_version(project):
    build(project, core={"version": "1.1"})
    with pytest.raises(ReleaseError, match="different versions"):
        project.run_release()


def test_a_part_must_have_been_tested_with_the_released_core(project):
    wheels = build(project)
    edit_record(wheels["torch"], needs={wheels["core"].name: "0" * 64})
    with pytest.raises(ReleaseError, match="was tested with x_core"):
        project.run_release()


def test_two_parts_must_not_install_one_file(project):
    build(project, core={"module": "x_torch"})
    with pytest.raises(ReleaseError, match=r"x-core and x-torch both install x_torch\.py"):
        project.run_release()


def test_files_are_compared_where_they_are_installed(tmp_path):
    wheel = tmp_path / "a-1-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        for name in ("a/", "a-1.data/platlib/a/b.py", "a-1.data/scripts/s", "a-1.data/data/bin/d"):
            archive.writestr(name, "")
        archive.writestr("a-1.data/headers/a.h", "")
        archive.writestr("a-1.dist-info/entry_points.txt", "[console_scripts]\ne = a:b\n")
    assert list_installed_files(wheel) == {"a/b.py", *(f"../../../bin/{name}" for name in "sde")}


@pytest.mark.parametrize(
    "changes",
    [
        {"torch": {"requires": ["x-core==1.0", "dep>=2"]}},
        {"meta": {"requires": [*REQUIRES["meta"], 'dep>=2; extra == "torch"']}},
    ],
)
def test_requirements_that_conflict_are_refused(project, changes):
    build(project, core={"requires": ["dep<2"]}, **changes)
    with pytest.raises(ReleaseError, match=r"cannot be installed together(.|\n)*dep"):
        project.run_release()


def test_a_requirement_that_no_index_has_is_unchecked_and_not_refused(project):
    build(project, core={"requires": ["private-package"]})
    warnings = []
    progress = SimpleNamespace(step=QUIET.step, warn=warnings.append)
    assert release(project.options(), progress, lambda question: None).outcome == "published"
    assert "unchecked" in warnings[0]
    assert "private-package" in warnings[0]


def test_each_index_lists_all_that_its_wheels_need(project):
    parts = PARTS | {"core": {"distribution": "x-cu{cuda.major}"}}
    parts["torch"] = PARTS["torch"] | {"torch": "2.11"}
    project.configure(flavors="linux-cuda", parts=parts)
    build(project, torch={"requires": ["x-cu13==1.0", "torch==2.11.*"]})
    project.run_release()
    listed = {path.parent.relative_to(project.site) for path in project.site.glob("c*/*/*.html")}
    assert set(map(str, listed)) == {
        "cpu/x",
        *(f"cu130/{name}" for name in ("x", "x-cu13")),
        *(f"cu130torch2.11/{name}" for name in ("x", "x-cu13", "x-torch")),
    }
