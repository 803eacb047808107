"""Vendor the libraries of a Linux wheel, and point each binary at the libraries that it needs.

This uses auditwheel's policies, its loader search path and its names for the copies. It does not
run `auditwheel repair`. That command would unpack the wheel twice more and hold each member in
memory. It also cannot point at another package's libraries, or vendor a newer libstdc++.
"""

import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from ..results import StripOutcome
from .auditwheel_adapter import find_system_packages, vendored_file_name
from .dependencies import Dependencies, is_libpython
from .elf import Elf, patch, read_elf, weaken_unique_symbols
from .lib_dir import name_taken_error
from .policy import Platform
from .rules import RepairedTree, RepairRules
from .runpath import is_portable, relative_entry
from .strip import Stripper, find_objcopy

_LAUNCHER = """#!python
import os, sys, sysconfig
os.execv(os.path.join(sysconfig.get_path("platlib"), {!r}), sys.argv)
"""


def repair_linux_tree(
    tree: Path, paths: list[Path], distribution: str, rules: RepairRules, symbols: Path
) -> RepairedTree:
    """Repair the binaries at `paths`, in the wheel that is unpacked in `tree`.

    If the rules ask for stripping, the symbols go into the folder `symbols`.
    """
    parsed = [read_elf(path, rules.machine) for path in paths]
    binaries = [elf for elf in parsed if elf]
    if not binaries:
        return RepairedTree(platforms=[f"linux_{rules.machine}"])

    platform = Platform(rules.machine)
    dependencies = Dependencies(binaries, rules, platform)
    if rules.plain_tag:
        tags = [platform.plain_tag]
    else:
        all_binaries = [*binaries, *dependencies.to_vendor.values()]
        tags = platform.wheel_tags(all_binaries, dependencies.system)

    copies = {}
    # Several names can lead to one file, as libblas and liblapack both lead to OpenBLAS.
    originals: dict[Path, Elf] = {}
    for library, elf in dependencies.to_vendor.items():
        folder = tree / (rules.lib_dir or f"{distribution}.libs")
        # A process may have loaded the system's older libstdc++ already. The loader would then
        # take that one for ours, if both had the same name.
        if rules.lib_dir and not platform.provides(library):
            copy = folder / Path(elf.soname or elf.path).name
            if copy.exists() or originals.get(copy, elf).path != elf.path:
                raise name_taken_error(tree, copy, elf.path)
        else:
            copy = folder / vendored_file_name(elf.path)
        copies[library] = copy
        originals[copy] = elf

    dlopen_folders = [tree / folder for folder in _dlopen_folders(rules, dependencies)]
    stripper = Stripper(tree, symbols, find_objcopy()) if rules.strip else None
    patcher = _Patcher(tree, distribution, dependencies, copies, dlopen_folders, stripper)
    # patchelf holds a whole library in memory, so only a few run at once.
    with ThreadPoolExecutor(min(4, os.cpu_count() or 1)) as pool:
        # A copy replaces a binary that the wheel already has at the same path.
        to_patch = [elf for elf in binaries if elf.path not in originals]
        patched = pool.map(patcher.patch_binary, to_patch)
        copied = pool.map(patcher.vendor_library, originals.values(), originals.keys())
        list(patched)  # Reading the results raises the first error.
        list(copied)

    vendored = {copy: elf.path for copy, elf in originals.items()}
    system_files = [path for path in vendored.values() if path.parts[1].startswith(("usr", "lib"))]
    packages = find_system_packages(system_files)
    return RepairedTree(tags, vendored, packages, set(dependencies.provided), patcher.stripped)


def _dlopen_folders(rules: RepairRules, dependencies: Dependencies) -> list[str]:
    """List the folders of the `cuda-libs` that no binary links. Those are opened at run time."""
    folders = []
    for pattern in rules.always_reachable:
        if not any(re.fullmatch(pattern, library) for library in dependencies.provided):
            folders.append(rules.provided[pattern])
    return folders


@dataclass(frozen=True)
class _Links:
    """The changes that one binary needs in order to find its libraries."""

    folders: list[Path]
    """The folders that its RUNPATH must lead to."""
    renamed: dict[str, str | None]
    """Maps a needed library to its new name, or to None to remove the link."""


@dataclass(frozen=True)
class _Patcher:
    tree: Path
    distribution: str
    dependencies: Dependencies
    copies: dict[str, Path]
    """Maps the name of each library to vendor to the path of its copy."""
    dlopen_folders: list[Path]
    stripper: Stripper | None
    stripped: dict[Path, StripOutcome] = field(default_factory=dict)

    def patch_binary(self, elf: Elf) -> None:
        """Patch one of the binaries that the wheel was built with."""
        links = self._plan_links(elf)
        path, folders = elf.path, links.folders
        if not self._is_outside_site_packages(path):
            folders = folders + self.dlopen_folders
        elif folders:
            path = self._move_script(path)
        self._strip(path)
        kept = [entry for entry in elf.runpath if is_portable(entry, self.tree, path)]
        patch(elf, path, _make_runpath(kept, folders, path), links.renamed, soname=None)

    def vendor_library(self, original: Elf, copy: Path) -> None:
        links = self._plan_links(original)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(original.path, copy)
        copy.chmod(0o755)
        self._strip(copy)
        if original.soname == "libstdc++.so.6":
            weaken_unique_symbols(copy)
        runpath = _make_runpath([], links.folders, copy)
        patch(original, copy, runpath, links.renamed, soname=copy.name)

    def _strip(self, path: Path) -> None:
        """Call this before `patch`. Stripping can damage a file that patchelf has changed."""
        if self.stripper:
            self.stripped[path] = self.stripper.strip(path)

    def _plan_links(self, elf: Elf) -> _Links:
        folders = []
        renamed: dict[str, str | None] = {}
        for needed in elf.needed:
            library = Path(needed).name
            target = self.copies.get(library) or self.dependencies.find_in_wheel(library, elf)
            new_name: str | None = library
            if target:
                new_name = target.name
                if not self._is_outside_site_packages(target):
                    folders.append(target.parent)
            elif is_libpython(library):
                new_name = None
            elif library in self.dependencies.provided:
                folders.append(self.tree / self.dependencies.provided[library])
            if new_name != needed:
                renamed[needed] = new_name
        return _Links(folders, renamed)

    def _is_outside_site_packages(self, path: Path) -> bool:
        """Recognise a file in `.data`. Its path to site-packages depends on the environment."""
        return path.relative_to(self.tree).parts[0].endswith(".data")

    def _move_script(self, script: Path) -> Path:
        """Move a program into site-packages, where it can find libraries, and leave a launcher."""
        name_in_wheel = script.relative_to(self.tree)
        if name_in_wheel.parts[1] != "scripts":
            raise SystemExit(
                f"error: {name_in_wheel} is installed outside site-packages, from where it"
                " cannot find the libraries that it needs\n  fix: install it inside the package"
            )
        program = self.tree / f"{self.distribution}.scripts" / script.name
        program.parent.mkdir(exist_ok=True)
        script.replace(program)
        launcher = _LAUNCHER.format(program.relative_to(self.tree).as_posix())
        script.write_text(launcher, encoding="utf-8")
        script.chmod(0o755)
        program.chmod(0o755)
        return program


def _make_runpath(kept: list[str], folders: list[Path], binary: Path) -> list[str]:
    """Return the `kept` entries and then an entry for each folder, without repeats."""
    added = [relative_entry(folder, binary) for folder in folders]
    return list(dict.fromkeys(kept + added))
