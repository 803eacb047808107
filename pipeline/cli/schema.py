"""Print the JSON Schema of recipes. An editor uses it to complete and check a recipe.

example:
  pipeline schema > matrix/recipe.schema.json
then make this the recipe's first line:
  # yaml-language-server: $schema=recipe.schema.json
"""

import argparse
import json


def configure(parser: argparse.ArgumentParser) -> None:
    """This command has no flags of its own."""


def run(args: argparse.Namespace) -> int:
    from pipeline.recipe.schema import recipe_schema

    print(json.dumps(recipe_schema(), indent=1))
    return 0
