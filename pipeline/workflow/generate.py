"""Generate the text of a plan's workflow. The text depends only on the recipe."""

import re
import shlex

from pipeline.plan.job import Plan
from pipeline.workflow.build_jobs import build_job, gpu_test_job, shards_job
from pipeline.workflow.checks import check_plan
from pipeline.workflow.hold_job import hold_job
from pipeline.workflow.index_job import index_job
from pipeline.workflow.paths import recipe_argument
from pipeline.workflow.plan_job import plan_job
from pipeline.workflow.publish_job import publish_job
from pipeline.workflow.pypi_steps import finish_pypi_job
from pipeline.workflow.required_job import required_job
from pipeline.workflow.runners import group_jobs
from pipeline.workflow.steps import Block
from pipeline.workflow.tool import backend_lock
from pipeline.workflow.triggers import concurrency, triggers
from pipeline.workflow.yaml_writer import Inline, dump

_HEADER = "# Generated; do not edit. Change the recipe, then run: pipeline gen-matrix "


def generate(plan: Plan) -> str:
    """Return the workflow's text. Raise RecipeError if no workflow can run the plan."""
    check_plan(plan)
    env = None
    if plan.recipe.tool:
        env = {"PIPELINE_TOOL": plan.recipe.tool, "PIPELINE_TOOL_BACKEND": backend_lock()}
    document = {
        "name": plan.recipe.name,
        "on": triggers(plan),
        "permissions": {},
        "concurrency": concurrency(plan),
        "defaults": Inline({"run": {"shell": "bash"}}),
        "env": env,
        "jobs": _workflow_jobs(plan),
    }
    recipe = shlex.quote(recipe_argument(plan.file))
    return f"{_HEADER}{recipe}\n{dump(document)}"


def recipe_in_header(text: str) -> str | None:
    """Return the recipe path in a generated workflow's header, or None if it has no header."""
    match = re.search(f"^{re.escape(_HEADER)}(.+)", text, re.MULTILINE)
    if not match:
        return None
    # Undo shlex.quote().
    quoted = match[1].strip()
    return quoted.removeprefix("'").removesuffix("'").replace("'\"'\"'", "'")


def _workflow_jobs(plan: Plan) -> dict[str, Block]:
    jobs = {"plan": plan_job(plan)}
    publish_needs = ["plan"]

    groups = group_jobs(plan)
    for group in groups:
        if group.sharded:
            jobs[group.shards_name] = shards_job(plan, group)
        jobs[group.name] = build_job(plan, group)
        publish_needs.append(group.name)

    gpu_tested = [job for job in plan.jobs if job.gpu_runner]
    if gpu_tested:
        build_job_names = [group.name for group in groups if group.has_gpu_test]
        jobs["gpu-test"] = gpu_test_job(plan, gpu_tested, build_job_names)
        publish_needs.append("gpu-test")

    for name, job in plan.recipe.workflow.jobs.items():
        taken_names = {"gpu-test", "hold-commit", "publish", "deploy-index", *map(str.lower, jobs)}
        if plan.recipe.release.pypi:
            taken_names.add("finish-pypi")
        if name.lower() in taken_names:
            message = "the workflow already has a job of that name"
            raise plan.file.error(("workflow", "jobs", name), message, "choose another name")
        jobs[name] = required_job(plan, job)
        publish_needs.append(name)

    jobs["hold-commit"] = hold_job(plan)
    jobs["publish"] = publish_job(plan, [*publish_needs, "hold-commit"])
    if plan.recipe.release.pypi:
        jobs["finish-pypi"] = finish_pypi_job(plan)
    if plan.recipe.release.pages:
        jobs["deploy-index"] = index_job(plan)
    return jobs
