"""Refuse a release that PyPI would refuse, before its wheels are compiled."""

from collections.abc import Sequence
from pathlib import Path

from packaging.utils import parse_wheel_filename

from pipeline.build.inside.version_rules import VersionRule, find_broken_rule, forbid_versions
from pipeline.build.project import static_name, static_version
from pipeline.errors import PipelineError, ReleaseError
from pipeline.plan.axes import Flavor
from pipeline.plan.job import Job, Plan
from pipeline.plan.release_date import ReleaseDate
from pipeline.progress import Progress
from pipeline.release.pypi.server import OPEN_DAYS, Server, UploadedFile, closed_versions

NEW_VERSION_FIX = "raise the project's version; or pass --skip-pypi, to publish only on the index"


def check_versions(
    plan: Plan, release_date: ReleaseDate, source: Path, progress: Progress
) -> list[VersionRule]:
    """Raise ReleaseError if PyPI takes no such files for the version.

    If only the project's backend knows the version, return the rules for the build to check.
    """
    settings = plan.recipe.release.pypi
    if settings is None:
        return []
    server = Server(settings)
    rules_for_build = []
    for job in plan.jobs:
        package = source / job.settings.package_dir
        try:
            rules = _rules_for(job, release_date, static_name(package), server)
        except PipelineError as error:
            progress.warn(f"{server.name} is checked only after the build: {error.message}")
            break
        version = job.settings.version or static_version(package)
        if not version:
            rules_for_build += rules
        elif broken := find_broken_rule(rules, version):
            raise ReleaseError(*broken)
    return list(dict.fromkeys(rules_for_build))


def _rules_for(
    job: Job, release_date: ReleaseDate, project: str | None, server: Server
) -> list[VersionRule]:
    if not job.for_pypi and not job.sdist_for_pypi:
        return []
    name = job.distribution or project
    if name is None:
        raise PipelineError("only the project's backend knows its name; set distribution to it")

    rules = []
    if job.for_pypi:
        files = server.files_of(name)
        taken = [file.version for file in files if _is_wheel_of(file, job, release_date)]
        problem = f"{server.name} already has a wheel of {name} {{version}} like that of {job.id}"
        rules += _rule_for_closed_versions(name, files, server)
        rules += forbid_versions(taken, problem, NEW_VERSION_FIX)
    if job.sdist_for_pypi:
        name = project or name
        files = server.files_of(name)
        taken = [file.version for file in files if file.is_sdist]
        problem = f"{server.name} already has an sdist of {name} {{version}}, and takes only one"
        rules += _rule_for_closed_versions(name, files, server)
        rules += forbid_versions(taken, problem, NEW_VERSION_FIX)
    return rules


def _rule_for_closed_versions(
    name: str, files: Sequence[UploadedFile], server: Server
) -> list[VersionRule]:
    closed = sorted(closed_versions(files))
    return forbid_versions(closed, describe_closed(name, "{version}", server), NEW_VERSION_FIX)


def describe_closed(name: str, version: object, server: Server) -> str:
    return (
        f"{name} {version} has been on {server.name} for more than {OPEN_DAYS} days, "
        "so it takes no more files"
    )


def _is_wheel_of(file: UploadedFile, job: Job, release_date: ReleaseDate) -> bool:
    """Return whether the file has the Python, the machine and the build tag of a job's wheel."""
    if file.is_sdist or not any(python.can_install(file.name) for python in job.python):
        return False
    _, _, build, tags = parse_wheel_filename(file.name)
    if ("".join(map(str, build)) or None) != release_date.build_tag(job):
        return False
    if job.pure:
        return any(tag.platform == "any" for tag in tags)
    system = "macosx" if job.flavor is Flavor.MACOS else "manylinux"
    platforms = [tag.platform for tag in tags]
    return any(each.startswith(system) and each.endswith(job.machine) for each in platforms)
