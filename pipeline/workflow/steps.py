"""The steps that several jobs have."""

import re
from collections.abc import Iterable, Mapping

from pipeline.recipe.load import RecipeFile
from pipeline.recipe.workflow import Step
from pipeline.workflow.actions import pinned
from pipeline.workflow.tool import DEPENDENCIES, TEMPLATE, uv_version

Block = dict[str, object]
"""A step or a job."""

# Outside the checkout, so that no artifact can replace a file of it or make it dirty.
DIST = "${{ runner.temp }}/dist"
OUT = '--out "$RUNNER_TEMP/dist"'
READ_FLAVORS = 'read -ra flavors <<< "${FLAVORS//,/ }"'
FLAVOR_FLAGS = '"${flavors[@]/#/--flavor=}"'


def expression(*conditions: str | None) -> str:
    """An `if` that holds when all of the conditions do."""
    return "${{ " + " && ".join(filter(None, conditions)) + " }}"


def script(*lines: str) -> str:
    return "".join(f"{line}\n" for line in lines)


def checkout(
    file: RecipeFile, *, planned: bool = True, history: bool = False, submodules: bool = False
) -> Block:
    return {
        "uses": pinned(file, "actions/checkout"),
        "with": {
            "ref": "${{ needs.plan.outputs.commit }}" if planned else None,
            "fetch-depth": 0 if history else None,
            "submodules": "recursive" if submodules else None,
            "persist-credentials": False,
        },
    }


def install(file: RecipeFile) -> list[Block]:
    """Puts `pipeline`, and nothing else of its environment, on PATH."""
    if file.recipe.tool is None:
        message = f"The recipe has no tool. Add 'tool: {TEMPLATE}' and run pipeline gen-matrix."
        return [{"name": "Install pipeline", "run": script(f'echo "::error::{message}"', "exit 1")}]
    return [
        {
            "uses": pinned(file, "astral-sh/setup-uv"),
            "with": {"version": uv_version(), "enable-cache": False},
        },
        {
            "name": "Install pipeline",
            "run": script(
                'export VIRTUAL_ENV="$RUNNER_TEMP/tool/venv" UV_NO_CONFIG=1',
                'uv venv --no-project --python 3.12 "$VIRTUAL_ENV"',
                'uv pip install --require-hashes -r - <<< "$PIPELINE_TOOL_BACKEND"',
                'uv pip install --no-deps --no-build-isolation "$PIPELINE_TOOL"',
                f'uv pip install --require-hashes -r "$VIRTUAL_ENV"/lib/*/*/{DEPENDENCIES}',
                'ln -s venv/bin/pipeline "$RUNNER_TEMP/tool/"',
                'echo "$RUNNER_TEMP/tool" >> "$GITHUB_PATH"',
            ),
        },
    ]


def on_own_runner(steps: Iterable[Block]) -> list[Block]:
    """The steps between two that empty the workspace.

    It is moved aside first, because the runner's user may not delete what root left in it.
    """
    empty: Block = {
        "run": script(
            'mv "$GITHUB_WORKSPACE" "$(mktemp -d "$GITHUB_WORKSPACE.old.XXXXXX")"',
            'mkdir "$GITHUB_WORKSPACE"',
            'rm -rf "$GITHUB_WORKSPACE".old.* || echo "::warning::Old files need root to delete."',
        )
    }
    return [
        {"name": "Start with an empty workspace"} | empty,
        *steps,
        {"name": "Leave an empty workspace", "if": expression("always()")} | empty,
    ]


def upload(file: RecipeFile, name: str, path: str, days: int = 30) -> Block:
    """By default the artifact is kept for as long as GitHub lets a run be repeated."""
    return {
        "uses": pinned(file, "actions/upload-artifact"),
        "with": {
            "name": name,
            "path": path,
            "if-no-files-found": "error",
            "compression-level": 0,
            "overwrite": True,
            "retention-days": days,
        },
    }


def download(file: RecipeFile, inputs: Mapping[str, object]) -> Block:
    return {"uses": pinned(file, "actions/download-artifact"), "with": inputs}


def own_steps(steps: Iterable[Step]) -> list[Block]:
    """The recipe's steps, as they were written."""
    return [
        step.model_dump(by_alias=True, exclude_defaults=True)
        | ({"with": typed(step.with_)} if step.with_ else {})
        for step in steps
    ]


def typed(inputs: Mapping[str, str]) -> Block:
    """Inputs with their switches and counts as such: a called workflow takes no text for them."""
    switches = {"true": True, "false": False}
    return {
        name: int(text) if re.fullmatch("0|[1-9][0-9]{0,8}", text) else switches.get(text, text)
        for name, text in inputs.items()
    }
