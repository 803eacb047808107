"""What a project says about its own build: its version, and its `[tool.cibuildwheel]`."""

import shlex
import tomllib
from dataclasses import dataclass, field, replace
from email.parser import BytesHeaderParser
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from pipeline.errors import UsageError
from pipeline.plan.axes import Flavor, PythonVersion
from pipeline.plan.job import Job


@dataclass(frozen=True)
class ProjectSettings:
    environment: list[str] = field(default_factory=list)
    before_all: str = ""
    before_build: str = ""
    config_settings: dict[str, str | list[str]] = field(default_factory=dict)


def identifier(job: Job, python: PythonVersion) -> str:
    """cibuildwheel's name for that build."""
    system = "macosx" if job.flavor is Flavor.MACOS else "manylinux"
    return f"{python.abi}-{system}_{job.machine}"


def static_version(package: Path) -> str | None:
    """The version where it can be read without running the backend."""
    if (package / "PKG-INFO").exists():
        return BytesHeaderParser().parsebytes((package / "PKG-INFO").read_bytes())["Version"]
    return _project_table(package).get("version")


def require_supported(package: Path, job: Job) -> None:
    try:
        supported = SpecifierSet(_project_table(package).get("requires-python", ""))
    except (InvalidSpecifier, TypeError):
        return  # the backend's to refuse
    for python in job.python:
        if not any(f"{python.number}.{micro}" in supported for micro in (0, 99)):
            fix = "take it out of the recipe's python"
            raise UsageError(f"{package} requires Python {supported}, which {python} is not", fix)


def cibuildwheel_settings(package: Path, job: Job, python: PythonVersion) -> ProjectSettings:
    """As cibuildwheel reads them, with their platform tables and overrides."""
    files = [
        package / name for name in ("cibuildwheel.toml", ".cibuildwheel.toml", "pyproject.toml")
    ]
    if not any(path.exists() and b"cibuildwheel" in path.read_bytes() for path in files):
        return ProjectSettings()

    from cibuildwheel.environment import EnvironmentParseError, parse_environment
    from cibuildwheel.errors import FatalError
    from cibuildwheel.frontend import parse_config_settings
    from cibuildwheel.options import (
        CommandLineArguments,
        EnvironmentFormat,
        ListFormat,
        Options,
        ShlexTableFormat,
    )

    arguments = replace(CommandLineArguments.defaults(), package_dir=package)
    commands = ListFormat(sep=" && ")
    pairs = ShlexTableFormat(sep=" ", pair_sep="=", default_value="")
    try:
        # Only the keys that are merged are read: a stale image or selector is no concern of ours.
        reader = Options(
            "macos" if job.flavor is Flavor.MACOS else "linux", arguments, env={}
        ).reader
        with reader.identifier(identifier(job, python)):
            variables = parse_environment(
                reader.get("environment", option_format=EnvironmentFormat())
            )
            return ProjectSettings(
                [repr(assignment) for assignment in variables.assignments],
                reader.get("before-all", option_format=commands),
                reader.get("before-build", option_format=commands),
                parse_config_settings(reader.get("config-settings", option_format=pairs)),
            )
    except (FatalError, EnvironmentParseError, ValueError) as error:
        message = f"cibuildwheel refuses the [tool.cibuildwheel] of {package}: {error}"
        raise UsageError(message, "correct that table") from None


def fill_folders(text: str, project: str, package: str, quote: bool = True) -> str:
    """cibuildwheel's `{project}` and `{package}`."""
    for name, folder in (("{project}", project), ("{package}", package)):
        text = text.replace(name, shlex.quote(folder) if quote else folder)
    return text


def _project_table(package: Path) -> dict[str, str]:
    path = package / "pyproject.toml"
    if not path.exists():
        return {}
    try:
        return dict(tomllib.loads(path.read_text(encoding="utf-8")).get("project", {}))
    except ValueError as error:
        raise UsageError(f"{path} cannot be read: {error}", "it must be TOML in UTF-8") from None
