"""Vendor the libraries of a macOS wheel with delocate."""

import logging
import os
from pathlib import Path

from delocate.delocating import delocate_path, filter_system_libs
from delocate.tools import (
    _remove_absolute_rpaths,
    get_install_names,
    replace_signature,
    set_install_id,
    set_install_name,
)

from .lib_dir import name_taken_error
from .rules import RepairedTree, RepairRules, missing_library_error

_SEARCH_PATH = "DYLD_FALLBACK_LIBRARY_PATH"


def repair_macos_tree(
    tree: Path, binaries: list[Path], distribution: str, platform: str, rules: RepairRules
) -> RepairedTree:
    """Repair the binaries of the wheel that is unpacked in `tree`, and is tagged `platform`."""
    folder = _vendor_folder(tree, distribution, rules)
    # delocate overwrites files. That is right only in its own folder, which holds earlier copies.
    projects_files = set(folder.glob("*")) if rules.lib_dir else set()
    vendored = _vendor_libraries(tree, binaries, folder, rules)
    for copy, original in vendored.items():
        if copy in projects_files:
            raise name_taken_error(tree, copy, original)
    needs: set[str] = set()
    for binary in [*binaries, *vendored]:
        if binary in vendored:
            # dyld treats two libraries with the same id as one, even if they are in two wheels.
            set_install_id(binary, f"/DLC/{binary.relative_to(tree)}")
        needs |= _link_to_other_packages(tree, binary, rules)
        _remove_absolute_rpaths(str(binary))
        replace_signature(binary, "-")
    return RepairedTree([_platform_tag(platform, rules)], vendored, needs=needs)


def _vendor_folder(tree: Path, distribution: str, rules: RepairRules) -> Path:
    if rules.lib_dir:
        return tree / rules.lib_dir
    package = tree / distribution
    return package / ".dylibs" if package.is_dir() else tree / f"{distribution}.dylibs"


def _vendor_libraries(
    tree: Path, binaries: list[Path], folder: Path, rules: RepairRules
) -> dict[Path, Path]:
    """Copy the libraries into `folder`, and map each copy to its original."""

    def belongs_in_wheel(path: str) -> bool:
        if Path(path).is_relative_to(tree):
            return True
        library = Path(path).name
        if rules.provider_folder(library) or rules.is_excluded(library):
            return False
        return not _is_system_library(path)

    # The wheel's folders come first, so that its libraries are not vendored from the build tree.
    wheel_folders = dict.fromkeys(str(path.parent) for path in binaries)
    previous_path = os.environ.get(_SEARCH_PATH, "")
    search_path = [*wheel_folders, *rules.search_folders, previous_path]
    # macOS removes DYLD_* variables when a shell starts, so set this one where delocate reads it.
    os.environ[_SEARCH_PATH] = ":".join(entry for entry in search_path if entry)
    # delocate would log an error for each library of another package. The libraries that are
    # really missing are reported by _link_to_other_packages.
    logging.getLogger("delocate").setLevel(logging.CRITICAL)
    try:
        for binary in binaries:
            _link_to_wheels_copies(binary, binaries)
        copied = delocate_path(str(tree), str(folder), None, belongs_in_wheel, ignore_missing=True)
    finally:
        os.environ[_SEARCH_PATH] = previous_path
    return {folder / Path(source).name: Path(source) for source in copied}


def _link_to_wheels_copies(binary: Path, binaries: list[Path]) -> None:
    """Point the binary at the wheel's copy of a library, instead of the copy in the build tree."""
    for needed in _unresolved_links(binary):
        copies = [path for path in binaries if path.name == Path(needed).name]
        if len(copies) == 1:
            set_install_name(str(binary), needed, _relative_install_name(copies[0], binary))


def _link_to_other_packages(tree: Path, binary: Path, rules: RepairRules) -> set[str]:
    """Point the binary at the libraries that other packages install, and return their names."""
    linked = set()
    for needed in _unresolved_links(binary):
        library = Path(needed).name
        folder = rules.provider_folder(library)
        if folder:
            linked.add(library)
            new_name = _relative_install_name(tree / folder / library, binary)
            set_install_name(str(binary), needed, new_name)
        elif not rules.is_excluded(library):
            raise missing_library_error(needed, binary.name)
    return linked


def _unresolved_links(binary: Path) -> list[str]:
    """List the binary's links that lead neither to a file in the wheel nor to the system."""
    links = get_install_names(str(binary))
    return [link for link in links if not (_is_in_wheel(link, binary) or _is_system_library(link))]


def _is_system_library(path: str) -> bool:
    return not filter_system_libs(path)


def _is_in_wheel(needed: str, binary: Path) -> bool:
    start, _, rest = needed.partition("/")
    return start == "@loader_path" and (binary.parent / rest).exists()


def _relative_install_name(library: Path, binary: Path) -> str:
    return f"@loader_path/{os.path.relpath(library, binary.parent)}"


def _platform_tag(backend_tag: str, rules: RepairRules) -> str:
    """Return the tag for the newest of macOS 11, the recipe's target and the backend's tag."""
    # From macOS 11 on, installers know only major versions.
    recipe_major = str(rules.macos_target).split(".")[0]
    backend_major = backend_tag.partition("_")[2].partition("_")[0]
    majors = [int(text) for text in (recipe_major, backend_major) if text.isdigit()]
    return f"macosx_{max([11, *majors])}_0_{rules.machine}"
