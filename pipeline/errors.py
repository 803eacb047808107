"""Every failure that is reported without a traceback, each with its exit code and a remedy."""

from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path


class PipelineError(Exception):
    """The answer is no: what happened and where, then in `fix` what to do about it."""

    exit_code = 1

    def __init__(self, message: str, fix: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.fix = fix


class UsageError(PipelineError):
    """The question was bad: a flag, a missing file, a file that is no wheel."""

    exit_code = 2


class RecipeError(UsageError):
    """A recipe is malformed, or asks for something that cannot work."""


class BuildError(PipelineError):
    """A tool, a build, its gate or its test failed. `log` holds the full output, if one is kept."""

    def __init__(self, message: str, fix: str | None = None, log: Path | None = None) -> None:
        super().__init__(message, fix)
        self.log = log


class ReleaseError(PipelineError):
    """A release was refused or could not be finished."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """A `fix` for a name that is not among `choices`."""
    names = list(choices)
    close = get_close_matches(word.lower().replace("_", "-"), names, n=1)
    return f"did you mean {close[0]}?" if close else f"choose from: {', '.join(names)}"
