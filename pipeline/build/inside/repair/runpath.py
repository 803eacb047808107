"""Interpret and write the entries of an ELF file's RUNPATH."""

import os
import re
from pathlib import Path

from .elf import Elf

_ORIGIN = re.compile(r"\$ORIGIN\b|\$\{ORIGIN\}")


def runpath_folders(elf: Elf) -> list[Path]:
    """List the absolute folders that the file's RUNPATH leads to, from where the file is."""
    entries = [_expand_origin(entry, elf.path.parent) for entry in elf.runpath]
    return [Path(os.path.normpath(entry)) for entry in entries if entry.startswith("/")]


def is_portable(entry: str, tree: Path, binary: Path) -> bool:
    """Return whether a RUNPATH entry of `binary` means the same on a user's machine.

    An empty entry does not, because it means the current folder.
    """
    if not _ORIGIN.match(entry):
        return False
    from_site_packages = _expand_origin(entry, binary.parent.relative_to(tree))
    levels_up = Path(os.path.normpath(from_site_packages)).parts.count("..")
    if levels_up == 0:
        return True
    # Three levels above site-packages is the environment's root, where `.data/data` is installed.
    return levels_up <= 3 and any(tree.glob("*.data/data"))


def relative_entry(folder: Path, binary: Path) -> str:
    """Return the RUNPATH entry that leads from `binary` to `folder`."""
    return f"$ORIGIN/{os.path.relpath(folder, binary.parent)}".removesuffix("/.")


def _expand_origin(entry: str, origin: Path) -> str:
    # With a function as the replacement, a backslash in the path is not read as an escape.
    return _ORIGIN.sub(lambda _: str(origin), entry)
