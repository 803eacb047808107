"""Parse a CMake file into commands, with the body of each `if`, loop and function nested in it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

_TOKEN = re.compile(
    r"""
      (?P<comment> \#\[(?P<a>=*)\[.*?\](?P=a)\] | \#[^\n]* )
    | \[(?P<b>=*)\[ (?P<bracket>.*?) \](?P=b)\]
    | " (?P<quoted> (?:[^"\\]|\\.)*+ ) "
    | (?P<word> [()] | (?:[^\s()\#"\\]|\\.) (?:[^\s()\#"\\]|\\.|"[^"\n]*")*+ )
    """,
    re.VERBOSE | re.DOTALL,
)
_BLOCKS = {"if", "foreach", "while", "function", "macro"}


@dataclass(frozen=True)
class Argument:
    text: str
    quoted: bool = False


@dataclass
class Command:
    name: str
    """In lower case."""
    arguments: list[Argument]
    body: list["Command"] = field(default_factory=list)
    branches: list["Command"] = field(default_factory=list)
    """The `elseif` and `else` commands of an `if`."""


def parse_cmake(text: str) -> list[Command]:
    top = Command("", [])
    open_blocks = [top]
    for command in _flat_commands(text):
        block = open_blocks[-1]
        if command.name in ("elseif", "else") and block.name == "if":
            block.branches.append(command)
        elif command.name == f"end{block.name}" and block is not top:
            open_blocks.pop()
        else:
            branch = block.branches[-1] if block.branches else block
            branch.body.append(command)
            if command.name in _BLOCKS:
                open_blocks.append(command)
    return top.body


def _flat_commands(text: str) -> Iterator[Command]:
    name = ""
    arguments: list[Argument] = []
    depth = 0
    for token in _TOKEN.finditer(text):
        word = token["word"]
        if token["comment"]:
            continue
        if depth == 0:
            if word == "(":
                depth = 1
                arguments = []
            else:
                name = (word or "").lower()
            continue

        if word == "(":
            depth += 1
        elif word == ")":
            depth -= 1
        if depth == 0:
            yield Command(name, arguments)
        elif word:
            arguments.append(Argument(word))
        else:
            arguments.append(Argument(token["quoted"] or token["bracket"] or "", quoted=True))
