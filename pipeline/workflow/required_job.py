"""Build a job from the recipe's `workflow.jobs`. It must pass before a release is published."""

from pipeline.plan.job import Plan
from pipeline.recipe.workflow import RequiredJob
from pipeline.workflow import steps
from pipeline.workflow.expressions import HAS_FLAVORS, NOT_PULL_REQUEST, all_of, expression
from pipeline.workflow.runners import UBUNTU, is_hosted, timeout_minutes
from pipeline.workflow.steps import READ_ONLY, Block
from pipeline.workflow.yaml_writer import Inline


def required_job(plan: Plan, job: RequiredJob) -> Block:
    # Skip pull requests, because this job or a workflow that it calls may use a self-hosted runner.
    header: Block = {"needs": "plan", "if": all_of(NOT_PULL_REQUEST, HAS_FLAVORS)}
    if job.uses:
        secrets = {name: expression(f"secrets.{name}") for name in job.secrets}
        return header | {
            "permissions": READ_ONLY,
            "uses": job.uses,
            "with": steps.convert_inputs(job.with_) or None,
            "secrets": secrets or None,
        }

    runner = job.runs_on or (UBUNTU,)
    hosted = is_hosted(runner)
    job_steps = [steps.checkout(plan.file, submodules=True), *steps.from_recipe(job.steps)]
    return header | {
        "runs-on": Inline(runner),
        "timeout-minutes": timeout_minutes(plan, hosted),
        "permissions": READ_ONLY,
        "env": plan.recipe.workflow.env or None,
        "steps": job_steps if hosted else steps.with_clean_workspace(job_steps),
    }
