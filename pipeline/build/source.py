"""The trees that a build works on: the recipe's repository, and the source if it is elsewhere."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pipeline.build import checkout
from pipeline.build.fetch import fetch_git, fetch_sdist
from pipeline.build.record import SourceRecord, file_sha256
from pipeline.plan.job import Job, Plan
from pipeline.plan.jobs import make_plan
from pipeline.progress import Progress


@dataclass(frozen=True)
class Source:
    folder: Path
    """The project's own files, which a build reads and never writes."""
    staged: Path
    """Where `folder` is in a copy."""
    trees: dict[str, tuple[Path, list[Path]]]
    """What to copy, by its name in the copy: `repo`, `source`, or both."""
    record: SourceRecord
    time: int | None
    """Of the commit."""

    def copy(self, to: Path, release_tags: str) -> None:
        for name, (root, files) in self.trees.items():
            checkout.copy(root, files, to / name)
            checkout.drop_tags(to / name, release_tags)


def find_source(plan: Plan, ignore: Sequence[Path], progress: Progress) -> Source:
    root, wanted = plan.file.root.resolve(), plan.recipe.source
    record = SourceRecord(repository=checkout.describe(root, ignore))
    if wanted.pypi:
        folder, archive = fetch_sdist(wanted.pypi, progress)
        update = {"pypi": wanted.pypi, "sdist_sha256": file_sha256(archive)}
        record = record.model_copy(update=update)
    elif wanted.git:
        # A workflow's jobs all build the commit that its plan saw, though the branch moves on.
        ref = os.environ.get("PIPELINE_SOURCE_COMMIT") or wanted.ref or "HEAD"
        folder = fetch_git(wanted.git, ref, root, progress)
    else:
        folder = (root / Path(wanted.path or ".").expanduser()).resolve()
        if not folder.is_dir():
            fix = f"paths are relative to {root}"
            raise plan.file.error(["source"], f"there is no folder {folder}", fix)
    for job in plan.jobs:
        _require_project(plan, job, folder)

    trees = {}
    within = bool(wanted.path) and folder.is_relative_to(root)
    # Outside git the recipe's folder may be anything, such as a home: it is copied only for hooks.
    every = (job.settings for job in make_plan(plan.file).jobs)  # whichever jobs are selected
    hooks = any(settings.before_all or settings.before_build for settings in every)
    if hooks or (within and record.repository):
        trees["repo"] = (root, checkout.source_files(root, ignore))
    staged = Path("repo", folder.relative_to(root)) if within else Path("source")
    if not within or "repo" not in trees or not _holds(trees["repo"][1], folder.relative_to(root)):
        staged = Path("source")
        trees["source"] = (folder, checkout.source_files(folder, ignore))
    if not within and not wanted.pypi:
        record = record.model_copy(update={"git": checkout.describe(folder, ignore)})
    needed = [record.repository, *[record.git] * ("source" in trees and not wanted.pypi)]
    record = record.model_copy(
        update={
            "tree_sha256": checkout.digest(trees.values()),
            "committed": all(each and not each.dirty for each in needed),
        }
    )
    dated = folder if record.git else root
    return Source(folder, staged, trees, record, checkout.commit_time(dated))


def _holds(files: list[Path], folder: Path) -> bool:
    return any(path.is_relative_to(folder) for path in files)


def _require_project(plan: Plan, job: Job, folder: Path) -> None:
    package = (folder / job.settings.package_dir).resolve()
    if not package.is_relative_to(folder):
        fix = "make source the folder that holds everything, and package-dir a folder in it"
        raise plan.file.error(["package-dir"], f"{package} is outside the source", fix)
    generated = job.settings.before_all or job.settings.before_build or job.settings.cmake
    if not generated and not any((package / n).exists() for n in ("pyproject.toml", "setup.py")):
        fix = "set package-dir to the folder that has one"
        raise plan.file.error(["source"], f"{package} has no pyproject.toml or setup.py", fix)
