"""List the files that can change a wheel, so that a change to any other file starts no run."""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from pipeline.plan.job import Plan
from pipeline.workflow.paths import recipe_path, workflow_path
from pipeline.workflow.tool import path_in_repository
from pipeline.workflow.yaml_writer import Inline

_SCRIPT_SUFFIXES = (".sh", ".py", ".txt")


def path_filter(plan: Plan) -> Inline | None:
    """Return the patterns for the workflow's `paths`, or None if every file can change a wheel."""
    # The last matching pattern wins, so no exclusion in the recipe can hide a patch.
    patches = [_escape(PurePosixPath(path)) for path in plan.file.patch_paths]
    recipe_patterns = [*plan.recipe.workflow.paths, *patches]
    source = PurePosixPath(plan.recipe.source.path) if plan.recipe.source.path else None
    if source and not _is_below_root(source):
        # Every file counts, so only the recipe's exclusions can make a difference.
        if any(pattern.startswith("!") for pattern in recipe_patterns):
            return Inline(["**", *recipe_patterns])
        return None

    patterns = [_escape(recipe_path(plan.file)), _escape(workflow_path(plan.file))]
    if source:
        # If the source is a submodule, git reports a change to the folder itself.
        patterns += [_escape(source), f"{_escape(source)}/**"]
    patterns += _tool_patterns(plan.recipe.tool)

    script_patterns: set[str] = set()
    for command in _list_commands(plan):
        script_patterns.update(_script_patterns(command))
    patterns += sorted(script_patterns)
    return Inline([*dict.fromkeys(patterns), *recipe_patterns])


def _is_below_root(path: PurePosixPath) -> bool:
    """Return whether the path stays inside the repository, and is not its root."""
    return bool(path.parts) and not path.is_absolute() and ".." not in path.parts


def _tool_patterns(tool: str | None) -> list[str]:
    """List patterns for the code of `pipeline` itself, if it is installed from this repository."""
    folder = path_in_repository(tool) if tool else None
    if folder is None:
        return []
    patterns = [f"{_escape(folder / 'pipeline')}/**", _escape(folder / "pyproject.toml")]
    if folder.parts:
        patterns.insert(0, _escape(folder))
    return patterns


def _list_commands(plan: Plan) -> Iterator[str]:
    """Yield the recipe's shell commands, and the file of each local action that it uses."""
    for job in plan.jobs:
        settings = job.settings
        yield from settings.before_all + settings.before_build + settings.test + settings.gpu_test
    for _, steps in plan.recipe.workflow.steps:
        for step in steps:
            if step.run:
                yield step.run
            elif step.uses.startswith(("./", "$/")):
                yield f"./{step.uses[2:]}/action.yml"


def _script_patterns(command: str) -> Iterator[str]:
    """Yield a pattern for each script in the command. One in a folder matches the whole folder."""
    for word in re.split(r"[\s;&|()<>'\"=]+", command):
        path = PurePosixPath(word)
        if not re.fullmatch(r"[\w.][\w./+-]*", word) or not _is_below_root(path):
            continue
        if len(path.parts) > 1:
            yield f"{_escape(path.parent)}/**"
        elif word.startswith("./") or path.suffix in _SCRIPT_SUFFIXES:
            yield _escape(path)


def _escape(path: PurePosixPath) -> str:
    """Return a pattern that matches only this path."""
    return re.sub(r"[*?+\[\]\\]|^!", r"\\\g<0>", str(path))
