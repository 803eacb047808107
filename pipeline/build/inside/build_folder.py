"""Keep the name of a build folder, which may be random, out of debug information."""

from __future__ import annotations

import re
from pathlib import Path

_PLAIN_PATH = re.compile(r"/[\w./+@~-]+")


def hide_build_folder(sources: list[str]) -> str | None:
    """Return the host compiler's flag for that. None where the sources' own paths would change."""
    here = Path.cwd()
    holds_source = any(Path(each).resolve().is_relative_to(here) for each in sources)
    if holds_source or not _PLAIN_PATH.fullmatch(str(here)):
        return None
    return f"-fdebug-prefix-map={here}=."
