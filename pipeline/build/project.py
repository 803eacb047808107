"""Read a project's name, version and supported Pythons, without running its build backend."""

import re
import tomllib
from email.parser import BytesHeaderParser
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from pipeline.errors import UsageError
from pipeline.plan.job import Job
from pipeline.process import try_capture
from pipeline.source.checkout import in_git
from pipeline.versions import public_version

_USES_SCM = re.compile(r"setuptools[-_]scm|use_scm_version|hatch[-_]vcs", re.IGNORECASE)
_FALLBACK_SETTING = re.compile(r"""fallback[-_]version["']?\s*[=:]\s*["']v?(\d+(?:\.\d+)*)""")
# With no tag, setuptools-scm starts from 0.0, and gives a dev release of one of these versions.
_FIRST_VERSIONS = {(0, 1), (0, 1, 0), (0, 0, 1)}
# A young project's real tag, such as v0.0.0, can lead to the same versions.
_EARLY_TAG = re.compile(r"(?<![\d.])0\.[01]\b")


def static_version(package: Path) -> str | None:
    """Return the version in pyproject.toml or PKG-INFO, or None if only the backend knows it."""
    return _read_static_field(package, "version")


def static_name(package: Path) -> str | None:
    """Return the project's normalized name, or None if only the backend knows it."""
    name = _read_static_field(package, "name")
    return canonicalize_name(name) if name else None


def _read_static_field(package: Path, field: str) -> str | None:
    value = _read_project_table(package).get(field)  # A patch may have changed it.
    pkg_info = package / "PKG-INFO"
    if not value and pkg_info.exists():
        return BytesHeaderParser().parsebytes(pkg_info.read_bytes())[field]
    return value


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
            message = f"the project requires Python {supported}, which {python} is not"
            raise UsageError(message, fix)


def fallback_version_warning(version: str, package: Path) -> str | None:
    """Return a warning if setuptools-scm made up the wheel's version because it found no git tag.

    `package` is the folder that has pyproject.toml or setup.py.
    """
    settings = _read_build_settings(package)
    if not _USES_SCM.search(settings) or static_version(package):
        return None
    public = public_version(version)
    is_built_in = not any(public.release) or (
        public.is_devrelease and public.release in _FIRST_VERSIONS
    )
    if not is_built_in and not _is_projects_fallback(public, settings):
        return None

    start = f"the version {public} is a fallback of setuptools-scm or hatch-vcs"
    or_set_it = "or set version in the recipe"
    if not in_git(package):
        fix = f"build from a git clone of the whole project or from its sdist, {or_set_it}"
        return f"{start}, because the source has no git history; {fix}"
    tag = try_capture("git", "describe", "--tags", "--abbrev=0", "--match=*[0-9]*", cwd=package)
    if tag and (not is_built_in or _EARLY_TAG.search(tag)):
        return None
    if try_capture("git", "rev-parse", "--is-shallow-repository", cwd=package) == "true":
        fix = f"run git fetch --unshallow --tags (fetch-depth: 0 in actions/checkout), {or_set_it}"
        return f"{start}, because the clone is shallow; {fix}"
    fix = f"run git fetch --tags, or add a tag such as v1.0, {or_set_it}"
    return f"{start}, because no version tag leads to this commit; {fix}"


def _read_build_settings(package: Path) -> str:
    """Return the text of the files that configure the backend, without comment lines."""
    paths = [package / name for name in ("pyproject.toml", "setup.py", "setup.cfg")]
    texts = [path.read_text("utf-8", errors="replace") for path in paths if path.is_file()]
    return re.sub(r"(?m)^\s*#.*", "", "\n".join(texts))


def _is_projects_fallback(version: Version, settings: str) -> bool:
    """Return whether the version is the project's `fallback_version`, or the one after it."""
    match = _FALLBACK_SETTING.search(settings)
    if not match:
        return False
    fallback = Version(match[1]).release
    following = (*fallback[:-1], fallback[-1] + 1)
    return version.release == fallback or (version.is_devrelease and version.release == following)


def _read_project_table(package: Path) -> dict[str, str]:
    path = package / "pyproject.toml"
    if not path.exists():
        return {}
    try:
        return dict(tomllib.loads(path.read_text(encoding="utf-8")).get("project", {}))
    except ValueError as error:
        raise UsageError(f"{path} cannot be read: {error}", "it must be TOML in UTF-8") from None
