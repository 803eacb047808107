"""Paths as users type them."""

from pathlib import Path

from pipeline.errors import UsageError


def expand_home(text: str | Path) -> Path:
    """Replace a leading `~` or `~name` with that home folder."""
    try:
        return Path(text).expanduser()
    except RuntimeError:
        home = Path(text).parts[0]
        fix = f"correct the name, or write ./{text} for a folder of that name"
        raise UsageError(
            f"cannot read the path {text}: there is no home folder {home}", fix
        ) from None
