"""The recipe's `workflow` key."""

from pipeline.recipe.values import Section


class WorkflowSettings(Section):
    """What the generated workflow has beyond its defaults."""
