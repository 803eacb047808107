"""The JSON Schema of recipes, with which editors complete and check them."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from pipeline.cuda.toolkits import CudaVersion
from pipeline.recipe.model import Recipe


class _Generator(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def encode_default(self, dft: Any) -> Any:
        if isinstance(dft, tuple):
            dft = [str(each) if isinstance(each, CudaVersion) else each for each in dft]
        return super().encode_default(dft)

    def default_schema(self, schema: Any) -> dict[str, Any]:
        # A section's default only repeats those of its keys.
        described = super().default_schema(schema)
        default = described.pop("default", None)
        if isinstance(default, bool) or (default and not isinstance(default, dict)):
            described["default"] = default
        return described


def recipe_schema() -> dict[str, Any]:
    schema = Recipe.model_json_schema(schema_generator=_Generator)
    for section in schema["$defs"].values():
        if section.get("type") == "object":
            section["type"] = ["object", "null"]  # a bare key is an empty section
    return {"$schema": _Generator.schema_dialect, **schema, "patternProperties": {"^x-": {}}}
