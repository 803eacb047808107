"""Define what the Linux and macOS repairs have in common: their rules and their result."""

import re
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from ..results import Package, StripOutcome


@dataclass(frozen=True)
class RepairRules:
    """Says where each library that a wheel links may come from. The host makes these rules."""

    machine: str
    macos_target: str | None
    """None on Linux."""
    plain_tag: bool
    """Whether to tag the wheel `linux_*` instead of `manylinux_*`."""
    search_folders: list[str]
    """The folders of the libraries that were downloaded for the build."""
    provided: dict[str, str]
    """Maps a regex for libraries that another package installs to their folder in site-packages."""
    always_reachable: list[str]
    """The keys of `provided` whose folder must be in the RUNPATH, even if no binary links them."""
    never_vendored: list[str]
    """Regexes for the libraries that no wheel may contain."""
    exclude: list[str]
    """The globs of the recipe's `repair.exclude`."""
    strip: bool = False
    """Whether to move the symbols out of the binaries. Only the Linux repair does that."""
    lib_dir: str | None = None
    """The folder in the wheel for vendored libraries, if the recipe names one."""

    def provider_folder(self, library: str) -> str | None:
        """Return the folder, relative to site-packages, where another package puts the library."""
        for pattern, folder in self.provided.items():
            if re.fullmatch(pattern, library):
                return folder
        return None

    def is_excluded(self, library: str) -> bool:
        """Return whether repair leaves the library for the user's machine to provide."""
        if any(re.fullmatch(pattern, library) for pattern in self.never_vendored):
            return True
        # The second glob lets `libgomp` and `libgomp.so` match `libgomp.so.1`.
        return any(
            fnmatchcase(library, glob) or fnmatchcase(library, f"{glob}.*") for glob in self.exclude
        )


@dataclass(frozen=True)
class RepairedTree:
    """The result of repairing the files of an unpacked wheel."""

    platforms: list[str]
    """The wheel's platform tags."""
    vendored: dict[Path, Path] = field(default_factory=dict)
    """Maps each copy in the wheel to its original."""
    packages: dict[Path, Package] = field(default_factory=dict)
    """Maps an original to its system package, if it has one."""
    needs: set[str] = field(default_factory=set)
    """The file names of the libraries that the wheel loads from other packages."""
    stripped: dict[Path, StripOutcome] = field(default_factory=dict)
    """What stripping did with each binary, including the vendored ones."""


def missing_library_error(library: str, needed_by: str) -> SystemExit:
    return SystemExit(
        f"error: {needed_by} needs {library}, which is neither in the wheel nor on this machine's"
        " library path\n  fix: put it into the wheel, supply it with native-deps or pip-libs,"
        " or leave it to the user's machine with repair.exclude"
    )
