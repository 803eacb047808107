"""Create the build's virtual environment, and call the project's build backend in it."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterable
from email.parser import BytesHeaderParser
from importlib.metadata import distributions
from pathlib import Path

from build import ProjectBuilder
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from .spec import NEEDS_FOLDER, SDIST_FOLDER, PythonSpec, Spec
from .torch_packages import comes_with_torch

_FREE_THREADED = "t" if sysconfig.get_config_var("Py_GIL_DISABLED") else ""
PYTHON_VERSION = f"3.{sys.version_info.minor}{_FREE_THREADED}"
"""The version of the Python that runs this step, such as 3.12 or 3.14t."""


def make_venv(spec: Spec, python: PythonSpec) -> None:
    """Create an empty environment that can import the supplied packages, such as torch."""
    shutil.rmtree(spec.venv, ignore_errors=True)
    run_uv(spec, "venv", "--quiet", "--no-project", "--python", sys.executable, str(spec.venv))
    if not python.site_packages:
        return
    # The link gives the first folder one path for every Python, so that the compile cache hits.
    first, *others = python.site_packages
    link = Path(spec.scratch, "supplied")
    link.unlink(missing_ok=True)
    link.symlink_to(first)
    lines = [f"{folder}\n" for folder in (link, *others)]
    (site_packages(spec) / "supplied.pth").write_text("".join(lines), encoding="utf-8")


def install_requirements(spec: Spec, python: PythonSpec) -> None:
    """Install the requirements that are known before the hooks have run."""
    wanted = ["pip", *spec.build_requires]  # Hooks expect pip.
    if spec.cmake:
        wanted += ["cmake", "ninja"]
    if not spec.isolation:
        wanted.append("setuptools")
    elif _has_project_file(spec):
        wanted += _builder(spec).build_system_requires
    install(spec, python, wanted)


def ask_backend_for_version(spec: Spec, python: PythonSpec) -> str:
    """Read the version from the backend's metadata. Most backends give that without compiling."""
    _install_dynamic_requirements(spec, python)
    with tempfile.TemporaryDirectory() as folder:
        dist_info = _builder(spec).prepare("wheel", folder, python.config_settings)
        if not dist_info:
            raise LookupError("the backend gives its version only when it builds")
        metadata = BytesHeaderParser().parsebytes(Path(dist_info, "METADATA").read_bytes())
        return str(metadata["Version"])


def build_wheel(spec: Spec, python: PythonSpec, folder: Path) -> Path:
    if spec.isolation:
        # Read these again, because a hook may have written pyproject.toml.
        install(spec, python, _builder(spec).build_system_requires)
    _install_dynamic_requirements(spec, python)
    return Path(_builder(spec).build("wheel", folder, python.config_settings))


def build_sdist(spec: Spec, python: PythonSpec) -> None:
    builder = _builder(spec)
    if spec.isolation:
        install(spec, python, builder.get_requires_for_build("sdist", python.config_settings))
    builder.build("sdist", Path(spec.results, SDIST_FOLDER), python.config_settings)


def installed_versions(spec: Spec) -> dict[str, str]:
    """Return the versions of the packages in the environment, without the supplied ones."""
    return _package_versions([str(site_packages(spec))])


def install(spec: Spec, python: PythonSpec, requirements: Iterable[str]) -> None:
    """Install what is missing. The supplied torch stays, even if the project asks for another."""
    supplied = _package_versions(python.site_packages)
    present = supplied | installed_versions(spec)
    kept = {name for name in supplied if comes_with_torch(name)}
    missing = []
    for text in sorted(requirements):
        requirement = Requirement(text)
        name = canonicalize_name(requirement.name)
        if name not in kept and not _is_satisfied(requirement, present.get(name)):
            missing.append(text)
    if not missing:
        return
    options = ["--python", str(spec.venv)]
    other_parts = Path(spec.results, NEEDS_FOLDER, f"{PYTHON_VERSION}.txt")
    if other_parts.exists():
        options += ["--constraints", str(other_parts)]
    if kept:
        excludes = Path(spec.scratch, "supplied.txt")
        excludes.write_text("\n".join(kept), encoding="utf-8")
        options += ["--excludes", str(excludes)]
    run_uv(spec, "pip", "install", *options, "--", *missing)


def _is_satisfied(requirement: Requirement, version: str | None) -> bool:
    # A version alone cannot show that extras or a URL are satisfied.
    if version is None or requirement.extras or requirement.url:
        return False
    return requirement.specifier.contains(version, prereleases=True)


def _install_dynamic_requirements(spec: Spec, python: PythonSpec) -> None:
    """Install what the backend asks for, in addition to `build-system.requires`."""
    if spec.isolation:
        requirements = _builder(spec).get_requires_for_build("wheel", python.config_settings)
        install(spec, python, requirements)


def _has_project_file(spec: Spec) -> bool:
    return any(Path(spec.package, name).exists() for name in ("pyproject.toml", "setup.py"))


def _builder(spec: Spec) -> ProjectBuilder:
    return ProjectBuilder(spec.package, python_executable=str(spec.venv / "bin" / "python"))


def run_uv(spec: Spec, *arguments: str) -> None:
    # Run outside the project, whose [tool.uv] settings are meant for its developers.
    subprocess.run([spec.uv, *arguments], cwd=os.sep, check=True)


def site_packages(spec: Spec) -> Path:
    return spec.venv / "lib" / f"python{PYTHON_VERSION}" / "site-packages"


def _package_versions(folders: list[str]) -> dict[str, str]:
    packages = [package for package in distributions(path=folders) if package.name]
    return dict(sorted((canonicalize_name(package.name), package.version) for package in packages))
