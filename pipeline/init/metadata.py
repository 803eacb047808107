"""Read a project's metadata from `pyproject.toml`, `setup.py`, `setup.cfg` and `PKG-INFO`."""

import configparser
import tomllib
from contextlib import suppress
from dataclasses import dataclass
from email.parser import HeaderParser
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from pipeline.errors import UsageError
from pipeline.init.setup_py import SetupPy, read_setup_py
from pipeline.init.text import read_text

_BACKEND_BY_MODULE = {
    "scikit_build_core": "scikit-build-core",
    "mesonpy": "meson-python",
    "py_build_cmake": "py-build-cmake",
}
_FIX_BAD_FILE = "correct the file, then run pipeline init again"


@dataclass(frozen=True)
class Metadata:
    """The facts that a project declares in its packaging files."""

    name: str
    backend: str
    requires_python: SpecifierSet
    classifiers: tuple[str, ...]
    build_requires: tuple[Requirement, ...]
    requires: tuple[Requirement, ...]
    setup_py: SetupPy
    tool: dict[str, Any]
    """The `tool` table of `pyproject.toml`."""

    @property
    def build_requirement_names(self) -> set[str]:
        return {canonicalize_name(requirement.name) for requirement in self.build_requires}


def is_project(folder: Path) -> bool:
    """Return whether the folder is a Python project.

    A `pyproject.toml` that only configures tools, such as linters, does not count.
    """
    pyproject = _read_pyproject(folder)
    return (folder / "setup.py").is_file() or "project" in pyproject or "build-system" in pyproject


def look_up(table: Any, *keys: str) -> Any:
    """Return a value from nested TOML tables, or None if it is not there."""
    for key in keys:
        table = table.get(key) if isinstance(table, dict) else None
    return table


def read_metadata(folder: Path) -> Metadata:
    pyproject = _read_pyproject(folder)
    project_table = _get_table(pyproject, "project")
    build_system = _get_table(pyproject, "build-system")
    setup_cfg = _read_setup_cfg(folder)
    setup_py = read_setup_py(folder, _own_backend_module(folder, build_system))
    pkg_info = HeaderParser().parsestr(read_text(folder / "PKG-INFO"))

    def read_field(pyproject_key: str, setuptools_key: str, pkg_info_key: str) -> list[str]:
        """Return a field's values from the first file that sets it."""
        return _to_strings(
            project_table.get(pyproject_key)
            or setup_py.arguments.get(setuptools_key)
            or setup_cfg.get(setuptools_key)
            or pkg_info.get_all(pkg_info_key)
        )

    names = read_field("name", "name", "Name")
    requires_python = "".join(read_field("requires-python", "python_requires", "Requires-Python"))
    dependencies = read_field("dependencies", "install_requires", "Requires-Dist")
    return Metadata(
        name=names[0] if names else folder.resolve().name,
        backend=_backend_name(build_system, setup_py),
        requires_python=_parse_requires_python(requires_python, folder),
        classifiers=tuple(read_field("classifiers", "classifiers", "Classifier")),
        build_requires=_parse_requirements(build_system.get("requires")),
        requires=_parse_requirements(dependencies),
        setup_py=setup_py,
        tool=_get_table(pyproject, "tool"),
    )


def _read_pyproject(folder: Path) -> dict[str, Any]:
    path = folder / "pyproject.toml"
    try:
        return tomllib.loads(read_text(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UsageError(f"{path}: {error}", _FIX_BAD_FILE) from None


def _get_table(document: dict[str, Any], name: str) -> dict[str, Any]:
    table = document.get(name)
    return table if isinstance(table, dict) else {}


def _read_setup_cfg(folder: Path) -> dict[str, str]:
    """Return the keys of the `metadata` and `options` sections together."""
    path = folder / "setup.cfg"
    parser = configparser.ConfigParser(interpolation=None)
    try:
        parser.read_string(read_text(path), str(path))
    except configparser.Error as error:
        raise UsageError(str(error), _FIX_BAD_FILE) from None
    values: dict[str, str] = {}
    for section in ("metadata", "options"):
        if section in parser:
            values.update(parser[section])
    return values


def _to_strings(value: object) -> list[str]:
    """Convert a list, or text with one item on each line, to a list of non-empty strings."""
    if isinstance(value, str):
        value = value.splitlines()
    if not isinstance(value, list | tuple):
        return []
    stripped = [item.strip() for item in value if isinstance(item, str)]
    return [item for item in stripped if item]


def _backend_name(build_system: dict[str, Any], setup_py: SetupPy) -> str:
    if "backend-path" in build_system:
        # A project's own backend often only wraps a well-known one.
        for module, name in _BACKEND_BY_MODULE.items():
            if module in setup_py.imports:
                return name
    entry_point = str(build_system.get("build-backend", "setuptools"))
    module = entry_point.partition(":")[0].partition(".")[0]
    return _BACKEND_BY_MODULE.get(module, module)


def _own_backend_module(folder: Path, build_system: dict[str, Any]) -> Path | None:
    """Return the file of a build backend that is part of the project."""
    parts = str(build_system.get("build-backend")).partition(":")[0].split(".")
    for entry in _to_strings(build_system.get("backend-path")):
        stem = folder.joinpath(entry, *parts)
        for path in (Path(f"{stem}.py"), stem / "__init__.py"):
            if path.is_file():
                return path
    return None


def _parse_requires_python(text: str, folder: Path) -> SpecifierSet:
    try:
        return SpecifierSet(text)
    except InvalidSpecifier:
        message = f"{folder} requires Python {text!r}, which is no version specifier"
        raise UsageError(message, "write a specifier such as >=3.10") from None


def _parse_requirements(texts: object) -> tuple[Requirement, ...]:
    if not isinstance(texts, list):
        return ()
    requirements = []
    for text in texts:
        # Skip an invalid requirement. The project's build backend will report it.
        with suppress(InvalidRequirement):
            requirements.append(Requirement(str(text)))
    return tuple(requirements)
