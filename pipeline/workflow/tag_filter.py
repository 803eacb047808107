"""Decide which pushed tags start a workflow. The tag of a release must not start another one.

A release from a laptop pushes its tag with a person's token, and GitHub starts a run for that.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import permutations

from pipeline.plan.job import Plan
from pipeline.recipe.model import Recipe

_PATTERN_PART = re.compile(r"\\.|\*\*|\[[^\]]+\]|.")


def tag_filter(recipe: Recipe) -> list[str]:
    """Return the recipe's tag patterns, and then those that leave out its own releases."""
    own_tags = [f"!{glob}" for glob in recipe.release.own_tag_globs(recipe.name)]
    return [*recipe.workflow.tags, *own_tags]


def other_recipes_tag_warnings(plans: Sequence[Plan]) -> Iterator[str]:
    """Warn if the tag of one recipe's dated release would start the workflow of another recipe."""
    for releasing, other in permutations(plans, 2):
        name, settings = releasing.recipe.name, releasing.recipe.release
        if settings.by_version or releasing.file.root != other.file.root:
            continue
        tag = settings.tag_for(name, "1.0", "20261225")
        if filter_takes(tag_filter(other.recipe), tag):
            glob = settings.own_tag_globs(name)[0]
            yield (
                f"{other.file.path}: a release of {name}, with a tag such as {tag}, would start a"
                f" release of this recipe too; add '!{glob}' at the end of its workflow.tags"
            )


def filter_takes(patterns: Sequence[str], tag: str) -> bool:
    """Apply a filter as GitHub does. The last pattern that matches decides."""
    is_taken = False
    for pattern in patterns:
        if _matches(pattern.removeprefix("!"), tag):
            is_taken = not pattern.startswith("!")
    return is_taken


def _matches(pattern: str, tag: str) -> bool:
    regex = ""
    for part in _PATTERN_PART.findall(pattern):
        if part in ("*", "**"):
            regex += ".*"  # They differ only at a slash, which a release's tag never has.
        elif part in ("?", "+") or (part.startswith("[") and len(part) > 1):
            regex += part
        else:
            regex += re.escape(part[-1])
    try:
        return bool(re.fullmatch(regex, tag))
    except re.error:  # GitHub rejects such a pattern too.
        return False
