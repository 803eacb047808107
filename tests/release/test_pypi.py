"""Check a release against PyPI's rules, and upload it with the real uv."""

import json

import pytest

from pipeline.build.inside.version_rules import find_broken_rule
from pipeline.errors import ReleaseError
from tests.support.pypi import PYPI_TOKEN, TOKEN_ENV, fake_pypi, settings_for
from tests.support.releases import edit_record, make_project

WHEEL = "my_lib-1.0-py3-none-manylinux_2_17_x86_64.whl"
PARTS = {
    "meta": {"distribution": "a-meta", "pure": True},
    "core": {"distribution": "z-core"},
    "binding": {"distribution": "m-binding", "needs": "core"},
}


@pytest.fixture
def pypi():
    with fake_pypi() as server:
        yield server


@pytest.fixture
def project(tmp_path, pypi):
    return make_project(
        tmp_path, flavors="linux-cpu", release={"pypi": settings_for(pypi.url)}, stamp="label"
    )


def upload(project, *flags, **how):
    return project.run("upload", "--from", "site", "-y", *flags, **{"env": TOKEN_ENV} | how)


@pytest.mark.parametrize(
    ("file", "days_ago", "message"),
    [
        ("my_lib-1.0-cp312-cp312-win_amd64.whl", 15, "more than 14 days"),
        ("my-lib-1.0.0.tar.gz", 15, "more than 14 days"),
        (WHEEL, 0, "already has a wheel of my-lib 1.0"),
        ("my_lib-1.0-cp312-cp312-win_amd64.whl", 13, None),
        ("my_lib-1.0-cp311-cp311-manylinux_2_17_x86_64.whl", 0, None),
        ("my_lib-1.0-py3-none-manylinux_2_17_aarch64.whl", 0, None),
        (WHEEL.replace("1.0", "0.9"), 400, None),
    ],
)
def test_the_plan_refuses_what_pypi_would(project, pypi, file, days_ago, message):
    pypi.add(file, days_ago=days_ago)
    if message:
        with pytest.raises(ReleaseError, match=message):
            project.begin()
    assert project.begin(prerelease=bool(message)).plan.jobs


def test_skip_pypi_releases_a_closed_version_to_the_index_alone(project, pypi):
    pypi.add(WHEEL, days_ago=20)
    assert "14 days" in project.run("plan", code=1).stderr
    project.run("plan", "--skip-pypi")
    project.build()
    project.release("--skip-pypi")
    assert "nothing to upload" in upload(project).stderr


def test_a_second_sdist_is_refused_at_plan_time(project, pypi):
    project.configure(flavors="linux-cpu", release={"sdist": True, "pypi": settings_for(pypi.url)})
    pypi.add("my_lib-1.0.tar.gz")
    with pytest.raises(ReleaseError, match="takes only one"):
        project.begin()


def test_a_version_that_only_the_backend_knows_is_left_to_the_build(project, pypi):
    (project.root / "src/pyproject.toml").write_text('[project]\nname = "my-lib"\n')
    project.commit()
    pypi.add(WHEEL.replace("x86_64", "aarch64"), days_ago=20)
    rules = project.begin().version_rules
    assert "my-lib 1.0 has been on" in find_broken_rule(rules, "1.0+cu130")[0]
    assert not find_broken_rule(rules, "1.1")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"padding": 10**6}, "too large for PyPI"),
        ({"version": "1.0+g1234"}, "local version"),
        ({"requires": ["dep @ https://example.org/dep.zip"]}, "requires dep by a URL"),
        ({}, "with other bytes"),
    ],
)
def test_nothing_is_published_if_pypi_would_refuse_a_file(project, pypi, changes, message):
    settings = settings_for(pypi.url, **{"max-size": "900kB"})
    project.configure(flavors="linux-cpu", release={"pypi": settings}, stamp="label")
    pypi.add(WHEEL)
    project.build(**changes)
    with pytest.raises(ReleaseError, match=message):
        project.run_release()
    assert not project.site.exists()


def test_an_unreachable_pypi_is_unchecked_until_the_upload(tmp_path):
    with fake_pypi() as stopped:
        pass
    release = {"pypi": settings_for(stopped.url)}
    project = make_project(tmp_path, flavors="linux-cpu", release=release)
    project.build()
    assert "unchecked: whether 127.0.0.1" in project.release().stderr
    assert "cannot read" in upload(project, code=1).stderr


def test_only_the_chosen_wheels_are_uploaded(project, pypi):
    project.configure(
        release={"pypi": settings_for(pypi.url, wheels={"flavor": "linux-cuda"})}, stamp="label"
    )
    chosen, other = project.build()
    assert "pipeline upload" in project.release().stderr
    assert not pypi.files
    assert "would upload 1 file" in upload(project, "--dry-run").stdout
    upload(project)
    assert {name: content for name, (content, _) in pypi.files.items()} == {
        WHEEL: chosen.read_bytes()
    }
    assert "+cpu" in other.name


def test_a_rerun_finishes_the_upload_and_the_meta_package_goes_last(project, pypi):
    project.configure(flavors="linux-cpu", parts=PARTS, release={"pypi": settings_for(pypi.url)})
    project.build()
    project.release()
    upload(project, "--stage", project.root / "stage")
    staged = {path.name[0]: path.parent.name for path in project.root.glob("stage/*/*")}
    assert staged == {"z": "first", "m": "first", "a": "last"}

    pypi.room = 1
    stopped = upload(project, code=1)
    assert "stopped after 1 of 3 files" in stopped.stderr
    assert PYPI_TOKEN not in stopped.stderr
    pypi.room = 3
    result = json.loads(upload(project, "--json").stdout)
    assert (len(result["already_there"]), len(result["files"])) == (1, 2)
    assert [name.partition("-")[0] for name in pypi.files] == ["z_core", "m_binding", "a_meta"]
    assert "lacks no file" in upload(project).stdout


def test_a_damaged_or_yanked_release_is_not_uploaded(project, pypi):
    project.build()
    tag = project.run_release().manifest.tag
    project.run("yank", tag, "--from", "site", "-y")
    assert "is yanked" in upload(project, code=1).stderr
    project.run("yank", tag, "--from", "site", "-y", "--undo")
    (project.site / "releases" / tag / WHEEL).write_bytes(b"damaged")
    assert "does not match its digest" in upload(project, code=1).stderr
    assert not pypi.files


def test_a_selection_cannot_leave_a_part_off_pypi(project, pypi):
    settings = settings_for(pypi.url, wheels=[{"part": "meta"}, {"flavor": "linux-cuda"}])
    parts = {name: PARTS[name] for name in ("meta", "core")}
    project.configure(parts=parts, release={"pypi": settings})
    with pytest.raises(ReleaseError, match="PyPI would get other parts, but no wheel of z-core"):
        project.begin(flavors=["linux-cpu"])


def test_a_wheel_for_pypi_cannot_require_a_part_that_stays_on_the_index(project, pypi):
    parts = {name: PARTS[name] for name in ("meta", "core")}
    release = {"pypi": settings_for(pypi.url, wheels={"part": "meta"})}
    project.configure(flavors="linux-cpu", parts=parts, release=release)
    project.build(requires=["z-core==1.0"])
    with pytest.raises(ReleaseError, match=r"requires z-core==1\.0, which does not"):
        project.run_release()


@pytest.mark.parametrize(
    ("sdist", "message"),
    [
        ("a_meta", "has the name of meta"),
        ("core", "as the project core, which the recipe does not"),
    ],
)
def test_a_parts_sdist_cannot_take_a_name_that_is_not_its_own(project, pypi, sdist, message):
    parts = {"meta": PARTS["meta"] | {"sdist": False}, "core": PARTS["core"]}
    release = {"sdist": True, "pypi": settings_for(pypi.url, wheels={"part": "meta"})}
    project.configure(flavors="linux-cpu", parts=parts, release=release)
    _, core = project.build()
    edit_record(core, sdist={"file": f"{sdist}-1.0.tar.gz", "sha256": "0" * 64, "size": 1})
    with pytest.raises(ReleaseError, match=message):
        project.run_release()
