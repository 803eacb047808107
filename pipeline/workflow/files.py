"""Workflows on disk: what differs from the recipes, and what may be replaced."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import unified_diff
from pathlib import Path

from pipeline.errors import PipelineError, UsageError
from pipeline.plan.job import Plan
from pipeline.process import try_capture
from pipeline.workflow.generate import generate, generated_from
from pipeline.workflow.paths import WORKFLOWS, recipe_path, workflow_path


@dataclass(frozen=True)
class WorkflowFile:
    plan: Plan
    path: Path
    wanted: str
    found: str | None

    @property
    def current(self) -> bool:
        return self.found == self.wanted

    def diff(self) -> list[str]:
        old, new = (self.found or "").splitlines(), self.wanted.splitlines()
        return list(unified_diff(old, new, str(self.path), str(self.plan.file.path), lineterm=""))

    def write(self) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        partial = self.path.with_name(f".{self.path.name}.partial")
        partial.write_text(self.wanted, encoding="utf-8")
        partial.replace(self.path)


def default_recipes() -> list[Path]:
    found = sorted(
        path for path in Path("matrix").glob("[!.]*") if path.suffix in (".yml", ".yaml")
    )
    if not found:
        raise UsageError(
            "there is no matrix/*.yml here",
            "name a recipe, run this in the repository's root, or write one with pipeline init",
        )
    return found


def workflow_files(plans: Sequence[Plan]) -> list[WorkflowFile]:
    """Each plan's workflow, beside what is there now."""
    by_path: dict[str, WorkflowFile] = {}
    for plan in plans:
        path = Path(os.path.relpath(plan.file.root / workflow_path(plan.file)))
        this = WorkflowFile(plan, path, generate(plan), _read(path))
        # Two names that differ in case are one file on macOS.
        other = by_path.setdefault(str(path).lower(), this).plan.file
        if not other.path.samefile(plan.file.path):
            raise plan.file.error(["name"], f"{other.path} writes {path} too", "rename one of them")
    return list(by_path.values())


def refuse_foreign(workflow: WorkflowFile) -> None:
    """Raises unless what is at the workflow's path came from its recipe, or from one now gone."""
    if workflow.found is None:
        return
    file = workflow.plan.file
    source = generated_from(workflow.found)
    fix = f"give {file.path} another name, or delete that workflow"
    if source is None:
        raise PipelineError(f"{workflow.path} was not written by pipeline, and is left alone", fix)
    if (file.root / source).exists() and not (file.root / source).samefile(file.path):
        raise PipelineError(f"{workflow.path} is the workflow of {source}, and is left alone", fix)


def leftovers(workflows: Sequence[WorkflowFile]) -> Iterator[str]:
    """Generated workflows whose recipe is gone or has another name now: GitHub still runs them."""
    ours = {workflow.path.resolve() for workflow in workflows}
    recipes = {each.plan.file.root / recipe_path(each.plan.file) for each in workflows}
    for root in sorted({workflow.plan.file.root for workflow in workflows}):
        for path in sorted((root / WORKFLOWS).glob("*.yml")):
            source = path.resolve() not in ours and generated_from(_read(path) or "")
            if source and (root / source in recipes or not (root / source).exists()):
                yield f"{os.path.relpath(path)} is left over from {source}; delete it"


def unseen(workflows: Sequence[WorkflowFile]) -> Iterator[str]:
    """Workflows that lie below the top of their repository, where GitHub does not look."""
    for workflow in workflows:
        file = workflow.plan.file
        if not (file.root / ".git").exists() and try_capture(
            "git", "-C", file.root, "ls-files", "."
        ):
            yield (
                f"GitHub reads workflows at the top of a repository alone, not {workflow.path}; "
                f"move {file.path} to matrix/ there"
            )


def _read(path: Path) -> str | None:
    return path.read_text(encoding="utf-8-sig", errors="replace") if path.exists() else None
