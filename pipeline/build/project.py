"""Read a project's version and supported Pythons, without running its build backend."""

import tomllib
from email.parser import BytesHeaderParser
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from pipeline.errors import UsageError
from pipeline.plan.job import Job


def static_version(package: Path) -> str | None:
    """Return the version in PKG-INFO or pyproject.toml, or None if only the backend knows it."""
    pkg_info = package / "PKG-INFO"
    if pkg_info.exists():
        return BytesHeaderParser().parsebytes(pkg_info.read_bytes())["Version"]
    return _read_project_table(package).get("version")


def require_supported_pythons(package: Path, job: Job) -> None:
    """Raise UsageError if the project's `requires-python` excludes one of the job's Pythons."""
    try:
        supported = SpecifierSet(_read_project_table(package).get("requires-python", ""))
    except (InvalidSpecifier, TypeError):
        return  # The backend will report the invalid value.
    for python in job.python:
        earliest, latest = f"{python.number}.0", f"{python.number}.99"
        if earliest not in supported and latest not in supported:
            fix = "take it out of the recipe's python"
            raise UsageError(f"{package} requires Python {supported}, which {python} is not", fix)


def _read_project_table(package: Path) -> dict[str, str]:
    path = package / "pyproject.toml"
    if not path.exists():
        return {}
    try:
        return dict(tomllib.loads(path.read_text(encoding="utf-8")).get("project", {}))
    except ValueError as error:
        raise UsageError(f"{path} cannot be read: {error}", "it must be TOML in UTF-8") from None
