"""Match file paths against patterns, and read CUDA versions from names."""

import posixpath
import re
from fnmatch import fnmatchcase


def path_matches(path: str, pattern: str) -> bool:
    """Return whether a pattern matches the whole path or just the file name.

    `*` also matches `/`.
    """
    if path == pattern:  # the path may contain characters such as `[`
        return True
    return fnmatchcase(path, pattern) or fnmatchcase(posixpath.basename(path), pattern)


def cuda_major_in(text: str) -> int | None:
    """Return 13 for text such as `cu13.bw`, `cu130torch2.10`, `x-cu13` or `cupy-cuda13x`."""
    match = re.search(r"(?<![a-z])cu(?:da)?[-._]?(1[0-9])[0-9x]?(?![0-9])", text.lower())
    return int(match[1]) if match else None
