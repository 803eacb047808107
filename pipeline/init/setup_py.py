"""Read facts from a project's `setup.py` by parsing it. The file is never run."""

import ast
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pipeline.init.text import read_text

# Tells a module that helps with the build from one that setup.py imports for its version.
_BUILD_CODE = re.compile(r"(?i)setuptools|distutils|cpp_extension|cmake|nvcc")


@dataclass(frozen=True)
class SetupPy:
    """The facts that can be read from a `setup.py` without running it."""

    arguments: dict[str, object]
    """The keyword arguments of `setup()`. The value is None if it is not a constant."""
    imports: frozenset[str]
    """The top-level modules that the file imports."""
    extensions: tuple[str, ...]
    """The names of the extension modules that the file defines."""
    tree: ast.Module


def read_setup_py(folder: Path, backend_module: Path | None) -> SetupPy:
    """Read `setup.py`, the project's own backend and the build code they import, as one file."""
    tree = ast.Module(body=[], type_ignores=[])
    waiting = [folder / "setup.py", *filter(None, [backend_module])]
    seen = set(waiting)
    while waiting:
        path = waiting.pop()
        module = _parse(path)
        tree.body += module.body
        for imported in _local_modules(module, path, folder):
            if imported not in seen and _BUILD_CODE.search(read_text(imported)):
                seen.add(imported)
                waiting.append(imported)
    return SetupPy(
        arguments=_setup_arguments(tree),
        imports=frozenset(name.partition(".")[0] for name in _imported_modules(tree)),
        extensions=tuple(_extension_names(tree)),
        tree=tree,
    )


def _parse(path: Path) -> ast.Module:
    try:
        with warnings.catch_warnings(action="ignore"):  # Such as "invalid escape sequence".
            return ast.parse(read_text(path))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        # The file may be written for a newer Python than ours, so treat it as empty.
        return ast.parse("")


def _local_modules(module: ast.Module, path: Path, folder: Path) -> Iterator[Path]:
    """Yield the files in the project that the module at `path` imports."""
    for node in ast.walk(module):
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        names = [alias.name for alias in node.names]
        base = folder
        if isinstance(node, ast.ImportFrom):
            parent = node.module or ""
            names = [parent, *(f"{parent}.{name}" for name in names)]
            if node.level:
                base = path.parent.joinpath(*[".."] * (node.level - 1)).resolve()
        for name in names:
            stem = base.joinpath(*name.split("."))
            yield from filter(Path.is_file, [Path(f"{stem}.py"), stem / "__init__.py"])


def _setup_arguments(tree: ast.Module) -> dict[str, object]:
    arguments = {}
    for call in _find_calls(tree, "setup"):
        for keyword in call.keywords:
            if keyword.arg:  # It is None for **kwargs.
                arguments[keyword.arg] = _constant_value(tree, keyword.value)
    return arguments


def _extension_names(tree: ast.Module) -> Iterator[str]:
    for call in _find_calls(tree, "Extension"):
        # The name is the first argument, or is given as name=.
        keyword_values = [keyword.value for keyword in call.keywords if keyword.arg == "name"]
        for node in call.args[:1] + keyword_values:
            name = _constant_value(tree, node)
            if isinstance(name, str):
                yield name


def _imported_modules(tree: ast.Module) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and node.level == 0:
            yield node.module


def _find_calls(tree: ast.Module, name_suffix: str) -> Iterator[ast.Call]:
    """Yield each call to a function whose name ends with `name_suffix`."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and ast.unparse(node.func).endswith(name_suffix):
            yield node


def _constant_value(tree: ast.Module, node: ast.expr) -> object:
    """Return the value of a literal, or of a top-level variable set to one. Otherwise, None."""
    for statement in tree.body:
        if not isinstance(node, ast.Name):
            break
        if isinstance(statement, ast.Assign) and ast.unparse(statement.targets[0]) == node.id:
            node = statement.value
    try:
        return ast.literal_eval(node)
    except (ValueError, TypeError):
        return None
