"""From a plan to its workflow's text. Nothing but the recipe goes into it."""

import re
import shlex

from pipeline.plan.job import Plan
from pipeline.workflow import building
from pipeline.workflow.checks import check_plan
from pipeline.workflow.paths import recipe_path
from pipeline.workflow.planning import plan_job, required_job
from pipeline.workflow.publishing import publish_job
from pipeline.workflow.runners import groups
from pipeline.workflow.steps import Block
from pipeline.workflow.text import Inline, dump
from pipeline.workflow.tool import backend_lock
from pipeline.workflow.triggers import concurrency, triggers

_HEADER = "# Generated; do not edit. Change the recipe, then run: pipeline gen-matrix "


def generate(plan: Plan) -> str:
    """Raises RecipeError for what no workflow can do."""
    check_plan(plan)
    tool = plan.recipe.tool
    document = {
        "name": plan.recipe.name,
        "on": triggers(plan),
        "permissions": {},
        "concurrency": concurrency(plan),
        "defaults": Inline({"run": {"shell": "bash"}}),
        "env": tool and {"PIPELINE_TOOL": tool, "PIPELINE_TOOL_BACKEND": backend_lock()},
        "jobs": _jobs(plan),
    }
    recipe = re.sub("^-", "./-", str(recipe_path(plan.file)))
    return f"{_HEADER}{shlex.quote(recipe)}\n{dump(document)}"


def generated_from(text: str) -> str | None:
    """The recipe that a workflow's text says it came from; None for any other text."""
    found = re.search(f"^{re.escape(_HEADER)}(.+)", text, re.MULTILINE)
    return found and found[1].strip().removeprefix("'").removesuffix("'").replace("'\"'\"'", "'")


def _jobs(plan: Plan) -> dict[str, Block]:
    jobs = {"plan": plan_job(plan)}
    builds = groups(plan)
    for group in builds:
        if group.sharded:
            jobs[group.shards_name] = building.shards_job(plan, group)
        jobs[group.name] = building.build_job(plan, group)
    needs = ["plan", *(group.name for group in builds)]
    if tested := [job for job in plan.jobs if job.gpu_runner]:
        first = [group.name for group in builds if any(job.gpu_runner for job in group.jobs)]
        jobs["gpu-test"] = building.gpu_test_job(plan, tested, first)
        needs.append("gpu-test")
    for name, job in plan.recipe.workflow.jobs.items():
        if name.lower() in {"gpu-test", "publish", *map(str.lower, jobs)}:
            where = ("workflow", "jobs", name)
            raise plan.file.error(where, "the workflow has a job of that name", "choose another")
        jobs[name] = required_job(plan, job)
        needs.append(name)
    return jobs | {"publish": publish_job(plan, needs)}
