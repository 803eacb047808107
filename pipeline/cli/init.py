"""Inspect a project, and write its recipe (matrix/<name>.yml) and its GitHub Actions workflow.

This command detects the build backend, the supported Python versions, and whether the project uses
CUDA or torch. It also finds the options that turn CUDA on. It does not run the project's code, and
it does not overwrite any file.

examples:
  pipeline init
  pipeline init python/ --name kernels
"""

from __future__ import annotations

import argparse
import os
import shlex
from pathlib import Path
from typing import TYPE_CHECKING

from pipeline.cli import output
from pipeline.cli.gen_matrix import print_jobs

if TYPE_CHECKING:
    from pipeline.init.project import Project


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folder",
        metavar="DIR",
        nargs="?",
        type=Path,
        default=Path(),
        help="the project's folder (default: the current folder)",
    )
    parser.add_argument(
        "--name",
        help="the name for the recipe, its workflow and its tags (default: the project's name)",
    )
    parser.add_argument(
        "--tool",
        metavar="REQUIREMENT",
        help="where the workflow installs pipeline from (default: where this copy came from)",
    )


def run(args: argparse.Namespace) -> int:
    from pipeline.init.command import InitOptions, init_project

    result = init_project(InitOptions(args.folder, args.name, args.tool), output.Stderr())
    plan = result.workflow.plan
    recipe = os.path.relpath(plan.file.path)
    if args.json:
        output.print_json(
            {
                "recipe": recipe,
                "workflow": str(result.workflow.path),
                "backend": result.project.metadata.backend,
                "tool": plan.recipe.tool,
                "notes": result.notes,
                "jobs": [job.matrix_entry() for job in plan.jobs],
            }
        )
        return 0
    print(f"found {_describe(result.project)}")
    for note in result.notes:
        print(f"  {note}")
    print(f"wrote {recipe}")
    print(f"wrote {result.workflow.path}")
    print_jobs(plan)
    print(f"\nnext: pipeline build {shlex.quote(recipe)}")
    return 0


def _describe(project: Project) -> str:
    facts = [project.metadata.backend]
    facts.append(f"CUDA ({project.cu_file_count} .cu)" if project.uses_cuda else "no CUDA")
    if project.builds_with_torch:
        facts.append("torch")
    return f"{project.metadata.name}: {', '.join(facts)}"
