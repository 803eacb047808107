"""Wrap the parts of cibuildwheel that a build uses, and return plain types of our own.

cibuildwheel has no stable Python API. No other module imports it, so an upgrade changes only this
file. It is slow to import, so each function imports what it needs.
"""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from pipeline.errors import UsageError
from pipeline.plan.axes import Flavor, Machine, PythonVersion
from pipeline.plan.job import Job

_CONFIG_FILES = ("cibuildwheel.toml", ".cibuildwheel.toml", "pyproject.toml")


@dataclass(frozen=True)
class ProjectSettings:
    """The keys of a project's `[tool.cibuildwheel]` table that are merged into our build."""

    environment: list[str] = field(default_factory=list)
    """Shell assignments, such as `NAME=$(command)`."""
    before_all: str = ""
    before_build: str = ""
    config_settings: dict[str, str | list[str]] = field(default_factory=dict)


def platform_name(job: Job) -> Literal["linux", "macos"]:
    return "macos" if job.flavor is Flavor.MACOS else "linux"


def build_identifier(job: Job, python: PythonVersion) -> str:
    """Return cibuildwheel's name for one build, such as cp312-manylinux_x86_64."""
    system = "macosx" if job.flavor is Flavor.MACOS else "manylinux"
    return f"{python.abi}-{system}_{job.machine}"


def unsupported_pythons(job: Job) -> list[PythonVersion]:
    """List the job's Pythons that cibuildwheel cannot build for."""
    from cibuildwheel.util.resources import read_python_configs

    known = {config["identifier"] for config in read_python_configs(platform_name(job))}
    return [python for python in job.python if build_identifier(job, python) not in known]


def interpreter_in_image(job: Job, python: PythonVersion) -> Path | None:
    """Return the Python that cibuildwheel uses in a Linux image. On macOS, return None."""
    from cibuildwheel.util.resources import read_python_configs

    for config in read_python_configs(platform_name(job)):
        if config["identifier"] == build_identifier(job, python) and "path_str" in config:
            return Path(config["path_str"], "bin", "python")
    return None


def resolve_image(name: str, machine: Machine) -> str:
    """Return the image that cibuildwheel pins for a name such as manylinux_2_28, or else `name`."""
    from cibuildwheel.options import _get_pinned_container_images

    return _get_pinned_container_images()[machine].get(name, name)


def read_project_settings(package: Path, job: Job, python: PythonVersion) -> ProjectSettings:
    """Read the project's settings as cibuildwheel does, with its platform tables and overrides."""
    files = [package / name for name in _CONFIG_FILES]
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
    as_commands = ListFormat(sep=" && ")
    as_pairs = ShlexTableFormat(sep=" ", pair_sep="=", default_value="")
    try:
        # Read only the keys that we use, so that a stale image or selector causes no error.
        reader = Options(platform_name(job), arguments, env={}).reader
        with reader.identifier(build_identifier(job, python)):
            variables = parse_environment(
                reader.get("environment", option_format=EnvironmentFormat())
            )
            return ProjectSettings(
                environment=[repr(assignment) for assignment in variables.assignments],
                before_all=reader.get("before-all", option_format=as_commands),
                before_build=reader.get("before-build", option_format=as_commands),
                config_settings=parse_config_settings(
                    reader.get("config-settings", option_format=as_pairs)
                ),
            )
    except (FatalError, EnvironmentParseError, ValueError) as error:
        message = f"cibuildwheel refuses the [tool.cibuildwheel] of {package}: {error}"
        raise UsageError(message, "correct that table") from None
