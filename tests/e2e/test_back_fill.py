"""`release --missing` with real builds, which must take the release's own source."""

import json
import os
import zipfile

import pytest

from tests.support.builds import PURE, THIS_PYTHON, Project, write
from tests.support.candidates import serving
from tests.support.command import commit_all, git, pipeline
from tests.support.indexes import add_sdist, add_torch

PYTHONS = [THIS_PYTHON.replace(".", "")]
RECIPE = f"""
python: "{THIS_PYTHON}"
stamp: label
flavors: linux-cpu
test: python -c "import tiny"
"""
FROM_HERE = f'{RECIPE}source: .\ntorch: ">=2.40"\nrelease: {{tag: "v{{version}}"}}\n'
PYPI = "https://pypi.org/simple"
JOB = "linux-cpu-x86_64-torch"


@pytest.fixture
def index(tmp_path, monkeypatch):
    """PyTorch's index for the CPU."""
    add_torch(tmp_path / "whl/cpu", "2.40.0+cpu", PYTHONS)
    monkeypatch.setenv("PIPELINE_TORCH_INDEX", (tmp_path / "whl").as_uri())
    return tmp_path / "whl/cpu"


def release(project, *flags, code=0):
    done = project.run("release", "--to", "../site", "-y", "--json", *flags, code=code)
    return json.loads(done.stdout)


def member(project, pattern, name):
    [wheel] = project.root.parent.glob(f"site/releases/{pattern}.whl")
    with zipfile.ZipFile(wheel) as archive:
        [path] = [path for path in archive.namelist() if path.endswith(name)]
        return archive.read(path).decode()


def test_a_new_torch_is_built_from_the_released_commit_and_its_submodule(project, index, tmp_path):
    library = write(tmp_path / "library", {"text": "old library"})
    commit_all(library)
    project.write(PURE | {"hook.sh": "echo old hook >tiny/hook; cp library/text tiny/"})
    project.set_recipe(f"{FROM_HERE}before-build: sh hook.sh")
    commit_all(project.root)
    git(project.root, "submodule", "add", library, "library")
    released = commit_all(project.root)
    assert release(project)["manifest"]["resolved"] == {f"{JOB}2.40": "2.40.0+cpu"}
    assert release(project, "--missing")["state"] == "unchanged"

    project.write({"library/text": "new", "hook.sh": "exit 1", "tiny/__init__.py": "oops"})
    project.edit("pyproject.toml", "0.5", "0.6")
    commit_all(project.root / "library")
    commit_all(project.root)
    project.write({"tiny/uncommitted.py": ""})
    add_torch(index, "2.41.0+cpu", PYTHONS)
    listed = project.run("release", "--to", "../site", "--missing", "--dry-run").stdout
    assert listed.split() == f"would build and add to v0.5: {JOB}2.41 Python {THIS_PYTHON}".split()

    added = release(project, "--missing")
    assert (added["jobs"], added["manifest"]["commit"]) == ([f"{JOB}2.41"], released)
    new = "v0.5/tiny-0.5+cputorch2.41.linux-*"
    assert member(project, new, "/hook") + member(project, new, "/text") == "old hook\nold library"
    assert "torch==2.41.*" in member(project, new, "METADATA")
    pipeline("verify", tmp_path / "site/releases/v0.5")
    for repository in (project.root, project.root / "library"):
        assert len(git(repository, "worktree", "list").splitlines()) == 1


@pytest.mark.slow
def test_a_partial_clone_in_which_the_package_has_moved(project, index, tmp_path):
    project.write({f"py/{name}": text for name, text in PURE.items()})
    project.set_recipe(f"{FROM_HERE}package-dir: py")
    commit_all(project.root)
    release(project)
    git(project.root, "mv", "py", "python")
    project.write({"python/tiny/__init__.py": "oops"})
    project.edit(project.recipe, "package-dir: py", "package-dir: python")
    commit_all(project.root)
    git(project.root, "config", "uploadpack.allowFilter", "true")
    git(tmp_path, "clone", "--filter=blob:none", project.root.as_uri(), "clone")
    clone = Project(tmp_path / "clone", project.name)

    add_torch(index, "2.41.0+cpu", PYTHONS)
    scheduled = ("--missing", "--keep-going", "--skip-failed")
    # A fault of the network is not held against the job.
    clone.edit(clone.recipe, "stamp:", "build-requires: iniconfig==2.0.0\nstamp:")
    offline = {"UV_DEFAULT_INDEX": (tmp_path / "whl").as_uri(), "UV_INDEX": "http://127.0.0.1:1"}
    failed = clone.run("release", "--to", "../site", "-y", *scheduled, env=offline, code=1)
    assert "environment for" in failed.stderr
    assert release(clone, *scheduled)["jobs"] == [f"{JOB}2.41"]


def test_a_torch_that_fails_is_reported_once_and_holds_back_no_other(project, index):
    fails = "python -c 'import torch; print(torch.__version__)' | grep -v 2.41 || test $OK"
    project.write(PURE)
    project.set_recipe(f"{FROM_HERE}before-build: {fails}\n")
    commit_all(project.root)
    add_torch(index, "2.41.0+cpu", PYTHONS)
    assert not release(project, code=1)["ok"]
    assert not (project.root.parent / "site/releases").exists()

    partial = release(project, "--keep-going", code=1)
    assert (partial["state"], partial["jobs"]) == ("published", [f"{JOB}2.40"])
    assert partial["failed"] == partial["manifest"]["omitted"] == [f"{JOB}2.41"]
    scheduled = ("--missing", "--keep-going", "--skip-failed")
    assert release(project, *scheduled)["state"] == "unchanged"
    assert release(project, "--missing", "--dry-run")["jobs"] == [f"{JOB}2.41"]

    add_torch(index, "2.41.1+cpu", PYTHONS)
    assert "every job failed" in release(project, *scheduled, code=1)["error"]
    assert release(project, *scheduled)["state"] == "unchanged"

    project.edit(project.recipe, "stamp:", "env: {OK: 1}\nstamp:")
    assert release(project, *scheduled)["jobs"] == [f"{JOB}2.41"]
    assert not list(project.root.parent.glob("site/failed/*"))


def test_a_version_that_only_the_backend_knows_is_checked_before_the_compile(project):
    project.write(PURE | {"tiny/__init__.py": '"""tiny"""\n__version__ = "0.5"'})
    project.edit("pyproject.toml", 'version = "0.5"', 'dynamic = ["version"]')
    hook = f"before-build: touch '{project.root.parent}/compiled'"
    project.set_recipe(f'{RECIPE}source: .\nrelease: {{tag: "v{{version}}"}}\n{hook}')
    commit_all(project.root)
    assert release(project)["tag"] == "v0.5"
    (project.root.parent / "compiled").unlink()
    assert release(project)["state"] == "unchanged"
    commit_all(project.root)
    error = release(project, "--keep-going", code=1)["error"]
    assert "0.5 is already released from other source" in error
    assert not (project.root.parent / "compiled").exists()


@pytest.mark.slow
def test_a_release_without_a_commit_is_filled_only_while_its_files_are_the_same(project, index):
    project.write({f"src/{name}": text for name, text in PURE.items()})
    project.set_recipe(f'{RECIPE}source: src\ntorch: ">=2.40"'.replace("label", "local"))
    tag = release(project, "--date", "20260601")["tag"]
    add_torch(index, "2.41.0+cpu", PYTHONS)
    project.write({"src/tiny/__init__.py": "# changed"})
    assert "they have changed since" in release(project, "--missing", code=1)["error"]
    project.write({"src/tiny/__init__.py": ""})
    [wheel] = release(project, "--missing")["manifest"]["wheels"]
    assert (tag[-8:], wheel["version"]) == ("20260601", "0.5+cputorch2.41.linux.20260601")


@pytest.mark.slow
def test_a_nightly_torch_goes_only_into_a_prerelease(project, index):
    add_torch(index.parent / "nightly/cpu", "2.41.0.dev20261225+cpu", PYTHONS)
    project.write(PURE)
    project.set_recipe(f"{RECIPE}source: .\ntorch: [newest, nightly]".replace("label", "local"))
    commit_all(project.root)
    assert release(project, "--dry-run")["jobs"] == [f"{JOB}2.40"]
    [wheel] = release(project, "--prerelease", "--job", "*nightly")["manifest"]["wheels"]
    assert wheel["requires"] == ["torch==2.41.0.dev20261225"]

    def has_changed():
        flags = ("--to", "../site", "--prerelease", "--job", "*nightly", "--json")
        return json.loads(project.run("plan", *flags).stdout)["changed"]

    assert not has_changed()
    add_torch(index.parent / "nightly/cpu", "2.41.0.dev20261226+cpu", PYTHONS)
    assert has_changed()


def test_a_farm_follows_new_versions_of_several_sdists(project, tmp_path):
    def publish(name, version):
        files = {path.replace("tiny", name): text for path, text in PURE.items()}
        files["pyproject.toml"] = (
            files["pyproject.toml"].replace("tiny", name).replace("0.5", version)
        )
        add_sdist(tmp_path / "pypi", name, version, write(tmp_path / f"{name}-{version}", files))

    for name, version in (("one", "1.0"), ("one", "1.1"), ("one", "2.0"), ("two", "0.1")):
        publish(name, version)
    other = Project(project.root, f"{project.name}b")
    for each, source in ((project, "one<2"), (other, "two")):
        tag = f'release: {{tag: "{source[:3]}-{{version}}"}}'
        each.set_recipe(f"{RECIPE.replace('tiny', source[:3])}source: {{pypi: {source}}}\n{tag}")
    commit_all(project.root)

    def fill():
        results = json.loads(
            pipeline(
                *("release", project.recipe, other.recipe, "--to", "../site", "--missing"),
                *("--job", "linux-*", "-y", "--json"),
                cwd=project.root,
                env={"UV_DEFAULT_INDEX": url, "UV_INDEX": os.environ.get("PIP_INDEX_URL", PYPI)},
            ).stdout
        )
        return [(each["tag"], each["state"]) for each in results["recipes"]]

    with serving(tmp_path / "pypi") as url:
        assert fill() == [("one-1.1", "published"), ("two-0.1", "published")]
        commit_all(project.root)
        publish("two", "0.2")
        assert fill() == [("one-1.1", "unchanged"), ("two-0.2", "published")]
        project.run("yank", "one-1.1", "--from", "../site", "-y")
        project.edit(project.recipe, "flavors: linux-cpu", "flavors: linux-cpu\ntorch: '2.40'")
        assert fill() == [("one-1.1", "unchanged"), ("two-0.2", "unchanged")]
    page = (tmp_path / "site/cpu/index.html").read_text()
    assert ">one<" in page
    assert ">two<" in page
    other.forget()
