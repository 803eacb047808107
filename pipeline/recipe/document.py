"""Parse YAML into a tree that has line numbers and keeps every scalar as text."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from pipeline.errors import RecipeError

MAX_BYTES = 256 * 1024
MAX_DEPTH = 32
MAX_VALUES = 50_000

# YAML escapes such as "\0" produce these characters. No path, command or variable can hold them.
_INVALID_CHARACTER = re.compile(r"[\0\ud800-\udfff]")
_NULL_SPELLINGS = ("", "~", "null", "Null", "NULL")
_STANDARD_TAG_PREFIX = "tag:yaml.org,2002:"

KeyPath = Sequence[str | int]
"""The keys and list indexes that lead from the top of a recipe to one value."""


@dataclass(frozen=True)
class Node:
    """A YAML value with its line number. A value in a mapping has the line of its key."""

    value: "str | list[Node] | dict[str, Node] | None"
    line: int
    value_count: int = 1
    """The number of values in this node, itself included, after aliases are expanded."""
    height: int = 0
    """The number of levels of lists and mappings in this node. It is 0 for a scalar."""

    def to_python(self) -> object:
        """Return the value as ordinary dicts, lists and strings."""
        if isinstance(self.value, dict):
            return {key: node.to_python() for key, node in self.value.items()}
        if isinstance(self.value, list):
            return [node.to_python() for node in self.value]
        return self.value

    def find_line(self, where: KeyPath) -> int:
        """Return the line of the value at `where`, or of its nearest parent if it is missing."""
        node = self
        for step in where:
            if isinstance(node.value, dict) and step in node.value:
                node = node.value[str(step)]
            elif isinstance(node.value, list) and isinstance(step, int) and step < len(node.value):
                node = node.value[step]
        return node.line


def parse_yaml(data: bytes, path: Path) -> Node:
    """Parse the contents of a recipe file. `path` is used only in error messages."""
    if len(data) > MAX_BYTES:
        raise RecipeError(f"{path} is too large for a recipe: the limit is {MAX_BYTES // 1024} KiB")
    try:
        stream = YAML(typ="base", pure=True).parse(data)
        return _TreeReader(stream, path).read_document()
    except MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        problem = ", ".join(part for part in (error.context, error.problem) if part)
        fix = _fix_for_syntax_error(problem, data)
        raise RecipeError(f"{path}:{mark.line + 1}: {problem}", fix) from None
    except AssertionError:  # ruamel.yaml checks the %YAML directive with an assert.
        message = f"{path}: the %YAML line names a version other than 1.1 or 1.2"
        raise RecipeError(message, "remove that line") from None
    except YAMLError as error:
        reason = str(error).splitlines()[0]
        raise RecipeError(f"{path} is not text: {reason}", "save it as UTF-8") from None


def _fix_for_syntax_error(problem: str, data: bytes) -> str:
    if r"'\t'" in problem:
        return "indent with spaces, because YAML does not allow tabs there"
    if "'`'" in problem and b"```" in data:
        return "remove the ``` lines, which were copied from Markdown"
    if "\N{NO-BREAK SPACE}".encode() in data:
        return "replace the no-break spaces with ordinary ones (they often come from a web page)"
    return "check the indentation, and quote any value that contains ': ' or starts with a symbol"


class _TreeReader:
    """Builds a tree of nodes from the events of the YAML parser."""

    def __init__(self, stream: Iterator[events.Event], path: Path) -> None:
        self._stream = stream
        self._path = path
        self._anchors: dict[str, Node] = {}

    def read_document(self) -> Node:
        """Read the file's only document. Empty documents, as after a final `---`, are skipped."""
        documents = []
        for event in self._stream:
            if isinstance(event, events.NodeEvent):
                document = self._read_node(event, depth=0)
                if document.value is not None:
                    documents.append(document)
        if len(documents) > 1:
            line = documents[1].line
            raise self._error(line, "a second document starts here", "keep one recipe in each file")
        return documents[0] if documents else Node(None, line=1)

    def _read_node(self, event: events.NodeEvent, depth: int) -> Node:
        line = event.start_mark.line + 1
        if isinstance(event, events.AliasEvent):
            return self._resolve_alias(event.anchor, line)
        tag = getattr(event, "tag", None)
        if tag and not tag.startswith(_STANDARD_TAG_PREFIX):
            raise self._error(line, f"{tag} is read as a YAML tag", "quote the value")
        if isinstance(event, events.ScalarEvent):
            node = self._read_scalar(event, line)
        else:
            node = self._read_collection(event, line, depth)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _resolve_alias(self, anchor: str, line: int) -> Node:
        if anchor not in self._anchors:
            fix = f"define &{anchor} above this line, or quote the value if it is not an alias"
            raise self._error(line, f"*{anchor} refers to no anchor", fix)
        return self._anchors[anchor]

    def _read_scalar(self, event: events.ScalarEvent, line: int) -> Node:
        if _INVALID_CHARACTER.search(event.value):
            message = "a value holds a NUL or an incomplete Unicode character"
            fix = "remove that escape, or use single quotes to keep the backslash"
            raise self._error(line, message, fix)
        is_bare = not event.style and not event.tag
        if is_bare and event.value in _NULL_SPELLINGS:
            return Node(None, line)
        return Node(event.value, line)

    def _read_collection(self, start: events.NodeEvent, line: int, depth: int) -> Node:
        self._check_depth(depth, line)
        children = []
        for event in self._stream:
            if not isinstance(event, events.NodeEvent):  # This is the end of the collection.
                break
            children.append(self._read_node(event, depth + 1))

        # Aliases can make a tree much deeper and larger than its text, so check the tree too.
        height = 1 + max((child.height for child in children), default=0)
        self._check_depth(height, line)
        value_count = 1 + sum(child.value_count for child in children)
        if value_count > MAX_VALUES:
            raise self._error(line, f"this has more than {MAX_VALUES} values", "use fewer aliases")

        if isinstance(start, events.MappingStartEvent):
            return Node(self._make_mapping(children), line, value_count, height)
        return Node(children, line, value_count, height)

    def _check_depth(self, depth: int, line: int) -> None:
        if depth > MAX_DEPTH:
            message = f"this is nested more than {MAX_DEPTH} levels deep"
            raise self._error(line, message, "use fewer levels")

    def _make_mapping(self, keys_and_values: list[Node]) -> dict[str, Node]:
        mapping: dict[str, Node] = {}
        for key, node in zip(keys_and_values[::2], keys_and_values[1::2], strict=True):
            if not isinstance(key.value, str):
                raise self._error(key.line, "a key must be text", "quote it")
            if key.value in mapping:
                first_line = mapping[key.value].line
                message = f"duplicate key {key.value!r}, first given on line {first_line}"
                raise self._error(key.line, message, "keep one of them")
            mapping[key.value] = replace(node, line=key.line)
        if "<<" in mapping:
            self._merge_into(mapping, mapping.pop("<<"))
        return mapping

    def _merge_into(self, mapping: dict[str, Node], merge: Node) -> None:
        """Apply YAML's `<<` key: add the keys that `mapping` does not have yet."""
        bases = merge.value if isinstance(merge.value, list) else [merge]
        for base in bases:
            if not isinstance(base.value, dict):
                raise self._error(merge.line, "<< can merge only mappings", "write <<: *anchor")
            for key, node in base.value.items():
                mapping.setdefault(key, node)

    def _error(self, line: int, message: str, fix: str) -> RecipeError:
        return RecipeError(f"{self._path}:{line}: {message}", fix)
