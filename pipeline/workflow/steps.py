"""Build the steps that several jobs of a workflow share."""

import re
from collections.abc import Iterable, Mapping

from pipeline.recipe.load import RecipeFile
from pipeline.recipe.workflow import Step
from pipeline.workflow.actions import pinned_action
from pipeline.workflow.expressions import expression
from pipeline.workflow.tool import DEPENDENCIES_LOCK, TOOL_TEMPLATE, uv_version
from pipeline.workflow.yaml_writer import Inline

Block = dict[str, object]
"""The YAML of a step or a job. A key whose value is None is not written."""

READ_ONLY = Inline({"contents": "read"})
"""The permissions of every job that runs the project's code."""
TOKEN_ENV = {"GH_TOKEN": "${{ github.token }}"}

# Wheels stay outside the checkout, so that an artifact cannot replace its files or make it dirty.
DIST = "${{ runner.temp }}/dist"
OUT_FLAG = '--out "$RUNNER_TEMP/dist"'
PUBLISHED_WHEELS = "published-wheels"
"""This artifact has the released wheels of the parts that an addition needs."""

# These two pieces of bash turn the list in $FLAVORS into one --flavor flag for each name.
READ_FLAVORS = 'read -ra flavors <<< "${FLAVORS//,/ }"'
FLAVOR_FLAGS = '"${flavors[@]/#/--flavor=}"'


def script(*lines: str) -> str:
    return "".join(f"{line}\n" for line in lines)


def checkout(
    file: RecipeFile,
    *,
    planned_commit: bool = True,
    history: bool = False,
    submodules: bool = False,
) -> Block:
    return {
        "uses": pinned_action(file, "actions/checkout"),
        "with": {
            "ref": "${{ needs.plan.outputs.commit }}" if planned_commit else None,
            "fetch-depth": 0 if history else None,
            "submodules": "recursive" if submodules else None,
            "persist-credentials": False,
        },
    }


def install_tool(file: RecipeFile) -> list[Block]:
    """Return the steps that install `pipeline`. They add no other program to PATH."""
    if file.recipe.tool is None:
        message = (
            f"The recipe has no tool. Add 'tool: {TOOL_TEMPLATE}' and run pipeline gen-matrix."
        )
        return [{"name": "Install pipeline", "run": script(f'echo "::error::{message}"', "exit 1")}]
    return [
        {
            "uses": pinned_action(file, "astral-sh/setup-uv"),
            "with": {"version": uv_version(), "enable-cache": False},
        },
        {
            "name": "Install pipeline",
            "run": script(
                'export VIRTUAL_ENV="$RUNNER_TEMP/tool/venv" UV_NO_CONFIG=1',
                'uv venv --no-project --python 3.12 "$VIRTUAL_ENV"',
                'uv pip install --require-hashes -r - <<< "$PIPELINE_TOOL_BACKEND"',
                'uv pip install --no-deps --no-build-isolation "$PIPELINE_TOOL"',
                f'uv pip install --require-hashes -r "$VIRTUAL_ENV"/lib/*/*/{DEPENDENCIES_LOCK}',
                'ln -s venv/bin/pipeline "$RUNNER_TEMP/tool/"',
                'echo "$RUNNER_TEMP/tool" >> "$GITHUB_PATH"',
            ),
        },
    ]


def with_clean_workspace(steps: Iterable[Block]) -> list[Block]:
    """Add a first and a last step that empty the workspace. Self-hosted runners need them."""
    # Move the workspace aside first, because the runner's user cannot always delete root's files.
    empty_workspace = script(
        'mv "$GITHUB_WORKSPACE" "$(mktemp -d "$GITHUB_WORKSPACE.old.XXXXXX")"',
        'mkdir "$GITHUB_WORKSPACE"',
        'rm -rf "$GITHUB_WORKSPACE".old.* || echo "::warning::Old files need root to delete."',
    )
    return [
        {"name": "Start with an empty workspace", "run": empty_workspace},
        *steps,
        {"name": "Leave an empty workspace", "if": expression("always()"), "run": empty_workspace},
    ]


def only_if(step: Block, condition: str) -> Block:
    """Return the step with one more condition."""
    own = str(step.get("if") or "").strip()
    if own.startswith("${{") and own.endswith("}}"):
        own = own[3:-2].strip()
    combined = expression(f"{condition} && ({own})" if own else condition)
    return {"if": combined} | {key: value for key, value in step.items() if key != "if"}


def upload(
    file: RecipeFile, name: str, path: str, days: int = 30, *, may_be_empty: bool = False
) -> Block:
    """Return a step that uploads an artifact. 30 days is how long GitHub lets you rerun a run."""
    return {
        "uses": pinned_action(file, "actions/upload-artifact"),
        "with": {
            "name": name,
            "path": path,
            "if-no-files-found": "ignore" if may_be_empty else "error",
            "compression-level": 0,
            "overwrite": True,
            "retention-days": days,
        },
    }


def download(file: RecipeFile, inputs: Mapping[str, object]) -> Block:
    return {"uses": pinned_action(file, "actions/download-artifact"), "with": inputs}


def from_recipe(steps: Iterable[Step]) -> list[Block]:
    """Return steps that the user wrote in the recipe, with no changes."""
    blocks = []
    for step in steps:
        block = step.model_dump(by_alias=True, exclude_defaults=True)
        if step.with_:
            block["with"] = convert_inputs(step.with_)
        blocks.append(block)
    return blocks


def convert_inputs(inputs: Mapping[str, str]) -> Block:
    """Convert the booleans and whole numbers in a `with` mapping from text to their own types.

    A called workflow does not accept text for a boolean or number input.
    """
    converted: Block = {}
    for name, text in inputs.items():
        if text in ("true", "false"):
            converted[name] = text == "true"
        elif re.fullmatch("0|[1-9][0-9]{0,8}", text):
            converted[name] = int(text)
        else:
            converted[name] = text
    return converted
