"""Check that the folder in the recipe's `repair.lib-dir` can take the vendored libraries."""

from pathlib import Path, PurePosixPath


def check_lib_dir(tree: Path, lib_dir: str, distribution: str) -> None:
    """Refuse a folder that is outside the wheel's packages, or that a file is in the way of."""
    relative = PurePosixPath(lib_dir)
    for part in (relative, *relative.parents):
        if (tree / part).is_file():
            raise SystemExit(
                f"error: repair.lib-dir is {lib_dir}, but the wheel has a file named {part}\n"
                "  fix: name another folder"
            )
    top = relative.parts[0]
    # Other wheels could install into a folder such as site-packages/lib too.
    if not (tree / top).is_dir() and not top.lower().startswith(distribution.lower()):
        raise SystemExit(
            f"error: repair.lib-dir is {lib_dir}, but the wheel has no folder named {top}\n"
            f"  fix: name a folder inside your package, such as {distribution}/lib"
        )


def name_taken_error(tree: Path, copy: Path, original: Path) -> SystemExit:
    return SystemExit(
        f"error: cannot copy {original} to {copy.relative_to(tree)}, because another file has"
        " that name\n  fix: leave the other file out of the wheel, or change repair.lib-dir"
    )
