"""A wheel's debug symbols on their way from the output folder into a release."""

import json

import pytest

from pipeline.errors import ReleaseError
from pipeline.record import file_sha256, symbols_path
from pipeline.release.check import check_release
from pipeline.release.manifest import MANIFEST, PROVENANCE, SUMS
from tests.support.github import GitHub
from tests.support.pypi import fake_pypi, settings_for
from tests.support.releases import DATE, attest, edit_record, make_project, store_of
from tests.support.workflows import workflow_of, write_recipe

TAG = f"demo-{DATE}"


def add_symbols(wheel):
    """Put symbols beside a wheel, and return their entry in its record."""
    symbols = symbols_path(wheel)
    symbols.write_bytes(b"symbols")
    entry = {"sha256": file_sha256(symbols), "size": 7}
    edit_record(wheel, debug_symbols=entry)
    return entry


@pytest.fixture
def project(tmp_path):
    """A project with two wheels, of which the first has symbols."""
    project = make_project(tmp_path / "project")
    wheel, _ = project.build()
    project.symbols = symbols_path(wheel)
    project.entry = add_symbols(wheel)
    return project


def test_a_release_lists_the_symbols_everywhere_but_in_pips_index(project, tmp_path):
    project.run_release(stage=tmp_path / "stage")
    project.publish(attestation=attest(tmp_path / "stage" / SUMS, tmp_path / "bundle"))
    folder, name = project.site / "releases" / TAG, project.symbols.name
    sha256 = project.entry["sha256"]

    wheels = json.loads((folder / MANIFEST).read_text())["wheels"]
    assert [wheel["debug_symbols"] for wheel in wheels] == [project.entry, None]
    assert f"{sha256}  {name}\n" in (folder / SUMS).read_text()
    subjects = json.loads((folder / PROVENANCE).read_text())["subject"]
    assert {"name": name, "digest": {"sha256": sha256}} in subjects
    assert (project.site / "index.html").read_text().count('.whl.debug.zip">debug symbols') == 1
    assert ".debug.zip" not in (project.site / "cu130/my-lib/index.html").read_text()

    assert check_release(folder).ok
    (folder / name).write_bytes(b"changed")
    assert not check_release(folder).ok


def test_symbols_that_are_not_of_the_release_fail_its_check(project):
    project.publish()
    folder = project.site / "releases" / TAG
    (folder / "other.whl.debug.zip").write_bytes(b"symbols")
    assert not check_release(folder).ok


def test_missing_or_changed_symbols_stop_the_release(project):
    project.symbols.write_bytes(b"changed")
    with pytest.raises(ReleaseError, match=r"debug\.zip has changed since it was built"):
        project.publish()
    project.symbols.unlink()
    with pytest.raises(ReleaseError, match=r"debug\.zip is missing"):
        project.publish()
    assert not (project.site / "releases").exists()


def test_github_gets_the_symbols(project, tmp_path):
    with GitHub() as github:
        project.publish(store_of(github))
        store_of(github).download(TAG, project.symbols.name, tmp_path / "downloaded")
    assert (tmp_path / "downloaded").read_bytes() == b"symbols"


def test_the_workflow_carries_the_symbols(tmp_path):
    jobs = workflow_of(write_recipe(tmp_path, repair={"strip": True}))["jobs"]
    steps = [step for job in jobs.values() for step in job["steps"]]
    (upload,) = (step for step in steps if "actions/upload-artifact" in step.get("uses", ""))
    assert upload["with"]["path"] == "${{ runner.temp }}/dist"


def test_pypi_gets_no_symbols(tmp_path):
    with fake_pypi() as pypi:
        release = {"pypi": settings_for(pypi.url)}
        project = make_project(tmp_path, flavors="linux-cpu", release=release, stamp="label")
        (wheel,) = project.build()
        add_symbols(wheel)
        project.release()
        assert list(project.site.rglob("*.debug.zip"))
        project.run("upload", "--from", "site", "--stage", tmp_path / "stage")
    assert [path.suffix for path in tmp_path.glob("stage/*/*")] == [".whl"]
