"""Bundling the libraries of a macOS wheel with delocate."""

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

from .rules import RepairedTree, RepairRules, missing_library_error


def repair_macos_tree(
    tree: Path, binaries: list[Path], name: str, platform: str, rules: RepairRules
) -> RepairedTree:
    def is_bundled(path: str) -> bool:
        library = Path(path).name
        foreign = rules.provider_folder(library) or rules.is_excluded(library)
        return Path(path).is_relative_to(tree) or (filter_system_libs(path) and not foreign)

    package = tree / name
    folder = package / ".dylibs" if package.is_dir() else tree / f"{name}.dylibs"
    # macOS removes DYLD_* on the way through a shell, so it is set here, where delocate reads it.
    # The wheel's own libraries come first, so that none is bundled again from the build's tree.
    search = [*dict.fromkeys(str(path.parent) for path in binaries), *rules.search_folders]
    before = os.environ.get("DYLD_FALLBACK_LIBRARY_PATH", "")
    os.environ["DYLD_FALLBACK_LIBRARY_PATH"] = ":".join(filter(None, [*search, before]))
    # It would log an error for each library of another package; the missing are found below.
    logging.getLogger("delocate").setLevel(logging.CRITICAL)
    try:
        for binary in binaries:
            _prefer_own(binary, binaries)
        copied = delocate_path(str(tree), str(folder), None, is_bundled, ignore_missing=True)
    finally:
        os.environ["DYLD_FALLBACK_LIBRARY_PATH"] = before

    vendored = {folder / Path(source).name: Path(source) for source in copied}
    needs = set()
    for binary in [*binaries, *vendored]:
        if binary in vendored:
            # dyld takes two libraries with one id for the same, whichever wheel they came from.
            set_install_id(binary, f"/DLC/{binary.relative_to(tree)}")
        for needed in get_install_names(str(binary)):
            library = Path(needed).name
            if _is_in_wheel(needed, binary) or not filter_system_libs(needed):
                continue
            if provider := rules.provider_folder(library):
                needs.add(library)
                set_install_name(
                    str(binary), needed, _from_loader(tree / provider / library, binary)
                )
            elif not rules.is_excluded(library):
                raise missing_library_error(needed, binary.name)
        _remove_absolute_rpaths(str(binary))
        replace_signature(binary, "-")

    # From macOS 11 on, installers know only major versions.
    targets = [str(rules.macos_target).split(".")[0], *platform.split("_")[1:2]]
    major = max(11, *(int(each) for each in targets if each.isdigit()))
    return RepairedTree([f"macosx_{major}_0_{rules.machine}"], vendored, needs=needs)


def _prefer_own(binary: Path, binaries: list[Path]) -> None:
    """Point at the wheel's copy of a library, where the build's tree still holds another."""
    for needed in get_install_names(str(binary)):
        own = [path for path in binaries if path.name == Path(needed).name]
        if len(own) == 1 and filter_system_libs(needed) and not _is_in_wheel(needed, binary):
            set_install_name(str(binary), needed, _from_loader(own[0], binary))


def _is_in_wheel(needed: str, binary: Path) -> bool:
    start, _, rest = needed.partition("/")
    return start == "@loader_path" and (binary.parent / rest).exists()


def _from_loader(library: Path, binary: Path) -> str:
    return f"@loader_path/{os.path.relpath(library, binary.parent)}"
