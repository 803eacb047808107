"""Check the safety rules that every generated workflow must follow."""

import json
import re

import pytest
import yaml

from pipeline.plan.jobs import make_plan
from pipeline.recipe.load import load_recipe
from pipeline.workflow.matrices import make_matrices
from tests.support.command import ROOT
from tests.support.workflows import RECIPES, workflow_of

HOSTED_RUNNERS = (["ubuntu-24.04"], ["ubuntu-24.04-arm"], ["macos-15"])
NOT_PULL_REQUEST = "github.event_name != 'pull_request'"


@pytest.fixture(scope="module", params=RECIPES, ids=lambda path: path.stem)
def recipe(request):
    return request.param


@pytest.fixture(scope="module")
def workflow(recipe):
    """The workflow, with each matrix that the plan job gives filled in."""
    workflow = workflow_of(recipe)
    for name, entries in make_matrices(make_plan(load_recipe(recipe))).items():
        matrix = workflow["jobs"][name]["strategy"]["matrix"]
        if matrix["include"] == f"${{{{ fromJSON(needs.plan.outputs.matrices)['{name}'] }}}}":
            matrix["include"] = json.loads(json.dumps(entries))
    return workflow


def legs(job):
    return job.get("strategy", {}).get("matrix", {}).get("include", [])


def is_self_hosted(job):
    named = job.get("runs-on")
    runners = [leg["runner"] for leg in legs(job)] or [[named] if isinstance(named, str) else named]
    return any(runner not in HOSTED_RUNNERS for runner in runners)


def all_steps(workflow):
    return [step for job in workflow["jobs"].values() for step in job.get("steps", [])]


def test_only_two_jobs_can_write(workflow):
    assert workflow["permissions"] == {}
    jobs = dict(workflow["jobs"])
    assert jobs.pop("deploy-index", {}).get("permissions", {}).get("contents") in (None, "read")
    if "finish-pypi" in jobs:
        assert jobs.pop("finish-pypi")["permissions"] == {"contents": "read", "id-token": "write"}
    plan, *others, hold, publish = jobs.values()
    assert set(plan["permissions"].values()) == {"read"}
    assert all(job["permissions"] == {"contents": "read"} for job in others)
    assert hold["permissions"] == {"contents": "write"}
    assert publish["permissions"]["contents"] == "write"


def test_a_job_that_can_write_runs_nothing_of_the_project(workflow):
    writers = [job for job in workflow["jobs"].values() if "write" in job["permissions"].values()]
    assert len(writers) >= 2
    for job in writers:
        assert_runs_nothing_of_the_project(job)


def assert_runs_nothing_of_the_project(job):
    assert not is_self_hosted(job)
    scripts = "\n".join(step.get("run", "") for step in job["steps"])
    commands = set(re.findall(r"^pipeline (\S+)", scripts, re.M))
    assert commands <= {"hold", "release", "prune", "index", "upload"}
    assert scripts.count("pipeline release") == scripts.count("--skip-build")
    assert not re.search(r'secrets\.|cache/|"uses": "\./', json.dumps(job))
    assert set(job.get("env", ())) <= {
        "FLAVORS",
        "PRERELEASE",
        "ACCEPT_LOSS",
        "DRY_RUN",
        "KEEP_GOING",
        "PIPELINE_PINS",
    }


@pytest.mark.parametrize(
    "path", sorted(ROOT.glob(".github/workflows/*.yml")), ids=lambda path: path.stem
)
def test_a_push_of_this_repository_starts_only_its_ci(path):
    jobs = yaml.safe_load(path.read_text())["jobs"]
    if path.stem == "ci":
        assert not any(map(is_self_hosted, jobs.values()))
        return
    enabled = "github.event_name == 'workflow_dispatch' || vars.BUILD_EXAMPLES == 'true'"
    assert jobs.pop("plan")["if"] == "${{ " + enabled + " }}"
    assert "needs.plan.result == 'success'" in jobs.pop("deploy-index")["if"]
    # A skipped job has no outputs.
    if "finish-pypi" in jobs:
        assert jobs.pop("finish-pypi")["if"].startswith("${{ needs.plan.outputs.published_tag && ")
    assert all("needs.plan.outputs.flavors" in job["if"] for job in jobs.values())


def test_publish_waits_for_every_job_but_the_shards(workflow):
    jobs = workflow["jobs"]
    later = ("publish", "finish-pypi", "deploy-index")
    awaited = [name for name in jobs if name not in later and not name.endswith("-shards")]
    assert jobs["publish"]["needs"] == awaited


def test_every_planned_job_is_built_once_and_no_failure_cancels_another(recipe, workflow):
    matrices = {name: job for name, job in workflow["jobs"].items() if legs(job)}
    built = [
        (leg["id"], leg["runner"])
        for job in matrices.values()
        for leg in legs(job)
        if "python" in leg
    ]
    planned = [(job.id, list(job.runner)) for job in make_plan(load_recipe(recipe)).jobs]
    assert sorted(built) == sorted(planned)
    assert all(job["strategy"]["fail-fast"] is False for job in matrices.values())


def test_self_hosted_jobs_take_no_pull_request_or_token_and_leave_nothing(workflow):
    assert set(workflow["on"]) <= {"push", "pull_request", "schedule", "workflow_dispatch"}
    for job in filter(is_self_hosted, workflow["jobs"].values()):
        assert NOT_PULL_REQUEST in job["if"][4:-3].split(" && ")
        assert "||" not in job["if"]
        assert "github.token" not in json.dumps(job)
        if "steps" in job:
            first, *_, last = job["steps"]
            assert "GITHUB_WORKSPACE" in first["run"]
            assert (last["run"], last["if"]) == (first["run"], "${{ always() }}")


def test_secrets_are_those_of_the_recipe(recipe, workflow):
    settings = load_recipe(recipe).recipe.workflow
    named = {*settings.secrets, *(name for job in settings.jobs.values() for name in job.secrets)}
    assert set(re.findall(r"secrets\.(\w+)", json.dumps(workflow))) == named


def test_pull_requests_write_no_cache(workflow):
    for step in all_steps(workflow):
        action = step.get("uses", "")
        assert "cache@" not in action
        assert "cache/save@" not in action or NOT_PULL_REQUEST in step["if"]
        assert "setup-uv@" not in action or step["with"]["enable-cache"] is False


def test_steps_are_pinned_keep_no_credentials_and_hold_no_expression(workflow):
    for step in all_steps(workflow):
        assert "${{" not in step.get("run", "")
        assert "run" in step or re.fullmatch(r"[\w./-]+@[0-9a-f]{40}", step["uses"])
        assert "checkout@" not in step.get("uses", "") or not step["with"]["persist-credentials"]


def test_all_but_the_tool_is_installed_by_hash(workflow):
    lines = [line for step in all_steps(workflow) for line in step.get("run", "").splitlines()]
    unhashed = {line for line in lines if "pip install" in line and "--require-hashes" not in line}
    assert unhashed <= {'uv pip install --no-deps --no-build-isolation "$PIPELINE_TOOL"'}


def test_every_job_has_a_time_limit(workflow):
    for job in workflow["jobs"].values():
        assert "uses" in job or job["timeout-minutes"] <= (1440 if is_self_hosted(job) else 360)


def test_the_machine_is_checked_before_it_compiles(workflow):
    for job in filter(legs, workflow["jobs"].values()):
        scripts = "\n".join(step.get("run", "") for step in job["steps"])
        commands = re.findall(r"^(?:exec )?pipeline (\S+)", scripts, re.M)
        assert commands in (["doctor", "build"], ["doctor", "test"], [])
        assert commands or "exit 1" in scripts
