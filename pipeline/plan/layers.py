"""Merge the build keys that apply to a job, and report an error at the line that set a key.

A key can be set at the top of the recipe, in a flavor, in a part and in overrides. The last of
these wins, except that mappings are merged key by key.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Generic, Self, TypeVar

from pydantic import BaseModel

from pipeline.errors import RecipeError, split_message_and_fix
from pipeline.recipe.document import KeyPath
from pipeline.recipe.load import RecipeFile
from pipeline.recipe.model import FlavorSettings, Part, Settings

_Keys = TypeVar("_Keys", bound=Settings, covariant=True)


@dataclass(frozen=True)
class Layer(Generic[_Keys]):
    """One place in a recipe that can set build keys."""

    where: KeyPath
    settings: _Keys


@dataclass(frozen=True)
class Layers:
    """The places in a recipe whose keys apply to one job."""

    file: RecipeFile
    flavor: Layer[FlavorSettings]
    part_name: str | None = None
    overrides: tuple[Layer[Settings], ...] = ()

    @property
    def part_keys(self) -> Part:
        """The job's entry in `parts`. A recipe without parts has one that sets nothing."""
        return self.file.recipe.parts[self.part_name] if self.part_name else Part()

    @property
    def sections(self) -> list[Layer[FlavorSettings]]:
        """The top level, the flavor and the part. Each can have `overrides` and `exclude`."""
        layers: list[Layer[FlavorSettings]] = [Layer((), self.file.recipe), self.flavor]
        if self.part_name:
            layers.append(Layer(("parts", self.part_name), self.part_keys))
        return layers

    def with_overrides(self, overrides: list[Layer[Settings]]) -> Self:
        return replace(self, overrides=tuple(overrides))

    def merge(self, *, top_level: bool = True) -> Settings:
        """Return the merged keys. With `top_level=False`, skip those at the top of the recipe."""
        merged = Settings()
        sections = self.sections if top_level else self.sections[1:]
        for layer in (*sections, *self.overrides):
            merged = _merge(merged, layer.settings)
        return merged

    def error(self, field: str, message: str, fix: str | None = None) -> RecipeError:
        """Return an error at the line that last set `field`, or else at the part or flavor."""
        for layer in reversed([*self.sections, *self.overrides]):
            if field in layer.settings.model_fields_set:
                key = field.replace("_", "-")
                return self.file.error([*layer.where, key], message, fix)
        return self.file.error(self.sections[-1].where, message, fix)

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
