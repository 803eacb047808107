"""The actions that a workflow uses, each pinned by commit."""

from pipeline.errors import suggest
from pipeline.recipe.load import RecipeFile
from pipeline.workflow.text import Remarked

PINS = {
    "actions/attest": ("1e69f48acb82d1966a394da916b4c1698aa569d6", "v4.2.2"),
    "actions/cache": ("27d5ce7f107fe9357f9df03efb73ab90386fccae", "v5.0.5"),
    "actions/checkout": ("3d3c42e5aac5ba805825da76410c181273ba90b1", "v7.0.1"),
    "actions/deploy-pages": ("cd2ce8fcbc39b97be8ca5fce6e763baed58fa128", "v5.0.0"),
    "actions/download-artifact": ("3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c", "v8.0.1"),
    "actions/upload-artifact": ("043fb46d1a93c77aae656e7c1c64a875d1fc6a0a", "v7.0.1"),
    "actions/upload-pages-artifact": ("fc324d3547104276b827a68afc52ff2a11cc49c9", "v5.0.0"),
    "astral-sh/setup-uv": ("20cfd1bf945f4377ade1205e4dbc17946fc9a30d", "v10.0.1"),
    "pypa/gh-action-pypi-publish": ("dc37677b2e1c63e2034f94d8a5b11f265b73ba33", "v1.14.2"),
}


def check_pins(file: RecipeFile) -> None:
    for action in file.recipe.workflow.pins:
        if action not in PINS:
            where = ("workflow", "pins", action)
            raise file.error(where, "the workflow uses no such action", suggest(action, PINS))


def pinned(file: RecipeFile, action: str, folder: str = "") -> str | Remarked:
    """The `uses` of an action, or of the one in that folder of its repository."""
    folder = folder and f"/{folder}"
    if override := file.recipe.workflow.pins.get(action):
        mirror, _, commit = override.rpartition("@")
        return f"{mirror or action}{folder}@{commit}"
    commit, tag = PINS[action]
    return Remarked(f"{action}{folder}@{commit}", tag)
