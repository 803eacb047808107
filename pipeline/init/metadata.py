"""What a project declares of itself. Its `setup.py` is read, and never run."""

import ast
import configparser
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from email.parser import HeaderParser
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from pipeline.errors import UsageError

_BACKENDS = {
    "scikit_build_core": "scikit-build-core",
    "mesonpy": "meson-python",
    "py_build_cmake": "py-build-cmake",
}


@dataclass(frozen=True)
class Metadata:
    name: str
    backend: str
    requires_python: SpecifierSet
    classifiers: tuple[str, ...]
    build_requires: tuple[Requirement, ...]
    requires: tuple[Requirement, ...]
    setup_imports: frozenset[str]
    """The top-level modules that `setup.py` imports."""
    extensions: tuple[str, ...]
    """The extension modules that `setup.py` names."""


def is_project(folder: Path) -> bool:
    """A `pyproject.toml` that only configures linters makes none."""
    tables = _pyproject(folder).keys()
    return (folder / "setup.py").is_file() or bool(tables & {"project", "build-system"})


def read_text(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig", errors="replace") if path.is_file() else ""


def read_metadata(folder: Path) -> Metadata:
    pyproject = _pyproject(folder)
    project, system = (_table(pyproject, name) for name in ("project", "build-system"))
    config = _setup_cfg(folder)
    tree = _setup_py(folder)
    setup = dict(_setup_arguments(tree))
    sdist = HeaderParser().parsestr(read_text(folder / "PKG-INFO"))

    def declared(modern: str, legacy: str, header: str) -> list[str]:
        """A field's values, from the first place that has it."""
        value = project.get(modern) or setup.get(legacy) or config.get(legacy)
        value = value or sdist.get_all(header)
        values = value.splitlines() if isinstance(value, str) else value
        listed = values if isinstance(values, list | tuple) else []
        return [each.strip() for each in listed if isinstance(each, str) and each.strip()]

    pythons = "".join(declared("requires-python", "python_requires", "Requires-Python"))
    try:
        requires_python = SpecifierSet(pythons)
    except InvalidSpecifier:
        message = f"{folder} requires Python {pythons!r}, which is no version specifier"
        raise UsageError(message, "write one such as >=3.10") from None
    backend = str(system.get("build-backend", "setuptools")).partition(".")[0].partition(":")[0]
    return Metadata(
        name=next(iter(declared("name", "name", "Name")), folder.resolve().name),
        backend=_BACKENDS.get(backend, backend),
        requires_python=requires_python,
        classifiers=tuple(declared("classifiers", "classifiers", "Classifier")),
        build_requires=tuple(_requirements(system.get("requires"))),
        requires=tuple(
            _requirements(declared("dependencies", "install_requires", "Requires-Dist"))
        ),
        setup_imports=frozenset(name.partition(".")[0] for name in _imports(tree)),
        extensions=tuple(_extensions(tree)),
    )


def _table(document: dict[str, Any], name: str) -> dict[str, Any]:
    table = document.get(name)
    return table if isinstance(table, dict) else {}


def _pyproject(folder: Path) -> dict[str, Any]:
    path = folder / "pyproject.toml"
    try:
        return tomllib.loads(read_text(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UsageError(f"{path}: {error}", "correct it, then run pipeline init again") from None


def _setup_cfg(folder: Path) -> dict[str, str]:
    parser = configparser.ConfigParser(interpolation=None)
    try:
        parser.read_string(read_text(folder / "setup.cfg"), str(folder / "setup.cfg"))
    except configparser.Error as error:
        raise UsageError(str(error), "correct it, then run pipeline init again") from None
    sections = (parser[name] for name in ("metadata", "options") if name in parser)
    return {name: value for section in sections for name, value in section.items()}


def _setup_py(folder: Path) -> ast.Module:
    try:
        return ast.parse(read_text(folder / "setup.py"))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        # It may be written for a newer Python than the one that this runs on.
        return ast.parse("")


def _calls(tree: ast.Module, ending: str) -> Iterator[ast.Call]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and ast.unparse(node.func).endswith(ending):
            yield node


def _constant(tree: ast.Module, node: ast.expr) -> object:
    """The value of a literal, or of a name that the top of the file gives one."""
    for statement in tree.body:
        if isinstance(statement, ast.Assign) and ast.unparse(statement.targets[0]) == getattr(
            node, "id", None
        ):
            node = statement.value
    try:
        return ast.literal_eval(node)
    except (ValueError, TypeError):
        return None


def _setup_arguments(tree: ast.Module) -> Iterator[tuple[str | None, object]]:
    for call in _calls(tree, "setup"):
        yield from ((each.arg, _constant(tree, each.value)) for each in call.keywords)


def _extensions(tree: ast.Module) -> Iterator[str]:
    for call in _calls(tree, "Extension"):
        for node in [*call.args[:1], *(each.value for each in call.keywords if each.arg == "name")]:
            if isinstance(name := _constant(tree, node), str):
                yield name


def _imports(tree: ast.Module) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module


def _requirements(texts: object) -> Iterator[Requirement]:
    for text in texts if isinstance(texts, list) else []:
        try:
            yield Requirement(str(text))
        except InvalidRequirement:
            continue  # the project's own backend reports it
