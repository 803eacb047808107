"""Generating workflows in tests, and running the real linters over them."""

import json
import os
import subprocess
import sys
from pathlib import Path

import yaml

from pipeline.plan.jobs import make_plan
from pipeline.recipe.load import load_recipe
from pipeline.workflow.generate import generate
from tests.support.command import ROOT
from tests.support.tools import conda_tool

TOOL = "git+https://example.org/cuda-wheel-pipeline@" + "0123456789" * 4
SAMPLES = sorted((ROOT / "tests/workflow/matrix").glob("*.yml"))
RECIPES = SAMPLES + sorted((ROOT / "matrix").glob("*.yml"))


def write_recipe(folder, file="matrix/kernels.yml", **keys):
    """A small recipe with these keys on top; None leaves a key out."""
    recipe = {"tool": TOOL, "source": ".", "flavors": {"linux-cuda": {}}} | keys
    path = folder / file
    path.parent.mkdir(parents=True, exist_ok=True)
    present = {name.replace("_", "-"): value for name, value in recipe.items() if value is not None}
    path.write_text(json.dumps(present, indent=1))
    return path


def text_of(recipe):
    return generate(make_plan(load_recipe(recipe)))


def workflow_of(recipe):
    return yaml.safe_load(text_of(recipe))


def lint(repository):
    """What actionlint (with shellcheck), zizmor and GitHub's schema object to, by linter."""
    files = sorted(repository.glob(".github/workflows/*.yml"))
    assert files
    ours, conda = Path(sys.executable).parent, conda_tool("actionlint", "shellcheck")
    commands = {
        "actionlint": [conda / "actionlint", "-shellcheck", conda / "shellcheck", "-pyflakes", ""],
        "zizmor": [ours / "zizmor", "--offline", "--no-config", "--strict-collection"],
        "schema": [ours / "check-jsonschema", "--builtin-schema", "vendor.github-workflows"],
    }
    runs = {
        name: subprocess.run(
            [*command, *files],
            cwd=repository,
            env=os.environ | {"NO_COLOR": "1"},
            capture_output=True,
            text=True,
        )
        for name, command in commands.items()
    }
    return {name: run.stdout + run.stderr for name, run in runs.items() if run.returncode}
