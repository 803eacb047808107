"""Run `pipeline init`: inspect a project, and write its first recipe and workflow."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pipeline.errors import PipelineError, UsageError
from pipeline.init.notes import explain_choices, project_warnings
from pipeline.init.project import Project, inspect_project
from pipeline.init.recipe_text import recipe_text
from pipeline.plan.jobs import make_plan
from pipeline.progress import Progress
from pipeline.recipe.load import load_recipe
from pipeline.workflow.checks import list_warnings
from pipeline.workflow.files import WorkflowFile, prepare_workflows
from pipeline.workflow.paths import WORKFLOWS
from pipeline.workflow.tool_origin import installed_from


@dataclass(frozen=True)
class InitOptions:
    folder: Path
    name: str | None = None
    """The recipe's name. The default comes from the project's name."""
    tool: str | None = None
    """The recipe's `tool` key. The default is where this copy of `pipeline` came from."""


@dataclass(frozen=True)
class InitResult:
    project: Project
    workflow: WorkflowFile
    """The workflow that was written. Its plan holds the recipe."""
    notes: list[str]
    """Sentences that explain the choices which a user may not expect."""


def init_project(options: InitOptions, progress: Progress) -> InitResult:
    project = inspect_project(options.folder)
    workflow = create_files(project, options.name, options.tool or installed_from())
    for warning in [*project_warnings(project), *list_warnings(workflow.plan)]:
        progress.warn(warning)
    return InitResult(project, workflow, list(explain_choices(project)))


def create_files(project: Project, name: str | None, tool: str | None) -> WorkflowFile:
    """Write the recipe and its workflow. If either one fails, leave neither behind."""
    if name is None:
        name = _default_recipe_name(project)
    if not re.fullmatch(r"[A-Za-z0-9]+([._-][A-Za-z0-9]+)*", name):
        fix = "use letters and digits, joined by single '.', '_' or '-'"
        raise UsageError(f"{name!r} is not a valid recipe name", fix)

    root = Path(os.path.relpath(project.root))
    recipe = root / "matrix" / f"{name}.yml"
    for path in (recipe, recipe.with_suffix(".yaml"), root / WORKFLOWS / recipe.name):
        if os.path.lexists(path):
            raise PipelineError(
                f"{path} already exists, and init does not overwrite files",
                "choose another name with --name, or run pipeline gen-matrix to update the "
                "workflow of an existing recipe",
            )

    text = recipe_text(project, name, tool)
    recipe.parent.mkdir(exist_ok=True)
    try:
        recipe.write_text(text, encoding="utf-8")
        plan = make_plan(load_recipe(recipe))
        [workflow] = prepare_workflows([plan])
        workflow.write()
    except BaseException:
        recipe.unlink(missing_ok=True)
        with suppress(OSError):  # matrix/ stays if it has other files.
            recipe.parent.rmdir()
        raise
    return workflow


def _default_recipe_name(project: Project) -> str:
    words = re.findall("[a-z0-9]+", project.metadata.name.lower())
    return "-".join(words) or "wheels"
