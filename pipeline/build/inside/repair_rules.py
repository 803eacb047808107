"""What a repair is told about the libraries that a wheel may link, and what it reports."""

import re
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path


@dataclass(frozen=True)
class Rules:
    """`build.repair.repair_spec` writes these."""

    machine: str
    macos_target: str | None
    plain_tag: bool
    search: list[str]
    """Folders of fetched libraries."""
    provided: dict[str, str]
    """Patterns for libraries that another package installs, each with its folder there."""
    always: list[str]
    """Those of the patterns whose folder must be reachable even when nothing links them."""
    never: list[str]
    """Patterns for libraries that no wheel may carry."""
    exclude: list[str]
    """The recipe's globs."""

    def provider(self, library: str) -> str | None:
        """The folder, relative to site-packages, where another package installs the library."""
        matching = (pattern for pattern in self.provided if re.fullmatch(pattern, library))
        return self.provided.get(next(matching, ""))

    def leaves_to_machine(self, library: str) -> bool:
        # `libgomp` and `libgomp.so` are as clear as `libgomp.so.1`.
        return any(re.fullmatch(pattern, library) for pattern in self.never) or any(
            fnmatchcase(library, glob) or fnmatchcase(library, f"{glob}.*") for glob in self.exclude
        )


@dataclass(frozen=True)
class Repaired:
    platforms: list[str]
    vendored: dict[Path, Path] = field(default_factory=dict)
    """Each copy in the wheel, with its original."""
    packages: dict[Path, dict[str, str]] = field(default_factory=dict)
    """Name, version and purl of the system package that an original belongs to."""
    needs: set[str] = field(default_factory=set)
    """The libraries that are left to other packages."""


def not_found(library: str, user: str) -> SystemExit:
    return SystemExit(
        f"error: {user} needs {library}, which is neither in the wheel nor on this machine's"
        " library path\n  fix: put it into the wheel, supply it with native-deps or pip-libs,"
        " or leave it to the user's machine with repair.exclude"
    )
