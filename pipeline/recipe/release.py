"""The recipe's `release` key."""

from pipeline.recipe.values import Section


class ReleaseSettings(Section):
    """How releases are named and published."""
