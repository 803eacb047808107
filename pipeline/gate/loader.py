"""Where the dynamic loader would look for a binary's libraries, once the wheel is installed."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from pipeline.wheel.facts import Binary

_LARGE = 8
_OWN_FOLDER = re.compile(r"(\$ORIGIN|\$\{ORIGIN\}|@loader_path|@executable_path)(?=/|$)")


def anchored(binary: Binary, path: str) -> str | None:
    """From site-packages: a path that starts at the binary's own folder. None for any other."""
    match = _OWN_FOLDER.match(path)
    if not match or path.startswith("$") != (binary.format == "elf"):
        return None
    return posixpath.normpath(f"./{posixpath.dirname(binary.installed)}/{path[match.end() :]}")


class Loader:
    """For binaries of one format and machine."""

    def __init__(self, binaries: Sequence[Binary]) -> None:
        self._count = len(binaries)
        self.is_large = self._count >= _LARGE
        self._at = {binary.installed: binary for binary in binaries}
        self._named: dict[str, list[Binary]] = defaultdict(list)
        self._users: dict[str, list[Binary]] = defaultdict(list)
        self._scopes: dict[str, list[Binary]] = {}
        self._exports: dict[str, frozenset[str]] = {}
        for binary in binaries:
            for name in _names(binary):
                self._named[name].append(binary)
            for needed in binary.needed:
                self._users[posixpath.basename(needed)].append(binary)

    def named(self, needed: str) -> list[Binary]:
        """The wheel's libraries of that name, wherever they are."""
        return self._named.get(posixpath.basename(needed), [])

    def users(self, binary: Binary) -> list[Binary]:
        """All that load it, directly or not."""
        found = {binary.path: binary}
        queue = [binary]
        for current in queue:
            for user in (user for name in _names(current) for user in self._users.get(name, ())):
                if user.path not in found:
                    found[user.path] = user
                    queue.append(user)
        return queue[1:]

    def few_need(self, needed: str) -> bool:
        return 2 * len(self._users[posixpath.basename(needed)]) <= self._count

    def is_side_part(self, binary: Binary) -> bool:
        """Whether it is in a large package, and no import of a module would load it."""
        return self.is_large and not any(each.is_module for each in (binary, *self.users(binary)))

    def is_plug_in(self, binary: Binary, needed: str) -> bool:
        """Whether it is a side part, and most of the package does without that library."""
        return self.few_need(needed) and self.is_side_part(binary)

    def closure(self, binary: Binary) -> list[Binary]:
        """It, and all in the wheel that it loads."""
        found = {binary.path: binary}
        queue = [binary]
        for current in queue:
            for each in (each for name in current.needed for each in self.named(name)):
                if each.path not in found:
                    found[each.path] = each
                    queue.append(each)
        return queue

    def scope(self, binary: Binary) -> list[Binary]:
        """The wheel's binaries that may be loaded with it, and so may define its symbols."""
        if binary.path not in self._scopes:
            tops = (binary, *self.users(binary))
            found = {each.path: each for top in tops for each in self.closure(top)}
            self._scopes[binary.path] = list(found.values())
        return self._scopes[binary.path]

    def outside(self, binary: Binary) -> set[str]:
        """The libraries that are loaded with it, and that are not in the wheel.

        A library of the project's that no module or program loads is opened by its path, alone.
        """
        vendored = ".libs/" in binary.path
        has_host = vendored or any(each.is_module or each.executable for each in self.users(binary))
        loaded = self.scope(binary) if has_host else self.closure(binary)
        needed = {name for each in loaded for name in each.needed}
        return {name for name in needed if not self.named(name)}

    def not_defined_by(self, library: Binary, symbols: list[str]) -> list[str]:
        if symbols and library.path not in self._exports:
            self._exports[library.path] = frozenset(library.exports.split("\n"))
        return [symbol for symbol in symbols if symbol not in self._exports[library.path]]

    def folders(self, binary: Binary, needed: str) -> Iterator[str]:
        """Where it is looked for: by the binary, and by any that hand their path down to it.

        A binary that has a RUNPATH takes no path from another.
        """
        yield from _folders(binary)
        for user in self.users(binary):
            if (user.inherited and binary.inherited) or needed in user.needed:
                yield from _folders(user)

    def find(self, binary: Binary, needed: str) -> Binary | None:
        if direct := anchored(binary, needed):
            return self._at.get(direct)
        name = needed.removeprefix("@rpath/")
        if name == needed and (binary.format == "macho" or "/" in needed):
            return None
        folders = self.folders(binary, needed) if self.named(needed) else ()
        paths = (posixpath.normpath(f"{folder}/{name}") for folder in folders)
        return next((self._at[path] for path in paths if path in self._at), None)


def _names(binary: Binary) -> list[str]:
    return list(dict.fromkeys((binary.name, posixpath.basename(binary.soname or binary.name))))


def _folders(binary: Binary) -> list[str]:
    return [folder for entry in binary.search if (folder := anchored(binary, entry))]
