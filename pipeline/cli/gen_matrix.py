"""Write .github/workflows/<name>.yml for each recipe, and list its jobs.

The workflow plans, builds, tests on the GPU runners and publishes. Its text depends on the recipe
alone: change the recipe's `workflow` key, never the file. A workflow that this command did not
write is never replaced.

examples:
  pipeline gen-matrix                          every recipe in matrix/
  pipeline gen-matrix matrix/demo.yml --check  exit 1 if the workflow is out of date
  pipeline gen-matrix matrix/demo.yml --json   the jobs, as a strategy.matrix
"""

from __future__ import annotations

import argparse
import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from pipeline.cli import output
from pipeline.errors import PipelineError, UsageError

if TYPE_CHECKING:
    from pipeline.plan.job import Plan
    from pipeline.workflow.files import WorkflowFile

_DIFF_LINES = 40


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "recipes", metavar="RECIPE", nargs="*", type=Path, help="default: matrix/*.yml"
    )
    parser.add_argument(
        "--check", action="store_true", help="write nothing; fail if a workflow is out of date"
    )


def run(args: argparse.Namespace) -> int:
    from pipeline.plan.jobs import make_plan
    from pipeline.recipe.load import load_recipe
    from pipeline.workflow import files
    from pipeline.workflow.checks import warnings

    plans = [make_plan(load_recipe(path)) for path in args.recipes or files.default_recipes()]
    workflows = files.workflow_files(plans)
    plans = [workflow.plan for workflow in workflows]
    progress = output.Stderr()
    for plan in plans:
        for note in (*plan.notes, *warnings(plan)):
            progress.warn(note)
    for note in files.unseen(workflows):
        progress.warn(note)
    if args.json:
        print(json.dumps({"include": _matrix(plans)}, indent=2))
        if not args.check:
            return 0
    leftovers = list(files.leftovers(workflows))
    if args.check and not args.recipes:
        return _check(workflows, leftovers, quiet=args.json)
    for note in leftovers:
        progress.warn(note)
    if args.check:
        return _check(workflows, [], quiet=args.json)

    for workflow in workflows:
        files.refuse_foreign(workflow)
    for workflow in workflows:
        if not workflow.current:
            workflow.write()
        print(f"{'unchanged' if workflow.current else 'wrote'} {workflow.path}")
        print_jobs(workflow.plan)
        if workflow is not workflows[-1]:
            print()
    return 0


def print_jobs(plan: Plan) -> None:
    rows = [
        (
            job.id,
            " ".join(map(str, job.python)),
            ",".join(job.runner) + f" ({job.settings.shards} shards)" * (job.settings.shards > 1),
            ",".join(job.gpu_runner or "-"),
        )
        for job in plan.jobs
    ]
    output.print_table(("job", "python", "runner", "GPU test"), rows)


def _matrix(plans: Sequence[Plan]) -> list[dict[str, object]]:
    from pipeline.workflow.checks import MAX_JOBS

    # Two recipes can have jobs of the same id.
    entries = [
        job.matrix_entry() | ({"recipe": str(plan.file.path)} if len(plans) > 1 else {})
        for plan in plans
        for job in plan.jobs
    ]
    if len(entries) > MAX_JOBS:
        message = f"{len(entries)} jobs, and GitHub runs at most {MAX_JOBS} in a matrix"
        raise UsageError(message, "name fewer recipes")
    return entries


def _check(workflows: Sequence[WorkflowFile], problems: list[str], quiet: bool) -> int:
    progress = output.Stderr()
    for workflow in workflows:
        if workflow.found is None:
            problems.append(f"{workflow.path} is missing")
        elif not workflow.current:
            lines = workflow.diff()
            progress.step("\n".join(lines[:_DIFF_LINES] + ["..."] * (len(lines) > _DIFF_LINES)))
            problems.append(f"{workflow.path} does not match {workflow.plan.file.path}")
        elif not quiet:
            print(f"{workflow.path} is up to date")
    if problems:
        # Not raised: with --json, the matrix is already on stdout.
        fix = "run pipeline gen-matrix, from the version that the recipe's tool names, and commit"
        output.print_error(PipelineError("\n".join(problems), fix))
    return 1 if problems else 0
