"""Read and write workflow files, and find those that are out of date or must not be replaced."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import unified_diff
from pathlib import Path

from pipeline.errors import PipelineError
from pipeline.plan.job import Plan
from pipeline.process import try_capture
from pipeline.workflow.generate import generate, recipe_in_header
from pipeline.workflow.paths import WORKFLOWS, recipe_path, workflow_path


@dataclass(frozen=True)
class WorkflowFile:
    """A plan's generated workflow, and the file that it belongs in."""

    plan: Plan
    path: Path
    new_text: str
    old_text: str | None
    """The text that the file had when it was read. None if there was no file."""

    @property
    def is_unchanged(self) -> bool:
        return self.old_text == self.new_text

    def diff(self) -> list[str]:
        old = (self.old_text or "").splitlines()
        new = self.new_text.splitlines()
        return list(unified_diff(old, new, str(self.path), str(self.plan.file.path), lineterm=""))

    def write(self) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        partial = self.path.with_name(f".{self.path.name}.partial")
        partial.write_text(self.new_text, encoding="utf-8")
        partial.replace(self.path)


def prepare_workflows(plans: Sequence[Plan]) -> list[WorkflowFile]:
    """Generate each plan's workflow, and read the file that it would replace. Write nothing.

    A recipe that is given twice counts once. Raise RecipeError if two recipes need the same file.
    """
    by_path: dict[str, WorkflowFile] = {}
    for plan in plans:
        path = Path(os.path.relpath(plan.file.root / workflow_path(plan.file)))
        workflow = WorkflowFile(plan, path, new_text=generate(plan), old_text=_read_if_exists(path))
        # On macOS, two names that differ only in case are the same file.
        first = by_path.setdefault(str(path).lower(), workflow)
        first_recipe = first.plan.file.path
        if not first_recipe.samefile(plan.file.path):
            message = f"{first_recipe} also writes {path}"
            raise plan.file.error(["name"], message, "rename one of the two recipes")
    return list(by_path.values())


def check_replaceable(workflow: WorkflowFile) -> None:
    """Raise PipelineError if the existing file was written by hand, or for another recipe.

    A file whose recipe has been deleted can be replaced.
    """
    if workflow.old_text is None:
        return
    file = workflow.plan.file
    fix = f"give {file.path} another name, or delete that workflow"
    owner = recipe_in_header(workflow.old_text)
    if owner is None:
        message = f"cannot replace {workflow.path}, because it was not written by pipeline"
        raise PipelineError(message, fix)
    owner_path = file.root / owner
    if owner_path.exists() and not owner_path.samefile(file.path):
        message = f"cannot replace {workflow.path}, because it is the workflow of {owner}"
        raise PipelineError(message, fix)


def leftover_warnings(workflows: Sequence[WorkflowFile]) -> Iterator[str]:
    """Warn about workflows whose recipe was deleted or renamed, because GitHub still runs them."""
    current_paths = {workflow.path.resolve() for workflow in workflows}
    files = [workflow.plan.file for workflow in workflows]
    recipes = {file.root / recipe_path(file) for file in files}
    for root in sorted({file.root for file in files}):
        for path in sorted((root / WORKFLOWS).glob("*.yml")):
            if path.resolve() in current_paths:
                continue
            owner = recipe_in_header(_read_if_exists(path) or "")
            if not owner:
                continue
            was_renamed = root / owner in recipes
            if was_renamed or not (root / owner).exists():
                yield f"{os.path.relpath(path)} is left over from {owner}; delete it"


def misplaced_warnings(workflows: Sequence[WorkflowFile]) -> Iterator[str]:
    """Warn about workflows in a subfolder of their repository, where GitHub does not look."""
    for workflow in workflows:
        file = workflow.plan.file
        if (file.root / ".git").exists():
            continue
        tracked_files = try_capture("git", "-C", file.root, "ls-files", ".")
        if tracked_files:
            yield (
                "GitHub reads workflows only at the top of a repository, so it will not run "
                f"{workflow.path}; move {file.path} to the repository's top-level matrix/ folder"
            )


def _read_if_exists(path: Path) -> str | None:
    return path.read_text(encoding="utf-8-sig", errors="replace") if path.exists() else None
