"""Merge the build keys that apply to a job, and report an error at the line that set a key.

A key can be set at the top of the recipe, in a flavor and in overrides. The most specific place
wins, except that mappings are merged key by key.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

from pydantic import BaseModel

from pipeline.errors import RecipeError, split_message_and_fix
from pipeline.recipe.document import KeyPath
from pipeline.recipe.load import RecipeFile
from pipeline.recipe.model import Settings


@dataclass(frozen=True)
class Layer:
    """One place in a recipe that can set build keys."""

    where: KeyPath
    settings: Settings


@dataclass(frozen=True)
class Layers:
    """The places in a recipe whose keys apply to one job."""

    file: RecipeFile
    flavor: Layer
    overrides: tuple[Layer, ...] = ()

    def with_overrides(self, overrides: list[Layer]) -> Self:
        return type(self)(self.file, self.flavor, tuple(overrides))

    def merge(self, *, top_level: bool = True) -> Settings:
        """Return the merged keys. With `top_level=False`, skip those at the top of the recipe."""
        merged = Settings()
        if top_level:
            merged = _merge(merged, self.file.recipe)
        for layer in (self.flavor, *self.overrides):
            merged = _merge(merged, layer.settings)
        return merged

    def error(self, field: str, message: str, fix: str | None = None) -> RecipeError:
        """Return an error at the line that last set `field`, or at the flavor if no line did."""
        layers = [Layer((), self.file.recipe), self.flavor, *self.overrides]
        for layer in reversed(layers):
            if field in layer.settings.model_fields_set:
                key = field.replace("_", "-")
                return self.file.error([*layer.where, key], message, fix)
        return self.file.error(self.flavor.where, message, fix)

    @contextmanager
    def report_errors_at(self, field: str) -> Iterator[None]:
        """Convert ValueError("what is wrong; how to fix it") to an error at `field`."""
        try:
            yield
        except ValueError as error:
            message, fix = split_message_and_fix(str(error))
            raise self.error(field, message, fix) from None


def _merge(general: Any, specific: Any) -> Any:
    if isinstance(general, dict) and isinstance(specific, dict):
        updates = {key: _merge(general.get(key), value) for key, value in specific.items()}
        return general | updates
    if isinstance(general, BaseModel) and isinstance(specific, type(general)):
        # `specific` can be a subclass with more fields, such as an override's `when`.
        fields = specific.model_fields_set & type(general).model_fields.keys()
        updates = {name: _merge(getattr(general, name), getattr(specific, name)) for name in fields}
        return general.model_copy(update=updates)
    return specific
