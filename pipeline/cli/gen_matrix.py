"""Write .github/workflows/<name>.yml for each recipe, and list the recipe's jobs.

The workflow builds the wheels, tests them on your GPU runners and publishes a release. Do not edit
it. To change it, edit the recipe (see its `workflow` key) and run this command again. This command
never replaces a workflow that it did not write.

examples:
  pipeline gen-matrix                          write a workflow for every recipe in matrix/
  pipeline gen-matrix matrix/demo.yml --check  exit 1 if the workflow is out of date
  pipeline gen-matrix matrix/demo.yml --json   print the jobs as a strategy.matrix; write nothing
"""

from __future__ import annotations

import argparse
import json
from pathlib import Path
from typing import TYPE_CHECKING

from pipeline.cli import output
from pipeline.errors import PipelineError

if TYPE_CHECKING:
    from pipeline.plan.job import Plan
    from pipeline.workflow.files import WorkflowFile


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "recipes",
        metavar="RECIPE",
        nargs="*",
        type=Path,
        help="the recipe files (default: every recipe in matrix/)",
    )
    parser.add_argument(
        "--check",
        action="store_true",
        help="write nothing, and exit 1 if a workflow is missing or out of date",
    )


def run(args: argparse.Namespace) -> int:
    from pipeline.workflow.command import GenMatrixOptions, Outcome, gen_matrix

    options = GenMatrixOptions(recipes=tuple(args.recipes), check=args.check, list_jobs=args.json)
    result = gen_matrix(options, output.Stderr(), _Printer(json_only=args.json))
    if result.outcome is not Outcome.OUT_OF_DATE:
        return 0
    # With --json, raising the error would print a second JSON document after the matrix.
    fix = "run pipeline gen-matrix with the version that the recipe's tool key names, then commit"
    output.print_error(PipelineError("\n".join(result.problems), fix))
    return 1


class _Printer:
    """Prints the results of `gen_matrix` on stdout."""

    def __init__(self, json_only: bool) -> None:
        self._json_only = json_only
        self._has_printed_jobs = False

    def show_matrix(self, entries: list[dict[str, object]]) -> None:
        print(json.dumps({"include": entries}, indent=2))

    def show_up_to_date(self, workflow: WorkflowFile) -> None:
        if not self._json_only:
            print(f"{workflow.path} is up to date")

    def show_written(self, workflow: WorkflowFile) -> None:
        if self._has_printed_jobs:
            print()
        print("unchanged" if workflow.is_unchanged else "wrote", workflow.path)
        print_jobs(workflow.plan)
        self._has_printed_jobs = True


def print_jobs(plan: Plan) -> None:
    rows = []
    for job in plan.jobs:
        pythons = " ".join(map(str, job.python))
        runner = ",".join(job.runner)
        if job.settings.shards > 1:
            runner += f" ({job.settings.shards} shards)"
        gpu_runner = ",".join(job.gpu_runner) if job.gpu_runner else "-"
        rows.append((job.id, pythons, runner, gpu_runner))
    output.print_table(("job", "python", "runner", "GPU test"), rows)
