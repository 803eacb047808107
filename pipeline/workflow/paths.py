"""Return the paths of a recipe and its workflow, relative to the root of their repository."""

import os
import re
from pathlib import PurePosixPath

from pipeline.errors import UsageError
from pipeline.recipe.load import RecipeFile

WORKFLOWS = PurePosixPath(".github/workflows")


def workflow_path(file: RecipeFile) -> PurePosixPath:
    return WORKFLOWS / f"{file.recipe.name}.yml"


def recipe_path(file: RecipeFile) -> PurePosixPath:
    """Return the recipe's path. Raise UsageError if it is not safe to write into a workflow."""
    name = file.path.name
    if "${{" in name or not name.isprintable():
        raise UsageError(
            f"the file name {name!r} cannot be used in a workflow", "rename the recipe"
        )
    return PurePosixPath(os.path.relpath(file.path, file.root))


def recipe_argument(file: RecipeFile) -> str:
    """Return the recipe's path in a form that a command does not mistake for a flag."""
    path = str(recipe_path(file))
    return f"./{path}" if path.startswith("-") else path


def quoted_recipe(file: RecipeFile) -> str:
    """Return the recipe's path as one word of a shell command."""
    path = recipe_argument(file)
    if re.fullmatch(r"[\w./+-]+", path, re.ASCII):
        return path
    escaped = re.sub(r'["$`\\]', r"\\\g<0>", path)
    return f'"{escaped}"'
