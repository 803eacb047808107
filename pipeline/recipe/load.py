"""Reading a recipe file, with errors that give file, line and a suggestion."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from pipeline.errors import RecipeError, UsageError
from pipeline.recipe.document import MAX_BYTES, Node, Where, parse
from pipeline.recipe.model import Recipe
from pipeline.recipe.values import UnknownKeyError

_EXPECTED = {
    "string_type": "expected one value here; quote it if it starts with { or [",
    "dict_type": "expected keys and values here",
    "model_type": "expected keys and values here",
    "bool_parsing": "expected true or false",
    "bool_type": "expected true or false",
    "int_parsing": "expected a whole number",
    "missing": "this key is required",
}


@dataclass(frozen=True)
class RecipeFile:
    path: Path
    recipe: Recipe
    sha256: str
    tree: Node

    @property
    def root(self) -> Path:
        """What the recipe's paths are relative to."""
        folder = Path(os.path.abspath(self.path)).parent  # noqa: PTH100 (a link is not followed)
        return folder.parent if folder.name == "matrix" else folder

    def error(self, where: Where, message: str, fix: str | None = None) -> RecipeError:
        return _located(self.path, self.tree, where, message, fix)


def load_recipe(path: Path) -> RecipeFile:
    try:
        with path.open("rb") as stream:
            data = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(
            f"cannot read the recipe {path}: {error.strerror}",
            "give the path of a recipe file; pipeline init writes one",
        ) from None
    tree = parse(data, path)
    values = tree.plain()
    if not isinstance(values, dict):
        fix = "a recipe has at least the keys source and flavors; pipeline init writes one"
        raise _located(path, tree, (), "this is no recipe", fix)
    # Top-level x- keys hold anchors.
    values = {name: value for name, value in values.items() if not name.startswith("x-")}
    try:
        recipe = Recipe.model_validate({"name": path.stem} | values)
    except ValidationError as error:
        raise _explain(path, tree, error.errors()) from None
    return RecipeFile(path, recipe, hashlib.sha256(data).hexdigest(), tree)


def _explain(path: Path, tree: Node, problems: list[Any]) -> RecipeError:
    problem = min(problems, key=lambda each: tree.line_of(each["loc"]))
    where = [step for step in problem["loc"] if step != "[key]"]
    cause = problem.get("ctx", {}).get("error")
    if isinstance(cause, UnknownKeyError):
        return _located(path, tree, [*where, cause.key], "unknown key", cause.fix)
    if cause:
        text = str(cause)
    elif problem["input"] is None:
        text = "this has no value; give it one, or remove it"
    else:
        text = _EXPECTED.get(problem["type"], problem["msg"].replace("Input should be", "expected"))
    message, _, fix = text.partition("; ")
    return _located(path, tree, where, message, fix or None)


def _located(path: Path, tree: Node, where: Where, message: str, fix: str | None) -> RecipeError:
    keys = ".".join(step for step in where if isinstance(step, str))
    return RecipeError(f"{path}:{tree.line_of(where)}: {keys and f'{keys}: '}{message}", fix)
