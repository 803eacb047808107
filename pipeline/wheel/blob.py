"""Read a binary file safely, when the offsets and sizes in it cannot be trusted."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any

MAX_READ_SIZE = 96 << 20


class Damaged(Exception):
    """The bytes do not follow their format. The message says what is wrong."""


@dataclass(frozen=True)
class Blob:
    """A range of bytes in an open file. A read outside the range raises Damaged.

    Offsets count from the start of the range. `what` names the data in the error message.
    """

    file: IO[bytes]
    start: int
    size: int

    def check_range(self, offset: int, size: int, what: str) -> None:
        if offset < 0 or size < 0 or offset + size > self.size:
            raise Damaged(f"{what} runs past the end")

    def part(self, offset: int, size: int, what: str) -> "Blob":
        """Return a smaller range, without reading it."""
        self.check_range(offset, size, what)
        return Blob(self.file, self.start + offset, size)

    def read(self, offset: int, size: int, what: str) -> bytes:
        self.check_range(offset, size, what)
        if size > MAX_READ_SIZE:
            raise Damaged(f"{what} is over the limit of {MAX_READ_SIZE >> 20} MiB")
        self.file.seek(self.start + offset)
        return self.file.read(size)

    def peek(self, offset: int, size: int) -> bytes:
        """Read `size` bytes, or fewer if the range ends first."""
        return self.read(offset, min(size, self.size - offset), "data")

    def unpack(self, layout: str, offset: int, what: str) -> tuple[Any, ...]:
        """Read one record. `layout` is a `struct` format."""
        data = self.read(offset, struct.calcsize(layout), what)
        return struct.unpack(layout, data)

    def unpack_table(
        self, layout: str, offset: int, count: int, what: str
    ) -> Iterator[tuple[Any, ...]]:
        """Read `count` records that follow one another."""
        data = self.read(offset, count * struct.calcsize(layout), what)
        return struct.iter_unpack(layout, data)

    def chunks(self, size: int) -> Iterator[bytes]:
        """Yield the whole range in pieces of `size` bytes."""
        for offset in range(0, self.size, size):
            yield self.peek(offset, size)


class StringTable:
    """A table of NUL-terminated names. A name is looked up by its offset."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        # Names may overlap, so a small table could produce a huge amount of text. Limit the total.
        self._bytes_left = 4 * len(data) + (1 << 20)

    def __getitem__(self, offset: int) -> str:
        end = self._data.find(0, min(offset, len(self._data)))
        self._bytes_left -= end - offset + 1
        if end < 0 or self._bytes_left < 0:
            raise Damaged("a name lies outside its string table")
        return self._data[offset:end].decode(errors="replace")
