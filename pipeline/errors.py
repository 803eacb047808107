"""Define the errors that are reported to the user without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path


class PipelineError(Exception):
    """A command failed. `message` says what happened and where, and `fix` says what to do."""

    exit_code = 1

    def __init__(self, message: str, fix: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.fix = fix


class UsageError(PipelineError):
    """The user's input is wrong, such as a bad flag, a missing file or an invalid wheel."""

    exit_code = 2


class RecipeError(UsageError):
    """A recipe is malformed, or asks for something that cannot work."""


class BuildError(PipelineError):
    """A tool, a build, the gate or a test failed. `log` is the full log file, if there is one."""

    def __init__(self, message: str, fix: str | None = None, log: Path | None = None) -> None:
        super().__init__(message, fix)
        self.log = log


class ReleaseError(PipelineError):
    """A release was refused or could not be finished."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """Return a `fix` for a misspelled word: the closest choice, or else the list of choices."""
    names = list(choices)
    close_matches = get_close_matches(word.lower().replace("_", "-"), names, n=1)
    if close_matches:
        return f"did you mean {close_matches[0]}?"
    return f"choose from: {', '.join(names)}"
