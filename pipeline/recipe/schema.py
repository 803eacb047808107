"""Generate the JSON Schema that editors use to complete and check a recipe."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from pipeline.cuda.toolkits import CudaVersion
from pipeline.recipe.model import Recipe


class _SchemaGenerator(GenerateJsonSchema):
    """Overrides pydantic's handling of titles and defaults."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def encode_default(self, dft: Any) -> Any:
        if isinstance(dft, tuple):
            dft = [str(item) if isinstance(item, CudaVersion) else item for item in dft]
        return super().encode_default(dft)

    def default_schema(self, schema: Any) -> dict[str, Any]:
        json_schema = super().default_schema(schema)
        default = json_schema.pop("default", None)
        is_empty = not default and default is not False
        # The default of a whole section would only repeat the defaults of its keys.
        is_section = isinstance(default, dict)
        if not is_empty and not is_section:
            json_schema["default"] = default
        return json_schema


def recipe_schema() -> dict[str, Any]:
    """Return the JSON Schema of a recipe."""
    schema = Recipe.model_json_schema(schema_generator=_SchemaGenerator)
    for section in schema["$defs"].values():
        if section.get("type") == "object":
            # A key with nothing under it, such as `macos:`, is an empty section.
            section["type"] = ["object", "null"]
    return {
        "$schema": _SchemaGenerator.schema_dialect,
        **schema,
        "patternProperties": {"^x-": {}},
    }
