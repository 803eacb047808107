"""Predict which libraries the dynamic loader finds and loads after the wheel is installed."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from pipeline.wheel.facts import Binary

# Only a package with at least this many binaries is assumed to have optional parts.
LARGE_PACKAGE = 8
_ORIGIN = re.compile(r"(\$ORIGIN|\$\{ORIGIN\}|@loader_path|@executable_path)(?=/|$)")


def resolve_origin(binary: Binary, path: str) -> str | None:
    """Expand a path that starts with `$ORIGIN`, `@loader_path` or `@executable_path`.

    The result is relative to site-packages. Return None for any other path.
    """
    match = _ORIGIN.match(path)
    if not match:
        return None
    # ELF knows only the `$` form, and Mach-O only the `@` forms.
    if path.startswith("$") != (binary.format == "elf"):
        return None
    folder = posixpath.dirname(binary.installed)
    return posixpath.normpath(f"./{folder}/{path[match.end() :]}")


class Loader:
    """The links between a wheel's binaries. All must have the same format and machine type.

    In the methods, `needed` is a library's name as it appears in `Binary.needed`.
    """

    def __init__(self, binaries: Sequence[Binary], lib_dir: str | None = None) -> None:
        """`lib_dir` is the recipe's `repair.lib-dir`."""
        self._lib_dir = lib_dir
        self._binary_count = len(binaries)
        self.is_large_package = self._binary_count >= LARGE_PACKAGE
        self._by_installed_path = {binary.installed: binary for binary in binaries}
        self._by_name: dict[str, list[Binary]] = defaultdict(list)
        self._direct_users: dict[str, list[Binary]] = defaultdict(list)
        for binary in binaries:
            for name in _names(binary):
                self._by_name[name].append(binary)
            for needed in binary.needed:
                self._direct_users[posixpath.basename(needed)].append(binary)
        self._scope_cache: dict[str, list[Binary]] = {}
        self._exports_cache: dict[str, frozenset[str]] = {}

    def find(self, binary: Binary, needed: str) -> Binary | None:
        """Return the library in the wheel that the loader would find for `binary`, if any."""
        path = resolve_origin(binary, needed)
        if path:
            return self._by_installed_path.get(path)

        # Mach-O searches only for a name that starts with @rpath. ELF searches for a bare name.
        is_bare_elf_name = binary.format != "macho" and "/" not in needed
        is_searched_for = needed.startswith("@rpath/") or is_bare_elf_name
        if not is_searched_for or not self.libraries_named(needed):
            return None
        name = needed.removeprefix("@rpath/")
        for folder in self.search_folders(binary, needed):
            path = posixpath.normpath(f"{folder}/{name}")
            if path in self._by_installed_path:
                return self._by_installed_path[path]
        return None

    def search_folders(self, binary: Binary, needed: str) -> Iterator[str]:
        """Yield the folders in which a library is looked for, relative to site-packages."""
        yield from _own_search_folders(binary)
        for user in self.users(binary):
            # A user passes its RPATH down, but a binary that has a RUNPATH ignores it.
            inherits_path = user.inherited and binary.inherited
            # A user that needs the same library finds it first, with its own path.
            if inherits_path or needed in user.needed:
                yield from _own_search_folders(user)

    def libraries_named(self, needed: str) -> list[Binary]:
        """List the wheel's libraries that have this file name or soname, in any folder."""
        return self._by_name.get(posixpath.basename(needed), [])

    def users(self, binary: Binary) -> list[Binary]:
        """List the binaries that load this one, directly or indirectly."""
        seen = {binary.path}
        queue = [binary]
        for current in queue:
            for name in _names(current):
                for user in self._direct_users.get(name, ()):
                    if user.path not in seen:
                        seen.add(user.path)
                        queue.append(user)
        return queue[1:]

    def with_dependencies(self, binary: Binary) -> list[Binary]:
        """List this binary, and the wheel's libraries that it loads directly or indirectly."""
        seen = {binary.path}
        queue = [binary]
        for current in queue:
            for needed in current.needed:
                for library in self.libraries_named(needed):
                    if library.path not in seen:
                        seen.add(library.path)
                        queue.append(library)
        return queue

    def scope(self, binary: Binary) -> list[Binary]:
        """List the wheel's binaries that may be loaded together with this one, including itself.

        Any of them may define the symbols that it uses.
        """
        if binary.path not in self._scope_cache:
            by_path = {}
            for root in (binary, *self.users(binary)):
                for loaded in self.with_dependencies(root):
                    by_path[loaded.path] = loaded
            self._scope_cache[binary.path] = list(by_path.values())
        return self._scope_cache[binary.path]

    def is_vendored(self, binary: Binary) -> bool:
        """Return whether the binary is in a folder that repair copies libraries to."""
        return ".libs/" in binary.path or posixpath.dirname(binary.path) == self._lib_dir

    def external_libraries(self, binary: Binary) -> set[str]:
        """Name the libraries from outside the wheel that are loaded together with this binary."""
        users = self.users(binary)
        if self.is_vendored(binary) or any(user.is_module or user.executable for user in users):
            loaded = self.scope(binary)
        else:
            # No module or program links this library. So the package opens it by its path, and
            # only its own dependencies are loaded with it.
            loaded = self.with_dependencies(binary)
        return {name for name in needed_by(loaded) if not self.libraries_named(name)}

    def not_defined_by(self, library: Binary, symbols: list[str]) -> list[str]:
        """List the `symbols` that the library does not export."""
        if not symbols:
            return []
        if library.path not in self._exports_cache:
            self._exports_cache[library.path] = frozenset(library.exports.split("\n"))
        exports = self._exports_cache[library.path]
        return [symbol for symbol in symbols if symbol not in exports]

    def not_defined_by_any(self, libraries: Iterable[Binary], symbols: list[str]) -> list[str]:
        """List the `symbols` that none of the libraries exports."""
        for library in libraries:
            symbols = self.not_defined_by(library, symbols)
        return symbols

    def is_rarely_needed(self, needed: str) -> bool:
        """Return whether at most half of the binaries link this library."""
        return 2 * len(self._direct_users[posixpath.basename(needed)]) <= self._binary_count

    def is_plug_in(self, binary: Binary) -> bool:
        """Return whether the package is large, and importing its modules never loads the binary."""
        if not self.is_large_package or binary.is_module:
            return False
        return not any(user.is_module for user in self.users(binary))

    def is_plug_in_dependency(self, binary: Binary, needed: str) -> bool:
        """Return whether `binary` is a plug-in, and most of the package does not need `needed`."""
        return self.is_rarely_needed(needed) and self.is_plug_in(binary)


def needed_by(binaries: Iterable[Binary]) -> set[str]:
    """Name all libraries that these binaries link directly."""
    names: set[str] = set()
    for binary in binaries:
        names.update(binary.needed)
    return names


def _names(binary: Binary) -> list[str]:
    """List the names by which other binaries can link this one: its file name and its soname."""
    soname = posixpath.basename(binary.soname or binary.name)
    return [binary.name] if soname == binary.name else [binary.name, soname]


def _own_search_folders(binary: Binary) -> list[str]:
    folders = [resolve_origin(binary, entry) for entry in binary.search]
    return [folder for folder in folders if folder]
