"""Decide where each library that a Linux wheel needs will come from on a user's machine."""

import os
import re
from collections import deque
from pathlib import Path

from .auditwheel_adapter import loader_search_path
from .elf import Elf, read_elf
from .policy import Platform
from .rules import RepairRules, missing_library_error
from .runpath import runpath_folders

_LIBPYTHON = re.compile(r"libpython3[.\d]*[mtd]*\.so[.\d]*")
# The system libraries that a process can load a second copy of. That is not true of glibc's.
_REPLACEABLE = {"libstdc++.so.6", "libgcc_s.so.1", "libatomic.so.1", "libz.so.1"}


def is_libpython(library: str) -> bool:
    return bool(_LIBPYTHON.fullmatch(library))


class Dependencies:
    """The libraries that a wheel's binaries need, directly or not, sorted by where they come from.

    Each collection is keyed by the library's file name.
    """

    def __init__(self, binaries: list[Elf], rules: RepairRules, platform: Platform) -> None:
        self._rules = rules
        self._platform = platform
        self._in_wheel: dict[str, list[Path]] = {}
        self.to_vendor: dict[str, Elf] = {}
        self.provided: dict[str, str] = {}
        """The libraries that other packages install, each with its folder in site-packages."""
        self.system: set[str] = set()
        """The libraries that every system has."""

        for elf in binaries:
            for name in {elf.path.name, elf.soname or elf.path.name}:
                self._in_wheel.setdefault(name, []).append(elf.path)
        self._follow_links(binaries)
        self.system -= self.to_vendor.keys()

    def find_in_wheel(self, library: str, needed_by: Elf) -> Path | None:
        """Return the wheel's own file for the library, if it has one.

        Among several, prefer one that is already in the RUNPATH, then one whose file name (and not
        just its soname) matches, then the nearest.
        """
        runpath = runpath_folders(needed_by)

        def rank(path: Path) -> tuple[bool, bool, int]:
            steps = Path(os.path.relpath(path.parent, needed_by.path.parent)).parts
            return path.parent not in runpath, path.name != library, len(steps)

        return min(self._in_wheel.get(library, ()), key=rank, default=None)

    def _follow_links(self, binaries: list[Elf]) -> None:
        # A file is queued together with the RUNPATH folders of the files that led to it.
        queue: deque[tuple[Elf, list[Path]]] = deque((elf, []) for elf in binaries)
        while queue:
            elf, inherited_folders = queue.popleft()
            folders = runpath_folders(elf) + inherited_folders
            too_old = self._platform.libraries_too_old_for(elf) & _REPLACEABLE
            for needed in elf.needed:
                original = self._classify(needed, elf, folders, needed in too_old)
                if original:
                    self.to_vendor[Path(needed).name] = original
                    queue.append((original, folders))

    def _classify(
        self, needed: str, needed_by: Elf, runpath: list[Path], system_is_too_old: bool
    ) -> Elf | None:
        """Note where the library comes from. Return its file if it is a new one to vendor."""
        library = Path(needed).name
        if library in self._in_wheel or library in self.to_vendor or is_libpython(library):
            return None
        excluded = self._rules.is_excluded(library)
        provider_folder = self._rules.provider_folder(library)
        if provider_folder and not excluded:
            self.provided[library] = provider_folder
            return None

        folders = runpath + [Path(folder) for folder in self._rules.search_folders]
        folders += loader_search_path(self._platform.libc)
        if self._platform.provides(library):
            self.system.add(library)
            if excluded or not system_is_too_old:
                return None
            # conda-forge builds for an old glibc, but against a new libstdc++ of its own.
            conda_folders = [path for path in folders if (path.parent / "conda-meta").is_dir()]
            return self._find(needed, conda_folders)
        if excluded:
            return None
        original = self._find(needed, folders) or self._find(library, folders)
        if not original:
            raise missing_library_error(library, needed_by.path.name)
        return original

    def _find(self, name: str, folders: list[Path]) -> Elf | None:
        for folder in folders:
            path = folder / name
            if path.is_file():
                elf = read_elf(path.resolve(), self._rules.machine)
                if elf:
                    return elf
        return None
