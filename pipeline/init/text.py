"""Read a project's text files, whatever their encoding."""

from pathlib import Path


def read_text(path: Path) -> str:
    """Return the file's text, or an empty string if there is no such file."""
    return path.read_text(encoding="utf-8-sig", errors="replace") if path.is_file() else ""
