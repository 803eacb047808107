"""The demo's generated workflow, run by act with real compiles and a GitHub on loopback."""

import hashlib
import io
import json
import re
import shutil
import zipfile

import pytest

from pipeline.plan.axes import PythonVersion
from pipeline.supply.packages import run_uv
from pipeline.supply.pythons import find_python
from tests.support.act import PYPI_URL, Runs
from tests.support.builds import PURE, new_project
from tests.support.command import commit_all, git, pipeline
from tests.support.indexes import add_torch
from tests.support.parts import PARTS, SET
from tests.support.pypi import settings_for

pytestmark = pytest.mark.full

SMALL = """
tool: .
source: examples/saxpy
before-build: scripts/build-fatbin.sh
archs: "12.0"
"""


@pytest.fixture
def project(tmp_path):
    project = new_project(tmp_path / "repository")
    project.add_saxpy()
    yield project
    project.forget()


@pytest.fixture(scope="module", autouse=True)
def _caches(tmp_path_factory):
    folder = tmp_path_factory.mktemp("online")
    project = new_project(folder / "repository")
    project.add_saxpy()
    project.set_recipe(f"{SMALL}python: [3.11, 3.12]\ntest: 'true'\nflavors: [linux-cuda]")
    runs = Runs(project, folder / "github")
    runs.commit()
    runs.fill_caches()


def runs_of(project, recipe):
    project.set_recipe(SMALL + recipe)
    runs = Runs(project, project.root.parent / "github")
    runs.commit()
    return runs


def passed(*jobs):
    return dict.fromkeys(jobs, "success")


def kernels_compiled(log):
    return int(re.search(r"kernels compiled: (\d+)", log)[1])


def test_the_demo_is_built_tested_and_published(project, tmp_path):
    # This machine has no Arm processor, and its GPU is a script that answers for nvidia-smi.
    project.edit(project.recipe, "[x86_64, aarch64]", "x86_64")
    project.edit(project.recipe, "selftest --gpu", "selftest")
    runs = Runs(project, tmp_path / "github", gpu=True)
    runs.edits_a_workflow = True
    commit = runs.commit()
    assert runs.start("push", ref="refs/tags/v1.0").results == {}, "the examples are not enabled"

    run = runs.start("workflow_dispatch", flavors="linux-cuda, linux-cpu")
    jobs = ("linux-cuda-self-hosted", "linux-cpu", "gpu-test", "publish")
    assert run.results == passed("plan", "hold-commit", "deploy-index", *jobs), run.text
    assert ("POST", "/repos/acme/demo/git/refs") == run.writes[0] == run.writes[-3]
    assert run.branches == {}
    assert "the live index lists every release" in run.logs["deploy-index"]
    assert all("saxpy" in run.summaries[job] for job in jobs)

    [(tag, files)] = run.published.items()
    manifest = json.loads(files["manifest.json"])
    assert (tag, manifest["commit"]) == (f"{project.name}-{manifest['date']}", commit)
    wheels = {wheel["flavor"]: wheel for wheel in manifest["wheels"]}
    assert wheels["linux-cuda"]["version"].endswith(f"+cu13.bw.{manifest['date']}")
    assert wheels["linux-cpu"]["version"].endswith(f"+cpu.linux.{manifest['date']}")
    assert "GPU of gpu-test" in json.dumps(wheels["linux-cuda"]["tests"])
    assert any(b"dsseEnvelope" in data for data in files.values())

    built = {path.name: path for path in runs.state.glob("artifacts/wheels-*/**/*.whl")}
    assert {name: path.read_bytes() for name, path in built.items()} == {
        name: data for name, data in files.items() if name.endswith(".whl")
    }
    cuda = built[wheels["linux-cuda"]["file"]]
    pipeline("verify", cuda, "--archs", "8.0;8.6;8.9;9.0;10.0;12.0+PTX")
    index = (runs.state / "pages/cu130/saxpy/index.html").read_text()
    assert hashlib.sha256(cuda.read_bytes()).hexdigest() in index


def test_a_leg_that_fails_the_gate_stops_the_release_and_no_other_leg(project):
    project.edit("scripts/build-fatbin.sh", "$PIPELINE_GENCODE", "-arch=sm_80")
    runs = runs_of(project, "flavors: [linux-cuda, linux-cpu]\nworkflow: {enabled-by: BUILD}")
    runs.variables = {"BUILD": "true"}
    run = runs.start("push", ref="refs/tags/v1.0")
    passing = passed("plan", "hold-commit", "linux-cpu")
    assert run.results == passing | {"linux-cuda": "failure"}, run.text
    assert "arch-missing" in run.summaries["linux-cuda"]
    assert (run.published, len(run.writes)) == ({}, 1)
    assert list(run.branches) == [f"pipeline-hold/{project.name}"]
    assert [path.name for path in runs.state.glob("artifacts/*")] == ["wheels-linux-cpu-x86_64"]


@pytest.mark.slow
def test_without_pages_a_release_builds_nothing_but_a_dry_run_goes_on(project):
    runs = runs_of(project, "flavors: linux-cpu")
    runs.settings = {"pages": None}
    run = runs.start("workflow_dispatch")
    assert (run.results, run.writes) == ({"plan": "failure"}, []), run.text
    assert "GitHub Pages is not enabled" in run.logs["plan"]

    run = runs.start("workflow_dispatch", dry_run=True)
    assert run.results == passed("plan", "linux-cpu", "publish"), run.text
    assert "GitHub Pages is not enabled" in run.logs["plan"]


@pytest.mark.slow
def test_the_link_job_compiles_no_kernel_and_a_push_publishes_nothing(project):
    run = runs_of(project, "flavors: {linux-cuda: {shards: 2}}").start("push")
    shards = ("linux-cuda-shards 1", "linux-cuda-shards 2")
    assert run.results == passed("plan", *shards, "linux-cuda-link"), run.text
    assert all(kernels_compiled(run.logs[shard]) for shard in shards)
    assert kernels_compiled(run.logs["linux-cuda-link"]) == 0
    assert run.writes == []


@pytest.mark.slow
def test_a_lost_shard_costs_only_time(project):
    lose = "{if: matrix.shard == 2, run: exit 1}"
    recipe = (
        f"flavors: {{linux-cuda: {{shards: 2}}}}\nworkflow: {{steps: {{before-build: {lose}}}}}"
    )
    run = runs_of(project, recipe).start("push", ref="refs/tags/v1.0")
    assert run.results["linux-cuda-shards 2"] == "failure", run.text
    assert kernels_compiled(run.logs["linux-cuda-link"]) == kernels_compiled(
        run.logs["linux-cuda-shards 1"]
    )
    assert len(run.published) == 1, run.text


@pytest.mark.slow
def test_a_pull_request_reaches_no_self_hosted_runner_and_saves_no_cache(project):
    recipe = "flavors: {linux-cuda: {runner: blackwell, gpu-test: 'true'}, linux-cpu: {}}"
    runs = runs_of(project, f"{recipe}\nworkflow: {{on-push: prerelease}}")
    run = runs.start("pull_request", ref="refs/pull/1/merge")
    assert run.results == passed("plan", "linux-cpu"), run.text
    assert not (runs.state / "caches").exists()

    project.edit(project.recipe, "linux-cpu: {}", "linux-cpu: {python: 3.11}")
    commit_all(project.root)
    run = runs.start("pull_request", ref="refs/pull/1/merge")
    assert run.results == {"plan": "failure"}, run.text
    assert "does not match" in run.logs["plan"]


@pytest.mark.slow
def test_a_gpu_runner_with_no_gpu_stops_the_release(project):
    runs = runs_of(project, "flavors: {linux-cuda: {gpu-runner: blackwell, gpu-test: 'true'}}")
    runs.env["CUDA_VISIBLE_DEVICES"] = ""
    run = runs.start("workflow_dispatch")
    passing = passed("plan", "hold-commit", "linux-cuda")
    assert run.results == passing | {"gpu-test": "failure"}, run.text
    assert (run.published, len(run.writes)) == ({}, 1)


@pytest.mark.slow
def test_a_required_job_that_fails_stops_the_release(project):
    runs = runs_of(project, "flavors: linux-cpu\nworkflow: {jobs: {lint: {steps: {run: exit 1}}}}")
    run = runs.start("workflow_dispatch")
    assert run.results == passed("plan", "hold-commit", "linux-cpu") | {"lint": "failure"}, run.text
    assert (run.published, len(run.writes)) == ({}, 1)


@pytest.mark.slow
def test_dry_run_nightly_index_and_pypi(project):
    release = json.dumps({"pypi": settings_for(PYPI_URL)})
    recipe = f"flavors: linux-cuda\nstamp: build\nrelease: {release}\nworkflow: {{nightly: 3:17}}"
    runs = runs_of(project, recipe)
    everything = passed("plan", "linux-cuda", "publish")
    run = runs.start("workflow_dispatch", dry_run=True)
    assert (run.results, run.writes) == (everything, []), run.text
    assert not (runs.state / "pages").exists()
    assert kernels_compiled(run.logs["linux-cuda"]) > 0

    everything |= passed("hold-commit", "deploy-index")
    run = runs.start("schedule")
    assert run.results == everything, run.text
    assert kernels_compiled(run.logs["linux-cuda"]) == 0
    assert len(run.prereleases) == len(run.published) == 1
    assert not (runs.state / "pypi").exists()

    run = runs.start("schedule")
    assert (run.results, run.writes) == (passed("plan"), []), run.text

    shutil.rmtree(runs.state / "pages")
    run = runs.start("workflow_dispatch", index_only=True)
    assert (run.results, run.writes) == (passed("plan", "deploy-index"), []), run.text
    assert (runs.state / "pages/index.html").exists()

    run = runs.start("workflow_dispatch", build="7")
    assert run.results == everything, run.text
    [tag] = set(run.published) - set(run.prereleases)
    [uploaded] = (runs.state / "pypi").iterdir()
    assert tag.endswith(".7")
    assert uploaded.read_bytes() == run.published[tag][uploaded.name]


@pytest.mark.slow
def test_a_set_of_parts_is_released_uploaded_and_added_to(project, tmp_path):
    project.write(SET)
    pypi = settings_for(PYPI_URL, wheels={"part": ["meta", "core"]})
    release = {"tag": "v{version}", "sdist": True, "pypi": pypi}
    recipe = {"tool": ".", "source": "src", "flavors": "linux-cpu", "stamp": "label"}
    recipe |= {"parts": PARTS, "release": release, "workflow": {"engine": "host"}}
    project.set_recipe(json.dumps(recipe))
    runs = Runs(project, tmp_path / "github")
    runs.commit()
    runs.fill_caches()

    run = runs.start("workflow_dispatch")
    builds = [f"{part}-linux-cpu" for part in PARTS]
    assert run.results == passed("plan", *builds, "hold-commit", "publish", "deploy-index"), (
        run.text
    )
    first, last = re.findall(r"(?m)^uploaded (.*)", run.logs["publish"])
    assert re.fullmatch(r"duo_core-1.0.tar.gz duo_cpu-1.0-\S+", first)
    assert last == "duo-1.0-py3-none-any.whl duo-1.0.tar.gz"

    (runs.state / "pypi/duo-1.0.tar.gz").unlink()
    run = runs.start("workflow_dispatch")
    assert run.results == passed("plan", "finish-pypi"), run.text
    assert re.findall(r"(?m)^uploaded (.*)", run.logs["finish-pypi"]) == ["duo-1.0.tar.gz"]

    more_parts = PARTS | {"c": PARTS["b"] | {"package-dir": "c", "distribution": "duo-c"}}
    project.set_recipe(json.dumps(recipe | {"parts": more_parts}))
    runs.commit()
    run = runs.start("workflow_dispatch", missing=True)
    jobs = ("plan", "c-linux-cpu", "hold-commit", "publish", "deploy-index")
    assert run.results == passed(*jobs), run.text
    assert "getting duo_cpu-1.0-" in run.logs["plan"]
    assert (runs.state / "pages/cpu/duo-c/index.html").exists()


@pytest.fixture
def extension(project, tmp_path):
    """A project that follows torch, with v0.5 released for torch 2.40 and newer commits since."""
    index = tmp_path / "whl"
    add_torch(index / "cpu", "2.40.0+cpu")
    project.write({f"src/{name}": text for name, text in PURE.items()})
    project.set_recipe("""
        tool: .
        source: src
        torch: ">=2.40"
        stamp: label
        flavors: linux-cpu
        test: python -c "import torch; assert '2.42' not in torch.__version__"
        release: {tag: "v{version}"}
        workflow: {back-fill: "03:17"}
        """)
    runs = Runs(project, tmp_path / "github")
    runs.env["PIPELINE_TORCH_INDEX"] = index.as_uri()
    runs.released = runs.commit()
    git(project.root, "tag", "v0.5")
    runs.fill_caches()
    # There is no PyPI under act. What the builds need from it is in uv's cache.
    (tmp_path / "pip.conf").write_text("[global]\nno-index = true\n")
    runs.env["PIP_CONFIG_FILE"] = str(tmp_path / "pip.conf")
    runs.settings = {"immutable": False}
    run = runs.start("push", ref="refs/tags/v0.5")
    assert list(run.published) == ["v0.5"], run.text
    project.write({"src/tiny/__init__.py": "raise SystemExit('not the released commit')"})
    commit_all(project.root)
    return runs


@pytest.mark.slow
def test_a_schedule_adds_the_wheel_for_a_new_torch(extension, tmp_path):
    runs = extension
    add_torch(tmp_path / "whl/cpu", "2.41.0+cpu")
    run = runs.start("schedule")
    jobs = ("plan", "hold-commit", "linux-cpu", "publish", "deploy-index")
    assert run.results == passed(*jobs), run.text
    artifacts = [path.name for path in runs.state.glob("artifacts/wheels-*")]
    assert artifacts == ["wheels-linux-cpu-x86_64-torch2.41"]
    files = run.published["v0.5"]
    manifest = json.loads(files["addition-1.manifest.json"])
    [wheel] = manifest["wheels"]
    assert manifest["commit"] == runs.released
    assert zipfile.ZipFile(io.BytesIO(files[wheel["file"]])).read("tiny/__init__.py") == b""

    python = environment_with(tmp_path / "user", tmp_path / "whl/cpu", "torch==2.41.0")
    flags = ("--from", runs.state / "pages", "--python", python, "--dry-run", "--json")
    assert wheel["file"] in pipeline("install", "tiny", *flags).stdout

    run = runs.start("schedule")
    assert (run.results, run.writes) == (passed("plan"), []), run.text


def environment_with(folder, index, requirement):
    run_uv("venv", "--python", find_python(PythonVersion(12)), folder)
    run_uv("pip", "install", "--python", folder, "--index", index.as_uri(), requirement)
    return folder


@pytest.mark.slow
def test_a_torch_that_fails_is_built_once_and_holds_back_no_other(extension, tmp_path):
    runs = extension
    for version in ("2.42.0", "2.43.0"):
        add_torch(tmp_path / "whl/cpu", f"{version}+cpu")
    run = runs.start("schedule")
    assert "going on without linux-cpu-x86_64-torch2.42" in run.logs["linux-cpu"], run.text
    manifest = json.loads(run.published["v0.5"]["addition-1.manifest.json"])
    assert [wheel["torch"] for wheel in manifest["wheels"]] == ["2.43"]
    assert manifest["omitted"] == ["linux-cpu-x86_64-torch2.42"]
    assert runs.start("schedule").results == passed("plan")
    run = runs.start("workflow_dispatch", missing=True)
    assert run.results["linux-cpu"] == "failure", run.text

    # This commit still has the released version, which only a release may object to.
    run = runs.start("pull_request", ref="refs/pull/1/merge")
    assert (run.results["plan"], run.writes) == ("success", []), run.text
    run = runs.start("workflow_dispatch")
    assert run.results == {"plan": "failure"}, run.text


@pytest.mark.slow
def test_a_manual_run_fills_a_dated_release_from_a_listed_matrix(project):
    runs = runs_of(project, "flavors: {linux-cuda: {cuda: 13.0}}")
    [tag] = runs.start("workflow_dispatch").published
    project.edit(project.recipe, "cuda: 13.0", "cuda: [13.0, 12.8]")
    runs.commit()
    runs.fill_caches("--job", "*cu128")
    run = runs.start("workflow_dispatch", missing=True)
    assert set(run.published) == {tag, f"wheels-1-{tag}"}, run.text
    artifacts = [path.name for path in runs.state.glob("artifacts/wheels-*")]
    assert artifacts == ["wheels-linux-cuda-x86_64-cu128"]
    assert (runs.state / "pages/cu128/saxpy/index.html").exists()
