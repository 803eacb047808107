"""YAML as a tree that remembers lines, and keeps every scalar as the text that was typed."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from pipeline.errors import RecipeError

MAX_BYTES = 256 * 1024
MAX_DEPTH = 32
MAX_VALUES = 50_000
# Escapes such as "\0" give these, and no path, command or variable can hold them.
_NO_TEXT = re.compile(r"[\0\ud800-\udfff]")

Where = Sequence[str | int]
"""Keys and indexes from the top of a recipe down to one value."""


@dataclass(frozen=True)
class Node:
    value: "str | list[Node] | dict[str, Node] | None"
    line: int
    weight: int = 1
    """How many values it holds, with aliases written out."""
    height: int = 0

    def plain(self) -> object:
        if isinstance(self.value, dict):
            return {name: node.plain() for name, node in self.value.items()}
        if isinstance(self.value, list):
            return [node.plain() for node in self.value]
        return self.value

    def line_of(self, where: Where) -> int:
        """The line of that value, or of the nearest thing around it that was written."""
        node = self
        for step in where:
            if isinstance(node.value, dict) and step in node.value:
                node = node.value[str(step)]
            elif isinstance(node.value, list) and isinstance(step, int) and step < len(node.value):
                node = node.value[step]
        return node.line


def parse(data: bytes, path: Path) -> Node:
    if len(data) > MAX_BYTES:
        raise RecipeError(f"{path} is over {MAX_BYTES // 1024} KiB, too large for a recipe")
    try:
        return _Reader(YAML(typ="base", pure=True).parse(data), path).document()
    except MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        problem = ", ".join(filter(None, (error.context, error.problem)))
        raise RecipeError(f"{path}:{mark.line + 1}: {problem}", _remedy(problem, data)) from None
    except AssertionError:  # the library's check of the directive
        message = f"{path}: its %YAML line names a version other than 1.1 and 1.2"
        raise RecipeError(message, "remove that line") from None
    except YAMLError as error:
        reason = str(error).splitlines()[0]
        raise RecipeError(f"{path} is not text: {reason}", "save it as UTF-8") from None


def _remedy(problem: str, data: bytes) -> str:
    if r"'\t'" in problem:
        return "indent with spaces; YAML allows no tabs there"
    if "'`'" in problem and b"```" in data:
        return "remove the ``` lines of the Markdown that this was copied from"
    if "\N{NO-BREAK SPACE}".encode() in data:
        return "the file has no-break spaces, as text copied from a web page does; retype them"
    return "check the indentation, and quote a value that holds ': ' or starts with a symbol"


class _Reader:
    def __init__(self, stream: Iterator[events.Event], path: Path) -> None:
        self.stream = stream
        self.path = path
        self.anchors: dict[str, Node] = {}

    def error(self, line: int, message: str, fix: str) -> RecipeError:
        return RecipeError(f"{self.path}:{line}: {message}", fix)

    def document(self) -> Node:
        roots = (
            self.node(event, 0) for event in self.stream if isinstance(event, events.NodeEvent)
        )
        first, *others = [root for root in roots if root.value is not None] or [Node(None, 1)]
        if others:
            raise self.error(others[0].line, "a second document", "keep one recipe in each file")
        return first

    def node(self, event: events.NodeEvent, depth: int) -> Node:
        line = event.start_mark.line + 1
        if isinstance(event, events.AliasEvent):
            if event.anchor not in self.anchors:
                fix = f"define &{event.anchor} above it, or quote a value that starts with *"
                raise self.error(line, f"*{event.anchor} refers to no anchor", fix)
            return self.anchors[event.anchor]
        if (tag := getattr(event, "tag", None)) and not tag.startswith("tag:yaml.org,2002:"):
            raise self.error(line, f"{tag} is read as a YAML tag", "quote the value")
        if isinstance(event, events.ScalarEvent):
            if _NO_TEXT.search(event.value):
                fix = "remove that escape, or use single quotes to keep the backslash"
                raise self.error(line, "a value holds a NUL or half a character", fix)
            empty = not event.style and not tag and event.value in ("", "~", "null", "Null", "NULL")
            node = Node(None if empty else event.value, line)
        else:
            node = self.collection(event, line, depth)
        if event.anchor:
            self.anchors[event.anchor] = node
        return node

    def collection(self, start: events.NodeEvent, line: int, depth: int) -> Node:
        too_deep = self.error(line, f"nested more than {MAX_DEPTH} deep", "flatten it")
        if depth > MAX_DEPTH:
            raise too_deep
        items = []
        while isinstance(event := next(self.stream), events.NodeEvent):
            items.append(self.node(event, depth + 1))
        weight = 1 + sum(item.weight for item in items)
        height = 1 + max((item.height for item in items), default=0)
        if height > MAX_DEPTH:
            raise too_deep
        if weight > MAX_VALUES:
            raise self.error(line, f"more than {MAX_VALUES} values", "use fewer aliases")
        value = self.mapping(items) if isinstance(start, events.MappingStartEvent) else items
        return Node(value, line, weight, height)

    def mapping(self, items: list[Node]) -> dict[str, Node]:
        own: dict[str, Node] = {}
        for name, node in zip(items[::2], items[1::2], strict=True):
            if not isinstance(name.value, str):
                raise self.error(name.line, "a key must be text", "quote it")
            if name.value in own:
                first = own[name.value].line
                message = f"duplicate key {name.value!r}, first given on line {first}"
                raise self.error(name.line, message, "keep one of them")
            own[name.value] = Node(node.value, name.line, node.weight, node.height)
        if merge := own.pop("<<", None):
            for base in merge.value if isinstance(merge.value, list) else [merge]:
                if not isinstance(base.value, dict):
                    raise self.error(merge.line, "<< merges mappings alone", "write <<: *anchor")
                own |= {name: node for name, node in base.value.items() if name not in own}
        return own
