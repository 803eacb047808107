"""Build the workflow's `on` and `concurrency` sections, which say when a run starts."""

from pipeline.plan.job import Plan
from pipeline.workflow.expressions import expression, publish_condition, schedule_condition
from pipeline.workflow.path_filter import path_filter
from pipeline.workflow.tag_filter import tag_filter
from pipeline.workflow.yaml_writer import Inline


def triggers(plan: Plan) -> dict[str, object]:
    """Return the workflow's `on` section."""
    recipe = plan.recipe
    settings = recipe.workflow
    paths = path_filter(plan)

    push: dict[str, object] = {}
    if settings.branches:
        push["branches"] = Inline(settings.branches)
    if settings.tags:
        push["tags"] = Inline(tag_filter(recipe))
    if push:
        push["paths"] = paths

    schedules = [{"cron": cron} for cron in (settings.nightly, settings.back_fill) if cron]
    return {
        "push": push or None,
        "pull_request": {"paths": paths},
        "schedule": schedules or None,
        "workflow_dispatch": {"inputs": _dispatch_inputs(plan)},
    }


def concurrency(plan: Plan) -> dict[str, object]:
    """Return the workflow's `concurrency` section.

    Runs that publish share one group, so they run one at a time. Otherwise, two of them could
    choose the same build number.
    """
    settings = plan.recipe.workflow
    choices = [f"({publish_condition(settings)}) && 'release'", "github.ref"]
    if settings.back_fill:
        # GitHub keeps only one run waiting in a group, and a schedule must not push out a release.
        choices.insert(0, f"{schedule_condition(settings, settings.back_fill)} && 'back-fill'")
    group = expression(" || ".join(choices))
    return {
        "group": f"{plan.recipe.name}/{group}",
        "cancel-in-progress": "${{ github.event_name == 'pull_request' }}",
    }


def flavor_list(plan: Plan) -> str:
    """Return the plan's flavors, separated by spaces."""
    return " ".join(dict.fromkeys(job.flavor for job in plan.jobs))


def _dispatch_inputs(plan: Plan) -> dict[str, Inline]:
    inputs = {
        "flavors": _input("string", f"Flavors to release; empty for all of {flavor_list(plan)}"),
        "build": _input("string", "Build number; empty for the next free one"),
        "dry-run": _input("boolean", "Build and check, but publish nothing"),
        "prerelease": _input("boolean", "Publish as a prerelease"),
        "accept-loss": _input("boolean", "Publish even if a GPU or a feature is lost"),
        "missing": _input("boolean", "Add the wheels that a published release lacks"),
        "tag": _input("string", "With missing: the release to add to; empty for the newest"),
    }
    if plan.recipe.release.pages:
        inputs["index-only"] = _input("boolean", "Only deploy the index again")
    return inputs


def _input(kind: str, description: str) -> Inline:
    return Inline({"type": kind, "description": description})
