"""Reading a binary whose offsets and sizes cannot be trusted."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any

LARGEST_READ = 96 << 20


class Damaged(Exception):
    """The bytes are not what their format says. The message says how."""


@dataclass(frozen=True)
class Blob:
    """A stretch of an open file."""

    file: IO[bytes]
    start: int
    size: int

    def part(self, offset: int, size: int, what: str) -> "Blob":
        self._check(offset, size, what)
        return Blob(self.file, self.start + offset, size)

    def read(self, offset: int, size: int, what: str) -> bytes:
        self._check(offset, size, what)
        if size > LARGEST_READ:
            raise Damaged(f"{what} is over the limit of {LARGEST_READ >> 20} MiB")
        self.file.seek(self.start + offset)
        return self.file.read(size)

    def peek(self, offset: int, size: int) -> bytes:
        """Up to `size` bytes: fewer near the end."""
        return self.read(offset, min(size, self.size - offset), "data")

    def unpack(self, layout: str, offset: int, what: str) -> tuple[Any, ...]:
        return struct.unpack(layout, self.read(offset, struct.calcsize(layout), what))

    def table(self, layout: str, offset: int, count: int, what: str) -> Iterator[tuple[Any, ...]]:
        return struct.iter_unpack(layout, self.read(offset, count * struct.calcsize(layout), what))

    def chunks(self, size: int) -> Iterator[bytes]:
        return (self.peek(offset, size) for offset in range(0, self.size, size))

    def _check(self, offset: int, size: int, what: str) -> None:
        if offset < 0 or size < 0 or offset + size > self.size:
            raise Damaged(f"{what} runs past the end")


class Strings:
    """A table of NUL-terminated names."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        # Names may share their tails, so a small table could otherwise yield endless text.
        self._budget = 4 * len(data) + (1 << 20)

    def __getitem__(self, offset: int) -> str:
        end = self._data.find(0, min(offset, len(self._data)))
        self._budget -= end - offset + 1
        if end < 0 or self._budget < 0:
            raise Damaged("a name lies outside its string table")
        return self._data[offset:end].decode(errors="replace")
