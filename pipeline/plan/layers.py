"""Merging a recipe's build keys: the narrowest wins, and mappings merge."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from pipeline.errors import RecipeError, split_message_and_fix
from pipeline.recipe.document import KeyPath
from pipeline.recipe.load import RecipeFile
from pipeline.recipe.model import Settings


@dataclass(frozen=True)
class Layers:
    """The places in a recipe whose keys apply to one job, widest first."""

    file: RecipeFile
    layers: Sequence[tuple[KeyPath, Settings]]

    def plus(self, where: KeyPath, settings: Settings) -> "Layers":
        return Layers(self.file, (*self.layers, (where, settings)))

    def merged(self) -> Settings:
        result: Settings = Settings()
        for _, settings in self.layers:
            result = _merge(result, settings)
        return result

    def error(self, field: str, message: str, fix: str | None = None) -> RecipeError:
        """An error at the line where that key was last set, else at the job's flavor."""
        for where, settings in reversed(self.layers):
            if field in settings.model_fields_set:
                return self.file.error([*where, field.replace("_", "-")], message, fix)
        return self.file.error(self.layers[1][0], message, fix)

    @contextmanager
    def blaming(self, field: str) -> Iterator[None]:
        """Turn a ValueError of the form `what; fix` into an error at that key."""
        try:
            yield
        except ValueError as error:
            raise self.error(field, *split_message_and_fix(str(error))) from None


def _merge(wide: Any, narrow: Any) -> Any:
    if isinstance(wide, dict) and isinstance(narrow, dict):
        return wide | {name: _merge(wide.get(name), value) for name, value in narrow.items()}
    if isinstance(wide, BaseModel) and isinstance(narrow, type(wide)):
        given = narrow.model_fields_set & type(wide).model_fields.keys()
        merged = {name: _merge(getattr(wide, name), getattr(narrow, name)) for name in given}
        return wide.model_copy(update=merged)
    return narrow
