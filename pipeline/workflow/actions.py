"""List the GitHub actions that a workflow uses. Each one is pinned to a commit."""

from pipeline.errors import suggest
from pipeline.recipe.load import RecipeFile
from pipeline.workflow.yaml_writer import Commented

# The commit of each action, and the version tag that points to it.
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
    """Raise RecipeError if `workflow.pins` names an action that no workflow uses."""
    for action in file.recipe.workflow.pins:
        if action not in PINS:
            where = ("workflow", "pins", action)
            raise file.error(where, "the workflow uses no such action", suggest(action, PINS))


def pinned_action(file: RecipeFile, action: str, folder: str = "") -> str | Commented:
    """Return a step's `uses` value. `folder` selects an action inside the action's repository."""
    subpath = f"/{folder}" if folder else ""
    recipe_pin = file.recipe.workflow.pins.get(action)
    if recipe_pin:
        # The recipe gives COMMIT, or MIRROR@COMMIT.
        mirror, _, commit = recipe_pin.rpartition("@")
        return f"{mirror or action}{subpath}@{commit}"
    commit, tag = PINS[action]
    return Commented(f"{action}{subpath}@{commit}", tag)
