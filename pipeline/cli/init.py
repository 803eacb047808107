"""Look at a project, and write its recipe (matrix/<name>.yml) and its workflow.

It finds the build backend, CUDA sources, the use of torch and the supported Pythons, and runs none
of the project's code. It overwrites nothing.

examples:
  pipeline init
  pipeline init python/ --name kernels
"""

import argparse
import os
import shlex
from pathlib import Path

from pipeline.cli import output
from pipeline.cli.gen_matrix import print_jobs


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folder", metavar="DIR", nargs="?", type=Path, default=Path(), help="the project (.)"
    )
    parser.add_argument("--name", help="names the recipe, its workflow and tags (the project's)")
    parser.add_argument(
        "--tool",
        metavar="REQUIREMENT",
        help="where the workflow installs pipeline from (where this copy came from)",
    )


def run(args: argparse.Namespace) -> int:
    from pipeline.init.create import create
    from pipeline.init.survey import survey
    from pipeline.workflow.checks import warnings
    from pipeline.workflow.tool import installed_from

    found = survey(args.folder)
    workflow = create(found, args.name, args.tool or installed_from())
    plan, recipe = workflow.plan, os.path.relpath(workflow.plan.file.path)
    progress = output.Stderr()
    if not found.native:
        progress.warn("no native source was found, and the gate refuses a wheel with no binary")
    for note in (*plan.notes, *warnings(plan)):
        progress.warn(note)
    if args.json:
        output.print_json(
            {
                "recipe": recipe,
                "workflow": str(workflow.path),
                "backend": found.metadata.backend,
                "tool": plan.recipe.tool,
                "jobs": [job.matrix_entry() for job in plan.jobs],
            }
        )
        return 0
    cuda = f"CUDA ({found.cuda_files} .cu)" if found.cuda else "no CUDA"
    print(
        f"found {found.metadata.name}: {found.metadata.backend}, {cuda}" + ", torch" * found.torch
    )
    print(f"wrote {recipe}\nwrote {workflow.path}")
    print_jobs(plan)
    print(f"\nnext: pipeline build {shlex.quote(recipe)}")
    return 0
