"""Format lists and sizes for messages."""

from collections.abc import Iterable


def join_names(names: Iterable[object], most: int = 4) -> str:
    """Join names as `a, b and c`, or as `a, b, c, d and 3 more`. Drop duplicates."""
    words = list(dict.fromkeys(str(name) for name in names))
    if len(words) > most:
        words[most:] = [f"{len(words) - most} more"]
    if len(words) < 2:
        return "".join(words)
    return f"{', '.join(words[:-1])} and {words[-1]}"


def format_size(size: int) -> str:
    """Format a number of bytes, as in `1.5 MB`."""
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return f"{size} B"
