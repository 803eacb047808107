"""Start a module of this package from a shell script."""

from pathlib import Path


def module_command(python: Path, module: str) -> list[str]:
    """Return the command that runs the module's `main`.

    Python runs in isolated mode, because it starts in the project's folders and environment.
    """
    package_depth = __package__.count(".") + 1
    import_root = str(Path(__file__).parents[package_depth])
    code = (
        f"import sys; sys.path.append({import_root!r}); "
        f"from {__package__}.{module} import main; sys.exit(main())"
    )
    return [str(python), "-IS", "-c", code]
