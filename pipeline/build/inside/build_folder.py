"""Keep the build folder's name out of debug information, because that name may be random."""

from __future__ import annotations

import re
from pathlib import Path

_PLAIN_PATH = re.compile(r"/[\w./+@~-]+")


def flag_to_hide_build_folder(sources: list[str]) -> str | None:
    """Return the host compiler flag that writes the current folder as `.` in debug information.

    Return None if the folder holds a source, because the flag would change that source's path too.
    Also return None if the folder's path has characters that are not safe in a flag.
    """
    folder = Path.cwd()
    holds_source = any(Path(source).resolve().is_relative_to(folder) for source in sources)
    if holds_source or not _PLAIN_PATH.fullmatch(str(folder)):
        return None
    return f"-fdebug-prefix-map={folder}=."
