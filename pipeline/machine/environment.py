"""A Python environment, as seen from outside it: its interpreter, packages and torch."""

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

_HOW = "give --python the path of a CPython 3.8 or newer, or of its environment"


@dataclass(frozen=True)
class Package:
    name: str
    """Normalised."""
    version: Version
    folder: Path = Path()
    """The site-packages that holds it."""
    requires: tuple[str, ...] = ()
    pure: bool = True
    """Whether it is known to hold no compiled code."""

    @cached_property
    def requirements(self) -> tuple[Requirement, ...]:
        return parse_requirements(self.requires)


@dataclass(frozen=True)
class Environment:
    interpreter: Path
    target: Target
    """With no GPU or driver, of which an environment knows nothing."""
    prefix: Path
    include: Path
    has_pip: bool
    packages: tuple[Package, ...]
    """In the order of the search path, so a name that comes again is hidden by its first."""

    @cached_property
    def installed(self) -> dict[str, Package]:
        return {package.name: package for package in reversed(self.packages)}


def parse_requirements(texts: Iterable[str]) -> tuple[Requirement, ...]:
    """Those that can be read: old packages have some that today's rules refuse."""
    parsed = []
    for text in texts:
        with suppress(InvalidRequirement):
            parsed.append(Requirement(text))
    return tuple(parsed)


def find_interpreter(wanted: str | None = None) -> Path:
    """The Python that `wanted` names (a path, an environment, a version), else the active one."""
    if wanted is None:
        active = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX")
        wanted = active or shutil.which("python3") or shutil.which("python") or sys.executable
    path = expand_home(wanted)
    if re.fullmatch(r"3\.\d+t?", wanted):
        beside = find_interpreter().with_name(f"python{wanted}")
        found = shutil.which(beside) or shutil.which(beside.name)
    else:
        found = shutil.which(path / "bin" / "python") or shutil.which(path.absolute())
        found = found or shutil.which(wanted)
    if not found:
        raise UsageError(f"there is no Python at or by the name {wanted}", _HOW)
    # Not resolved: the link in a virtual environment is what puts Python inside it.
    return Path(found).absolute()


def inspect_environment(interpreter: Path) -> Environment:
    probe = files("pipeline.machine").joinpath("probe.py").read_text("utf-8")
    try:
        answer = capture(interpreter, "-c", probe, timeout=120)
    except BuildError as error:
        said = error.message.splitlines()[-1]
        raise UsageError(f"{interpreter} cannot describe itself: {said}", _HOW) from error
    # Start-up and exit hooks may print too.
    line = re.search(r'^\{"implementation": "cpython".*', answer, re.MULTILINE)
    if not line:
        raise UsageError(f"{interpreter} is no CPython", _HOW)
    facts = json.loads(line[0])
    packages = tuple(
        Package(
            canonicalize_name(each["name"]),
            version,
            Path(each["folder"]).resolve(),
            tuple(each["requires"]),
            each["pure"],
        )
        for each in facts["packages"]
        if (version := _version(each["version"]))
    )
    target = Target(
        facts["system"],
        facts["machine"],
        _version(facts["system_version"]),
        Version(facts["python"]),
        facts["free_threaded"],
        torch=_torch(facts["torch"] or {}, packages),
    )
    # Its own name for itself: a pyenv shim means another Python in another folder.
    interpreter, prefix, include = (Path(facts[key]) for key in ("executable", "prefix", "include"))
    return Environment(interpreter, target, prefix, include, facts["pip"], packages)


def _version(text: str | None) -> Version | None:
    try:
        return Version(text or "")
    except InvalidVersion:
        return None


def _torch(facts: dict[str, Any], packages: Iterable[Package]) -> Torch | None:
    # PyPI's torch is 2.11.0 to pip and 2.11.0+cu130 to itself; a pin must use pip's.
    known_to_pip = next((each.version for each in packages if each.name == "torch"), None)
    version = known_to_pip or _version(facts.get("version"))
    cuda = _version(facts.get("cuda"))
    return (
        Torch(version, CudaVersion(cuda.major, cuda.minor) if cuda else None) if version else None
    )
