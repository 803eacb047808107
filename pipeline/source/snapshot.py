"""Take one snapshot of all that a build reads: the recipe's repository, and the source."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from pipeline.cache import scratch_folder
from pipeline.paths import expand_home
from pipeline.plan.job import Job, Plan
from pipeline.plan.jobs import make_plan
from pipeline.progress import Progress
from pipeline.record import SourceRecord, file_sha256
from pipeline.source import checkout
from pipeline.source.checkout import Tree
from pipeline.source.commit import describe, links_to_changes
from pipeline.source.fetch import fetch_git, fetch_sdist


@dataclass(frozen=True)
class Source:
    """A snapshot. Every job is built from it, whatever happens to the original meanwhile."""

    root: Path
    """It holds the folder `repo`, `source`, or both."""
    staged: Path
    """Where the project is, from `root`."""
    original: Path
    """The folder that the project was copied from."""
    record: SourceRecord
    time: int | None
    """Of the commit."""

    @property
    def folder(self) -> Path:
        return self.root / self.staged

    @property
    def has_repo(self) -> bool:
        return (self.root / "repo").exists()

    def copy(self, to: Path) -> None:
        shutil.copytree(self.root, to, symlinks=True, copy_function=_copy, dirs_exist_ok=True)


def _copy(path: str, target: str) -> None:
    if "/.git/objects/" in path:  # a long history is large, and git never changes these
        with suppress(OSError):
            os.link(path, target)
            return
    shutil.copy2(path, target)


@contextmanager
def snapshot(plan: Plan, ignore: Sequence[Path], progress: Progress) -> Iterator[Source]:
    with scratch_folder("snapshots") as folder:
        yield _take_snapshot(plan, ignore, folder, progress)


def describe_source(plan: Plan, ignore: Sequence[Path], progress: Progress) -> SourceRecord:
    with snapshot(plan, ignore, progress) as source:
        return source.record


def _take_snapshot(plan: Plan, ignore: Sequence[Path], to: Path, progress: Progress) -> Source:
    root, wanted, recipe = plan.file.root.resolve(), plan.recipe.source, plan.recipe
    folder, sdist = _find(plan, root, progress)
    for job in plan.jobs:
        _require_project(plan, job, folder)

    within = bool(wanted.path) and folder.is_relative_to(root)
    every = (job.settings for job in make_plan(plan.file).jobs)  # whichever jobs are selected
    hooks = any(settings.before_all or settings.before_build for settings in every)
    # Outside git the recipe's folder may be anything, such as a home: it is read only for hooks.
    repo = checkout.list_tree(root, ignore) if hooks or checkout.in_git(root) else None
    trees: dict[str, Tree] = {}
    if repo and (hooks or (within and repo.commits)):
        trees["repo"] = repo
    if within and "repo" in trees and _holds(trees["repo"], folder):
        staged = Path("repo", folder.relative_to(root))
    else:
        staged = Path("source")
        trees["source"] = checkout.list_tree(folder, ignore)
    for name, tree in trees.items():
        checkout.copy(tree, to / name)

    # The copies are described, so an edit made while they were taken is not missed.
    repository = describe(repo, to / "repo" if "repo" in trees else None) if repo else None
    git = None if within or sdist else describe(trees["source"], to / "source")
    from_outside = {name: checkout.take_in_links(tree, to / name) for name, tree in trees.items()}
    if repository and any(links_to_changes(trees[name], from_outside[name]) for name in trees):
        repository = repository.model_copy(update={"dirty": True})
    for name in trees:
        checkout.drop_tags(to / name, recipe.release.tag_glob(recipe.name))
    pins = [repository, git] if "source" in trees and not sdist else [repository]
    is_clean = all(each and not each.dirty for each in pins)
    record = SourceRecord(
        repository=repository,
        git=git,
        pypi=wanted.pypi,
        sdist_sha256=file_sha256(sdist) if sdist else None,
        tree_sha256=checkout.digest(
            (to / name, [*tree.files, *from_outside[name]]) for name, tree in trees.items()
        ),
        committed=is_clean and not any(from_outside.values()),
    )
    dated = trees["source"] if git else repo
    return Source(to, staged, folder, record, checkout.commit_time(dated) if dated else None)


def _find(plan: Plan, root: Path, progress: Progress) -> tuple[Path, Path | None]:
    """Return the project's folder, and the sdist if it came from one."""
    wanted = plan.recipe.source
    if wanted.pypi:
        return fetch_sdist(wanted.pypi, progress)
    if wanted.git:
        # A workflow's jobs all build the commit that its plan saw, though the branch moves on.
        ref = os.environ.get("PIPELINE_SOURCE_COMMIT") or wanted.ref or "HEAD"
        return fetch_git(wanted.git, ref, root, progress), None
    folder = (root / expand_home(wanted.path or ".")).resolve()
    if not folder.is_dir():
        fix = f"paths are relative to {root}"
        raise plan.file.error(["source"], f"there is no folder {folder}", fix)
    return folder, None


def _holds(tree: Tree, folder: Path) -> bool:
    inner = folder.relative_to(tree.root)
    return any(path.is_relative_to(inner) for path in tree.files)


def _require_project(plan: Plan, job: Job, folder: Path) -> None:
    package = (folder / job.settings.package_dir).resolve()
    if not package.is_relative_to(folder):
        fix = "make source the folder that holds everything, and package-dir a folder in it"
        raise plan.file.error(["package-dir"], f"{package} is outside the source", fix)
    generated = job.settings.before_all or job.settings.before_build or job.settings.cmake
    if not generated and not any((package / n).exists() for n in ("pyproject.toml", "setup.py")):
        fix = "set package-dir to the folder that has one"
        raise plan.file.error(["source"], f"{package} has no pyproject.toml or setup.py", fix)
