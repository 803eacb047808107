"""Evaluate the condition of a CMake `if`."""

import operator
import os
import re
from collections.abc import Callable, Sequence

from pipeline.init.cmake.syntax import Argument

_TRUE = re.compile(r"(?i)on|yes|true|y|0*[1-9]\d*")
_FALSE = re.compile(r"(?i)|0|off|no|false|n|ignore|(.*-)?notfound")
_ORDERINGS = {
    "LESS": operator.lt,
    "LESS_EQUAL": operator.le,
    "EQUAL": operator.eq,
    "GREATER_EQUAL": operator.ge,
    "GREATER": operator.gt,
}


def is_on(value: str | None) -> bool:
    """Return whether CMake takes a variable with this value as true."""
    return not _FALSE.fullmatch(value or "")


class Condition:
    """`look_up` gives a variable's value or None. `exists` answers `TARGET` and `COMMAND`."""

    def __init__(self, look_up: Callable[[str], str | None], exists: Callable[[str], bool]) -> None:
        self._look_up = look_up
        self._exists = exists

    def holds(self, arguments: Sequence[Argument]) -> bool:
        terms = self._without_parentheses(arguments)
        # CMake gives AND and OR the same precedence, and evaluates both sides.
        result = True
        joiner = "AND"
        clause: list[Argument] = []
        for term in [*terms, Argument("AND")]:
            if term.quoted or term.text not in ("AND", "OR"):
                clause.append(term)
                continue
            value = self._clause_holds(clause)
            result = (result and value) if joiner == "AND" else (result or value)
            joiner = term.text
            clause = []
        return result

    def _without_parentheses(self, arguments: Sequence[Argument]) -> list[Argument]:
        groups: list[list[Argument]] = [[]]
        for argument in arguments:
            if argument == Argument("("):
                groups.append([])
            elif argument == Argument(")") and len(groups) > 1:
                value = self.holds(groups.pop())
                groups[-1].append(Argument("1" if value else "0"))
            else:
                groups[-1].append(argument)
        return groups[0]

    def _clause_holds(self, clause: Sequence[Argument]) -> bool:
        match clause:
            case [Argument("NOT"), *rest]:
                return not self._clause_holds(rest)
            case [Argument(text, quoted)]:
                if quoted or _TRUE.fullmatch(text) or _FALSE.fullmatch(text):
                    return bool(_TRUE.fullmatch(text))
                return is_on(self._look_up(text))
            case [Argument("DEFINED"), name]:
                return self._look_up(name.text) is not None
            case [Argument("EXISTS" | "IS_DIRECTORY"), path]:
                return os.path.lexists(path.text)
            case [Argument("TARGET" | "COMMAND"), name]:
                return self._exists(name.text)
            case [left, Argument(comparison), right]:
                return _compare(self._value(left), comparison, self._value(right))
        return False

    def _value(self, argument: Argument) -> str:
        value = None if argument.quoted else self._look_up(argument.text)
        return argument.text if value is None else value


def _compare(left: str, comparison: str, right: str) -> bool:
    if comparison == "STREQUAL":
        return left == right
    if comparison == "IN_LIST":
        return left in right.split(";")
    if comparison == "MATCHES":
        try:
            # Python warns about `[[`, which is plain in CMake's patterns.
            return bool(re.search(right.replace("[[", r"[\["), left))
        except re.error:
            return False
    ordering = _ORDERINGS.get(comparison.removeprefix("VERSION_"))
    if ordering is None or not left[:1].isdigit() or not right[:1].isdigit():
        return False
    return bool(ordering(_version_numbers(left), _version_numbers(right)))


def _version_numbers(text: str) -> list[int]:
    numbers = [int(digits) for digits in re.findall(r"\d+", text)]
    return [*numbers, 0, 0, 0][:4]
