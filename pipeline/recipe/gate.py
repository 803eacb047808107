"""The recipe keys that tell the gate what to demand and what to waive."""

from pipeline.recipe.values import Section


class Expect(Section):
    """What each wheel must hold."""


class Allow(Section):
    """A waiver of one of the gate's rules."""
