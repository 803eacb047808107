"""The project's own build backend, and the environment that it runs in."""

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

from .spec import PythonSpec, Spec


def make_venv(spec: Spec, python: PythonSpec) -> None:
    """A fresh environment with pip, which hooks expect, and with the supplied packages in reach."""
    shutil.rmtree(spec.venv, ignore_errors=True)
    _uv(spec, "venv", "--quiet", "--no-project", "--python", sys.executable, str(spec.venv))
    folders = list(python.site_packages)
    if folders:
        link = Path(spec.scratch, "supplied")
        link.unlink(missing_ok=True)
        link.symlink_to(folders[0])
        folders[0] = str(link)
        (_site_packages(spec.venv) / "supplied.pth").write_text("\n".join(folders) + "\n", "utf-8")


def install_requirements(spec: Spec, python: PythonSpec) -> None:
    """What can be known before the hooks have run."""
    wanted = ["pip", *spec.build_requires, *(["cmake", "ninja"] if spec.cmake else [])]
    if not spec.isolation:
        wanted.append("setuptools")
    elif _exists(spec):
        wanted += _builder(spec).build_system_requires
    install(spec, python, wanted)


def reported_version(spec: Spec, python: PythonSpec) -> str:
    """The version from the backend's metadata, which it can mostly give without compiling."""
    _install_backends_wishes(spec, python)
    with tempfile.TemporaryDirectory() as folder:
        metadata = _builder(spec).prepare("wheel", folder, python.config_settings)
        if not metadata:
            raise LookupError("the backend tells its version only by building")
        return str(
            BytesHeaderParser().parsebytes(Path(metadata, "METADATA").read_bytes())["Version"]
        )


def build_wheel(spec: Spec, python: PythonSpec, folder: Path) -> Path:
    if spec.isolation:  # a hook may have written pyproject.toml
        install(spec, python, _builder(spec).build_system_requires)
    _install_backends_wishes(spec, python)
    return Path(_builder(spec).build("wheel", folder, python.config_settings))


def installed(spec: Spec) -> dict[str, str]:
    return _versions([str(_site_packages(spec.venv))])


def _install_backends_wishes(spec: Spec, python: PythonSpec) -> None:
    if spec.isolation:
        install(
            spec, python, _builder(spec).get_requires_for_build("wheel", python.config_settings)
        )


def install(spec: Spec, python: PythonSpec, requirements: Iterable[str]) -> None:
    """Install what is missing. The supplied torch stays, whichever one a project asks for."""
    supplied = _versions(python.site_packages)
    present = supplied | installed(spec)
    fixed = {name for name in supplied if name == "torch" or name.startswith("nvidia-")}
    missing = []
    for text in sorted(requirements):
        wanted = Requirement(text)
        name = canonicalize_name(wanted.name)
        met = name in present and wanted.specifier.contains(present[name], prereleases=True)
        if name not in fixed and (wanted.extras or wanted.url or not met):
            missing.append(text)
    if missing:
        excludes = Path(spec.scratch, "supplied.txt")
        excludes.write_text("\n".join(fixed), encoding="utf-8")
        skip = ["--excludes", str(excludes)] if fixed else []
        _uv(spec, "pip", "install", "--python", str(spec.venv), *skip, "--", *missing)


def _exists(spec: Spec) -> bool:
    return any(Path(spec.package, name).exists() for name in ("pyproject.toml", "setup.py"))


def _builder(spec: Spec) -> ProjectBuilder:
    return ProjectBuilder(spec.package, python_executable=str(spec.venv / "bin" / "python"))


def _uv(spec: Spec, *arguments: str) -> None:
    # Away from the project, whose [tool.uv] is for its developers' environments.
    subprocess.run([spec.uv, *arguments], cwd=os.sep, check=True)


def _site_packages(venv: Path) -> Path:
    free = "t" if sysconfig.get_config_var("Py_GIL_DISABLED") else ""
    return venv / "lib" / f"python3.{sys.version_info.minor}{free}" / "site-packages"


def _versions(folders: list[str]) -> dict[str, str]:
    found = distributions(path=folders)
    return dict(sorted((canonicalize_name(each.name), each.version) for each in found if each.name))
