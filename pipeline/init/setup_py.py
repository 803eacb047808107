"""Read facts from a project's `setup.py` by parsing it. The file is never run."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass


@dataclass(frozen=True)
class SetupPy:
    """The facts that can be read from a `setup.py` without running it."""

    arguments: dict[str, object]
    """The keyword arguments of `setup()`. The value is None if it is not a constant."""
    imports: frozenset[str]
    """The top-level modules that the file imports."""
    extensions: tuple[str, ...]
    """The names of the extension modules that the file defines."""
    strings: tuple[str, ...]
    """Every string constant in the file."""
    tree: ast.Module


def parse_setup_py(text: str) -> SetupPy:
    try:
        tree = ast.parse(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        # The file may be written for a newer Python than ours, so treat it as empty.
        tree = ast.parse("")
    return SetupPy(
        arguments=_setup_arguments(tree),
        imports=frozenset(name.partition(".")[0] for name in _imported_modules(tree)),
        extensions=tuple(_extension_names(tree)),
        strings=tuple(_strings(tree)),
        tree=tree,
    )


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


def _strings(tree: ast.Module) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.value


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
