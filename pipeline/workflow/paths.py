"""Where a recipe and its workflow lie in their repository."""

import os
import re
from pathlib import PurePosixPath

from pipeline.errors import UsageError
from pipeline.recipe.load import RecipeFile

WORKFLOWS = PurePosixPath(".github/workflows")


def recipe_path(file: RecipeFile) -> PurePosixPath:
    name = file.path.name
    if "${{" in name or not name.isprintable():
        raise UsageError(f"a workflow cannot name the file {name!r}", "rename the recipe")
    return PurePosixPath(os.path.relpath(file.path, file.root))


def recipe_word(file: RecipeFile) -> str:
    """The recipe's path as one word of a shell command."""
    path = re.sub("^-", "./-", str(recipe_path(file)))
    if re.fullmatch(r"[\w./+-]+", path, re.ASCII):
        return path
    return '"' + re.sub(r'["$`\\]', r"\\\g<0>", path) + '"'


def workflow_path(file: RecipeFile) -> PurePosixPath:
    return WORKFLOWS / f"{file.recipe.name}.yml"
