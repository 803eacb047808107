"""Expand `~` in the paths that users type."""

from pathlib import Path

from pipeline.errors import UsageError


def expand_home(text: str | Path) -> Path:
    """Replace a leading `~` or `~name` with that user's home folder."""
    path = Path(text)
    try:
        return path.expanduser()
    except RuntimeError:
        raise UsageError(
            f"cannot read the path {text}: there is no home folder {path.parts[0]}",
            f"correct the user name, or write ./{text} if the folder's name starts with ~",
        ) from None
