"""What starts a run, and which runs publish."""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from pipeline.plan.job import Plan
from pipeline.recipe.workflow import WorkflowSettings
from pipeline.workflow.paths import recipe_path, workflow_path
from pipeline.workflow.text import Inline
from pipeline.workflow.tool import local_path

NOT_PULL_REQUEST = "github.event_name != 'pull_request'"


def publishes(settings: WorkflowSettings) -> str:
    """An expression: whether this run ends in a release."""
    if settings.on_push == "prerelease":
        return NOT_PULL_REQUEST
    events = ["workflow_dispatch", *["schedule"] * bool(settings.nightly)]
    tests = [f"github.event_name == '{event}'" for event in events]
    return " || ".join([*tests, "github.ref_type == 'tag'"])


def is_prerelease(settings: WorkflowSettings) -> str:
    """An expression: whether this run's release is a prerelease."""
    tests = ["inputs.prerelease"]
    if settings.nightly:
        tests.append("github.event_name == 'schedule'")
    if settings.on_push == "prerelease":
        tests.append("(github.event_name == 'push' && github.ref_type == 'branch')")
    return " || ".join(tests)


def triggers(plan: Plan) -> dict[str, object]:
    recipe, settings = plan.recipe, plan.recipe.workflow
    # A release from a laptop pushes its tag with a person's token, and such a push starts runs.
    tags = settings.tags and (*settings.tags, f"!{recipe.release.tag_glob(recipe.name)}")
    paths = _paths(plan)
    push = {
        "branches": Inline(settings.branches) if settings.branches else None,
        "tags": Inline(tags) if tags else None,
        "paths": paths,
    }
    return {
        "push": push if settings.branches or tags else None,
        "pull_request": {"paths": paths},
        "schedule": [{"cron": settings.nightly}] if settings.nightly else None,
        "workflow_dispatch": {"inputs": _inputs(plan)},
    }


def concurrency(plan: Plan) -> dict[str, object]:
    """Runs that publish take turns, or two would plan the same build number."""
    kind = f"({publishes(plan.recipe.workflow)}) && 'release' || github.ref"
    return {
        "group": f"{plan.recipe.name}/${{{{ {kind} }}}}",
        "cancel-in-progress": "${{ github.event_name == 'pull_request' }}",
    }


def all_flavors(plan: Plan) -> str:
    return " ".join(dict.fromkeys(job.flavor for job in plan.jobs))


def _inputs(plan: Plan) -> dict[str, object]:
    texts = {
        "flavors": f"Flavors to release; empty for all of {all_flavors(plan)}",
        "build": "Build number; empty for the next free one",
    }
    switches = {
        "dry-run": "Build and check, but publish nothing",
        "prerelease": "Publish as a prerelease",
        "accept-loss": "Publish even if a GPU or a feature is lost",
    }
    if plan.recipe.release.pages:
        switches["index-only"] = "Only deploy the index again"
    return {
        name: Inline({"type": kind, "description": description})
        for kind, described in (("string", texts), ("boolean", switches))
        for name, description in described.items()
    }


def _paths(plan: Plan) -> Inline | None:
    """The files that can change a wheel; None where that is every file."""
    own = plan.recipe.workflow.paths
    source = plan.recipe.source.path
    folder = PurePosixPath(source) if source else None
    if folder is not None and (not folder.parts or folder.is_absolute() or ".." in folder.parts):
        return Inline(("**", *own)) if any(each.startswith("!") for each in own) else None
    found = [_literal(recipe_path(plan.file)), _literal(workflow_path(plan.file))]
    if folder:
        # A submodule's change is one of the folder itself.
        found += [_literal(folder), f"{_literal(folder)}/**"]
    if tool := plan.recipe.tool and local_path(plan.recipe.tool):
        inside = [f"{_literal(tool / 'pipeline')}/**", _literal(tool / "pyproject.toml")]
        found += [_literal(tool), *inside] if tool.parts else inside
    found += sorted({pattern for text in _commands(plan) for pattern in _files_in(text)})
    return Inline(tuple(dict.fromkeys(found)) + own)


def _commands(plan: Plan) -> Iterator[str]:
    for job in plan.jobs:
        settings = job.settings
        yield from settings.before_all + settings.before_build + settings.test + settings.gpu_test
    workflow = plan.recipe.workflow
    for _, steps in workflow.steps:
        for step in steps:
            if step.run or step.uses.startswith(("./", "$/")):
                yield step.run or f"./{step.uses[2:]}/action.yml"


def _files_in(command: str) -> Iterator[str]:
    """Patterns for the scripts that a command names, and for what lies beside them."""
    for word in re.split(r"[\s;&|()<>'\"=]+", command):
        path = PurePosixPath(word)
        if not re.fullmatch(r"[\w.][\w./+-]*", word) or ".." in path.parts:
            continue
        if len(path.parts) > 1:
            yield f"{_literal(path.parent)}/**"
        elif path.parts and (word.startswith("./") or path.suffix in (".sh", ".py", ".txt")):
            yield _literal(path)


def _literal(path: PurePosixPath) -> str:
    return re.sub(r"[*?+\[\]\\]|^!", r"\\\g<0>", str(path))
