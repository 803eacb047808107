"""Writing a first recipe and its workflow: both, or neither."""

import os
import re
from contextlib import suppress
from pathlib import Path

from pipeline.errors import PipelineError, UsageError
from pipeline.init.starter import recipe_name, recipe_text
from pipeline.init.survey import Survey
from pipeline.plan.jobs import make_plan
from pipeline.recipe.load import load_recipe
from pipeline.workflow.files import WorkflowFile, workflow_files
from pipeline.workflow.paths import WORKFLOWS


def create(survey: Survey, name: str | None, tool: str | None) -> WorkflowFile:
    name = recipe_name(survey) if name is None else name
    if not re.fullmatch(r"[A-Za-z0-9]+([._-][A-Za-z0-9]+)*", name):
        raise UsageError(f"{name!r} cannot name a recipe", "use letters, digits, '.', '_' and '-'")
    root = Path(os.path.relpath(survey.root))
    recipe = root / "matrix" / f"{name}.yml"
    for path in (recipe, recipe.with_suffix(".yaml"), root / WORKFLOWS / recipe.name):
        if os.path.lexists(path):
            raise PipelineError(
                f"{path} already exists, and is left alone",
                "choose another name with --name; pipeline gen-matrix updates a recipe's workflow",
            )
    text = recipe_text(survey, name, tool)
    recipe.parent.mkdir(exist_ok=True)
    try:
        recipe.write_text(text, encoding="utf-8")
        [workflow] = workflow_files([make_plan(load_recipe(recipe))])
        workflow.write()
    except BaseException:
        recipe.unlink(missing_ok=True)
        with suppress(OSError):
            recipe.parent.rmdir()
        raise
    return workflow
