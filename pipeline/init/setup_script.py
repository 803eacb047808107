"""Work out which parts of a `setup.py` would run with given variables, without running it."""

import ast
import operator
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

HAS_GPU = "torch.cuda.is_available()"
"""Give this as if it were a variable, to say whether the machine has a GPU: "1" or ""."""

_READS_VARIABLE = re.compile(r"(?i)getenv$|environ\.get$|(?<![a-z])env(?![a-z])\w*$|get_?env\w*$")
_COMPARISONS: dict[type, Callable[[Any, Any], object]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.Gt: operator.gt,
    ast.In: lambda item, items: item in items,
    ast.NotIn: lambda item, items: item not in items,
}
_CONVERSIONS: dict[str, Callable[[Any], object]] = {"int": int, "bool": bool, "str": str}
_CONVERSIONS["strtobool"] = lambda text: text.lower() in ("1", "true", "on", "yes")
_UNKNOWN = object()
_IS_FOR_AMD = re.compile(r"(?i)(is|use|with)_(rocm|hip)(_pytorch)?")
# The recipe's archs are always in these variables.
GIVEN_VARIABLES = {"TORCH_CUDA_ARCH_LIST": "8.9", "CUDAARCHS": "89", "CUDA_HOME": "cuda"}
# The values of these expressions in a Linux build with CUDA.
_KNOWN = {
    "sys.platform": "linux",
    "os.name": "posix",
    "platform.system()": "Linux",
    "torch.version.hip": None,
}


@dataclass(frozen=True)
class Change:
    """The code that starts and stops running when the variables change."""

    gained: str
    lost: str


class Script:
    """Evaluates a script's conditions as far as constants and environment variables decide them."""

    def __init__(self, tree: ast.Module) -> None:
        self._tree = tree
        self._assigned: dict[str, list[ast.expr]] = {}
        self._functions: dict[str, ast.FunctionDef] = {}
        self.variables: dict[str, None] = {}
        for node in ast.walk(tree):
            if isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign) and node.value:
                target = node.targets[0] if isinstance(node, ast.Assign) else node.target
                self._assigned.setdefault(ast.unparse(target), []).append(node.value)
            elif isinstance(node, ast.FunctionDef):
                self._functions[node.name] = node
            if name := _variable_name(node):
                self.variables[name] = None
        # A name in a top-level assignment can only have a value from an earlier line.
        self._top_level_names: set[ast.AST] = set()
        for statement in tree.body:
            if isinstance(statement, ast.Assign):
                self._top_level_names.update(ast.walk(statement.value))

    def values_to_try(self, name: str) -> list[str]:
        """List the texts that the variable is compared with, then the usual values."""
        values = []
        for node in ast.walk(self._tree):
            if isinstance(node, ast.Compare) and self._depends_on(node.left, name):
                for part in ast.walk(node.comparators[0]):
                    if isinstance(part, ast.Constant) and isinstance(part.value, str):
                        values.append(part.value)
        values.sort(key=lambda value: value.lower() != "cuda")
        return [value for value in dict.fromkeys([*values, "1", "0"]) if value]

    def _depends_on(self, node: ast.expr, name: str) -> bool:
        return bool(self._value(node, {name: "one"}) != self._value(node, {name: "other"}))

    def change(self, old: Mapping[str, str], new: Mapping[str, str]) -> Change:
        gained: list[ast.AST] = []
        lost: list[ast.AST] = []
        for test, body, otherwise in _branches(self._tree):
            before = self._truth(test, old)
            after = self._truth(test, new)
            if before == after:
                continue
            if after is True or before is False:
                gained += body
                lost += otherwise
            else:
                gained += otherwise
                lost += body
        return Change(self._code(gained, new), self._code(lost, old))

    def code_that_may_run(self, env: Mapping[str, str]) -> str:
        """Return the script without the branches that the variables rule out."""
        return self._code(self._tree.body, env)

    def _code(self, nodes: Sequence[ast.AST], env: Mapping[str, str]) -> str:
        lines = []
        for node in nodes:
            if isinstance(node, ast.If):
                truth = self._truth(node.test, env)
                if truth is not False:
                    lines.append(self._code(node.body, env))
                if truth is not True:
                    lines.append(self._code(node.orelse, env))
                elif isinstance(node.body[-1], ast.Return):
                    break
            elif isinstance(node, ast.FunctionDef | ast.ClassDef | ast.For | ast.With):
                lines.append(self._code(node.body, env))
            elif isinstance(node, ast.Try):
                lines.append(self._code([*node.body, *node.orelse], env))
            elif isinstance(node, ast.Raise):
                lines.append("raise")
            elif not isinstance(node, ast.Import | ast.ImportFrom) and not _is_message(node):
                lines.append(ast.unparse(node))
        return "\n".join(filter(None, lines))

    def _truth(self, node: ast.expr, env: Mapping[str, str], depth: int = 0) -> bool | None:
        value = self._value(node, env, depth)
        return None if value is _UNKNOWN else bool(value)

    def _value(self, node: ast.expr, env: Mapping[str, str], depth: int = 0) -> Any:
        if depth > 12:  # A name can be defined by itself.
            return _UNKNOWN
        try:
            return self._evaluate(node, env, depth + 1)
        except (TypeError, ValueError, AttributeError):
            return _UNKNOWN

    def _evaluate(self, node: ast.expr, env: Mapping[str, str], depth: int) -> Any:
        def value(part: ast.expr) -> Any:
            result = self._value(part, env, depth)
            if result is _UNKNOWN:
                raise ValueError
            return result

        if name := _variable_name(node):
            given = {**GIVEN_VARIABLES, **env}.get(name)
            if isinstance(node, ast.Compare):
                return (given is not None) == isinstance(node.ops[0], ast.In)
            if given is None and isinstance(node, ast.Call):
                defaults = node.args[1:] + [keyword.value for keyword in node.keywords]
                given = value(defaults[0]) if defaults else None
            if isinstance(node, ast.Call) and not re.search(r"getenv$|\.get$", _callee(node)):
                # The project's own helper, such as check_env_flag("USE_CUDA").
                return _CONVERSIONS["strtobool"](str(given))
            return given

        if isinstance(node, ast.Attribute | ast.Call):
            text = ast.unparse(node)
            if text in _KNOWN:
                return _KNOWN[text]
            if text == HAS_GPU and HAS_GPU in env:
                return bool(env[HAS_GPU])

        match node:
            case ast.Name(id=name) if _IS_FOR_AMD.fullmatch(name):
                return False
            case ast.Name(id=name):
                assigned = self._assigned.get(name, [])
                if node in self._top_level_names:
                    assigned = [part for part in assigned if part.lineno < node.lineno]
                return value(assigned[0]) if len(assigned) == 1 else _UNKNOWN
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return not value(operand)
            case ast.BoolOp(op=op, values=parts):
                deciding = isinstance(op, ast.Or)
                truths = [self._truth(part, env, depth) for part in parts]
                if deciding in truths:
                    return deciding
                return _UNKNOWN if None in truths else not deciding
            case ast.IfExp(test=test, body=body, orelse=otherwise):
                return value(body if value(test) else otherwise)
            case ast.Compare(left=left, ops=[op], comparators=[right]) if type(op) in _COMPARISONS:
                return _COMPARISONS[type(op)](value(left), value(right))
            case ast.Call(
                func=ast.Attribute(value=owner, attr="lower" | "upper" | "strip" as attr)
            ):
                return getattr(value(owner), attr)()
            case ast.Call(func=ast.Name(id=name), args=[argument]) if name in _CONVERSIONS:
                return _CONVERSIONS[name](value(argument))
            case ast.Call(func=ast.Name(id=name), args=[]) if name in self._functions:
                body_of_function = self._functions[name].body
                statements = [part for part in body_of_function if not _is_message(part)]
                match statements:
                    case [ast.Return(value=ast.expr() as result)]:
                        return value(result)
        return ast.literal_eval(node)


def _callee(node: ast.Call) -> str:
    return ast.unparse(node.func)


def _variable_name(node: ast.AST) -> str | None:
    """Return the name of the environment variable that this expression reads, if it reads one."""
    match node:
        case ast.Call(args=[ast.Constant(value=str(name)), *_]):
            reads = bool(_READS_VARIABLE.search(_callee(node)))
        case ast.Subscript(value=source, slice=ast.Constant(value=str(name)), ctx=ast.Load()):
            reads = ast.unparse(source).endswith("environ")
        case ast.Compare(left=ast.Constant(value=str(name)), comparators=[source]):
            reads = ast.unparse(source).endswith("environ")
        case _:
            return None
    return name if reads and re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) else None


def _is_message(node: ast.AST) -> bool:
    """Return whether the statement is only text for people, which may mention any flag."""
    match node:
        case ast.Assert() | ast.Expr(value=ast.Constant()):
            return True
        case ast.Expr(value=ast.Call() as call):
            return bool(re.search(r"print|warn|log", _callee(call)))
    return False


def _branches(tree: ast.Module) -> Iterator[tuple[ast.expr, list[ast.AST], list[ast.AST]]]:
    """Yield each condition, with the code that runs if it holds and the code that runs if not."""
    for parent in ast.walk(tree):
        if isinstance(parent, ast.IfExp):
            yield parent.test, [parent.body], [parent.orelse]
        elif isinstance(parent, ast.Assert):
            yield parent.test, [], [ast.Raise()]
        for attribute in ("body", "orelse"):
            block = getattr(parent, attribute, None)
            if not isinstance(block, list):
                continue
            for index, node in enumerate(block):
                if isinstance(node, ast.If):
                    returns = isinstance(node.body[-1], ast.Return)
                    rest = block[index + 1 :] if returns else []
                    yield node.test, [*node.body], [*node.orelse, *rest]
