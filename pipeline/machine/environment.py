"""Find a Python environment, and read its interpreter, packages and torch.

The environment is usually not the one that this program runs in, so `probe.py` runs there and
reports back.
"""

import json
import os
import re
import shutil
import sys
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from importlib.resources import files
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from pipeline.cuda.toolkits import CudaVersion
from pipeline.errors import BuildError, UsageError
from pipeline.machine.target import Target, Torch
from pipeline.paths import expand_home
from pipeline.process import capture

_PYTHON_FIX = "set --python to the path of a CPython 3.8 or newer, or to its environment's folder"


@dataclass(frozen=True)
class Package:
    """A package that is installed in an environment."""

    name: str
    """The normalised name, such as `nvidia-cudnn-cu13`."""
    version: Version
    folder: Path = Path()
    """The site-packages folder that contains the package."""
    requires: tuple[str, ...] = ()
    """The requirements in the package's metadata, as text."""
    pure: bool = True
    """True if the package is known to contain no compiled code."""
    main_files: tuple[str, ...] = ()
    """Its compiled files and top-level modules, by their paths in `folder`."""

    @cached_property
    def requirements(self) -> tuple[Requirement, ...]:
        return parse_requirements(self.requires)


@dataclass(frozen=True)
class Environment:
    """A Python interpreter and the packages that it can import."""

    interpreter: Path
    target: Target
    """The system, Python and torch. The GPUs and the driver are not filled in."""
    prefix: Path
    include: Path
    """The folder where Python.h should be."""
    has_pip: bool
    packages: tuple[Package, ...]
    """The packages in `sys.path` order. If a name appears twice, the first hides the second."""
    torch_folder: Path | None = None

    @cached_property
    def installed(self) -> dict[str, Package]:
        """The packages by name, without the hidden ones."""
        return {package.name: package for package in reversed(self.packages)}


def parse_requirements(texts: Iterable[str]) -> tuple[Requirement, ...]:
    """Parse requirements and skip the invalid ones, which are common in old packages."""
    requirements = []
    for text in texts:
        with suppress(InvalidRequirement):
            requirements.append(Requirement(text))
    return tuple(requirements)


def find_interpreter(wanted: str | None = None) -> Path:
    """Return the path of a Python interpreter. By default, return the active one.

    `wanted` can be a path, a command, an environment's folder or a version such as 3.12.
    """
    if wanted is None:
        wanted = _active_python()
    if re.fullmatch(r"3\.\d+t?", wanted):
        command = f"python{wanted}"
        next_to_active = find_interpreter().with_name(command)
        interpreter = shutil.which(next_to_active) or shutil.which(command)
    else:
        path = expand_home(wanted)
        interpreter = (
            shutil.which(path / "bin" / "python")
            or shutil.which(path.absolute())
            or shutil.which(wanted)
        )
    if not interpreter:
        raise UsageError(f"there is no Python with the path or name {wanted}", _PYTHON_FIX)
    # Do not resolve links. Python uses a virtual environment only when it is run by its link there.
    return Path(interpreter).absolute()


def _active_python() -> str:
    """Return the folder of the active environment, or else the path of the default Python."""
    environment = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX")
    if environment:
        return environment
    return shutil.which("python3") or shutil.which("python") or sys.executable


def inspect_environment(interpreter: Path) -> Environment:
    """Describe the environment of an interpreter, without importing any of its packages."""
    probed = _run_probe(interpreter)
    packages = _parse_packages(probed["packages"])
    target = Target(
        system=probed["system"],
        machine=probed["machine"],
        system_version=_parse_version(probed["system_version"]),
        python=Version(probed["python"]),
        free_threaded=probed["free_threaded"],
        torch=_parse_torch(probed["torch"] or {}, packages),
    )
    return Environment(
        # `interpreter` may be a pyenv shim, which runs a different Python in different folders.
        interpreter=Path(probed["executable"]),
        target=target,
        prefix=Path(probed["prefix"]),
        include=Path(probed["include"]),
        has_pip=probed["pip"],
        packages=packages,
        torch_folder=Path(probed["torch"]["folder"]) if probed["torch"] else None,
    )


def _run_probe(interpreter: Path) -> dict[str, Any]:
    """Run probe.py with the interpreter, and return the JSON that it prints."""
    source = files("pipeline.machine").joinpath("probe.py").read_text("utf-8")
    try:
        output = capture(interpreter, "-c", source, timeout=120)
    except BuildError as error:
        reason = error.message.splitlines()[-1]
        raise UsageError(f"cannot inspect {interpreter}: {reason}", _PYTHON_FIX) from error
    # The environment's start-up and exit hooks may print other lines.
    json_line = re.search(r'^\{"implementation": "cpython".*', output, re.MULTILINE)
    if not json_line:
        raise UsageError(f"{interpreter} is no CPython interpreter", _PYTHON_FIX)
    probed: dict[str, Any] = json.loads(json_line[0])
    return probed


def _parse_packages(entries: Iterable[dict[str, Any]]) -> tuple[Package, ...]:
    """Parse the probe's list of packages. Skip a package whose version is invalid."""
    packages = []
    for entry in entries:
        version = _parse_version(entry["version"])
        if version is None:
            continue
        package = Package(
            name=canonicalize_name(entry["name"]),
            version=version,
            folder=Path(entry["folder"]).resolve(),
            requires=tuple(entry["requires"]),
            pure=entry["pure"],
            main_files=tuple(entry["main_files"]),
        )
        packages.append(package)
    return tuple(packages)


def _parse_torch(probed: dict[str, Any], packages: Iterable[Package]) -> Torch | None:
    # For PyPI's torch, pip reports 2.11.0 and `torch.__version__` is 2.11.0+cu130. Prefer pip's
    # version, because that is the one that a requirement has to match.
    pip_version = next((package.version for package in packages if package.name == "torch"), None)
    version = pip_version or _parse_version(probed.get("version"))
    if version is None:
        return None
    cuda = _parse_version(probed.get("cuda"))
    return Torch(version, CudaVersion(cuda.major, cuda.minor) if cuda else None)


def _parse_version(text: str | None) -> Version | None:
    try:
        return Version(text or "")
    except InvalidVersion:
        return None
