"""Run `pipeline gen-matrix`: write each recipe's workflow, check it, or list its jobs."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import Protocol

from pipeline.errors import UsageError
from pipeline.plan.job import Plan
from pipeline.plan.jobs import make_plan
from pipeline.progress import Progress
from pipeline.recipe.load import load_recipe
from pipeline.workflow import files
from pipeline.workflow.checks import MAX_JOBS, list_warnings
from pipeline.workflow.files import WorkflowFile
from pipeline.workflow.tag_filter import other_recipes_tag_warnings

_MAX_DIFF_LINES = 40


@dataclass(frozen=True)
class GenMatrixOptions:
    recipes: tuple[Path, ...] = ()
    """The recipe files. If there are none, every recipe in matrix/ is used."""
    check: bool = False
    """Whether to compare the workflows with their recipes instead of writing them."""
    list_jobs: bool = False
    """Whether to show the jobs as a matrix instead of writing the workflows."""


class Outcome(Enum):
    LISTED = auto()
    WRITTEN = auto()
    UP_TO_DATE = auto()
    OUT_OF_DATE = auto()


@dataclass(frozen=True)
class GenMatrixResult:
    outcome: Outcome
    problems: tuple[str, ...] = ()
    """One message for each workflow that failed the check."""


class Display(Protocol):
    """Shows each result as soon as it is known, so that a later error does not hide it."""

    def show_matrix(self, entries: list[dict[str, object]]) -> None:
        """Show the jobs of all the recipes, as the entries of a GitHub Actions matrix."""

    def show_up_to_date(self, workflow: WorkflowFile) -> None:
        """Show that a workflow passed the check."""

    def show_written(self, workflow: WorkflowFile) -> None:
        """Show that a workflow was written, or that it needed no change."""


def gen_matrix(options: GenMatrixOptions, progress: Progress, display: Display) -> GenMatrixResult:
    plans = [make_plan(load_recipe(path)) for path in options.recipes or _find_recipes()]
    workflows = files.prepare_workflows(plans)
    for workflow in workflows:
        for warning in list_warnings(workflow.plan):
            progress.warn(warning)
    for warning in files.misplaced_warnings(workflows):
        progress.warn(warning)
    for warning in other_recipes_tag_warnings(plans):
        progress.warn(warning)

    if options.list_jobs:
        display.show_matrix(_matrix_entries([workflow.plan for workflow in workflows]))
        if not options.check:
            return GenMatrixResult(Outcome.LISTED)

    # A leftover workflow fails a check of the whole repository. Otherwise it is only a warning.
    leftovers = list(files.leftover_warnings(workflows))
    problems = []
    if options.check and not options.recipes:
        problems += leftovers
    else:
        for warning in leftovers:
            progress.warn(warning)

    if options.check:
        problems += _check_workflows(workflows, progress, display)
        outcome = Outcome.OUT_OF_DATE if problems else Outcome.UP_TO_DATE
        return GenMatrixResult(outcome, tuple(problems))
    _write_workflows(workflows, display)
    return GenMatrixResult(Outcome.WRITTEN)


def _find_recipes() -> list[Path]:
    visible_files = Path("matrix").glob("[!.]*")
    recipes = sorted(path for path in visible_files if path.suffix in (".yml", ".yaml"))
    if not recipes:
        raise UsageError(
            "there is no matrix/*.yml here",
            "name a recipe, run this in the repository's root, or write one with pipeline init",
        )
    return recipes


def _matrix_entries(plans: Sequence[Plan]) -> list[dict[str, object]]:
    entries = []
    for plan in plans:
        for job in plan.jobs:
            entry = job.matrix_entry()
            if len(plans) > 1:
                # Jobs of different recipes can have the same id.
                entry["recipe"] = str(plan.file.path)
            entries.append(entry)
    if len(entries) > MAX_JOBS:
        message = f"there are {len(entries)} jobs, but GitHub allows at most {MAX_JOBS} in a matrix"
        raise UsageError(message, "name fewer recipes")
    return entries


def _check_workflows(
    workflows: Sequence[WorkflowFile], progress: Progress, display: Display
) -> list[str]:
    """Return a message for each workflow that is missing or out of date."""
    problems = []
    for workflow in workflows:
        if workflow.is_unchanged:
            display.show_up_to_date(workflow)
        elif workflow.old_text is None:
            problems.append(f"{workflow.path} is missing")
        else:
            lines = workflow.diff()
            if len(lines) > _MAX_DIFF_LINES:
                lines = [*lines[:_MAX_DIFF_LINES], "..."]
            progress.step("\n".join(lines))
            problems.append(f"{workflow.path} does not match {workflow.plan.file.path}")
    return problems


def _write_workflows(workflows: Sequence[WorkflowFile], display: Display) -> None:
    # Check all the files first, so that nothing is written if one of them cannot be replaced.
    for workflow in workflows:
        files.check_replaceable(workflow)
    for workflow in workflows:
        if not workflow.is_unchanged:
            workflow.write()
        display.show_written(workflow)
