"""Vendoring the libraries of a Linux wheel, and pointing each binary at the ones that it needs.

The policies, the loader's search path and the copies' names are auditwheel's. Its command is not
run: it would unpack the wheel twice more, hold each member in memory, and could neither point at
another package's libraries nor carry a newer libstdc++.
"""

import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from auditwheel._vendor.whichprovides import whichprovides
from auditwheel.hashfile import hashfile
from auditwheel.lddtree import load_ld_paths

from ..results import Package
from .elf import Elf, patch, read_elf, unshare_symbols
from .policy import Platform
from .rules import RepairedTree, RepairRules, missing_library_error

_ORIGIN = re.compile(r"\$ORIGIN\b|\$\{ORIGIN\}")
_LIBPYTHON = re.compile(r"libpython3[.\d]*[mtd]*\.so[.\d]*")
# Of the libraries that every machine has, those that can be loaded twice. glibc's cannot.
_REPLACEABLE = {"libstdc++.so.6", "libgcc_s.so.1", "libatomic.so.1", "libz.so.1"}
_LAUNCHER = """#!python
import os, sys, sysconfig
os.execv(os.path.join(sysconfig.get_path("platlib"), {!r}), sys.argv)
"""


def repair_linux_tree(
    tree: Path, binaries: list[Path], name: str, rules: RepairRules
) -> RepairedTree:
    own = [elf for path in binaries if (elf := read_elf(path, rules.machine))]
    if not own:
        return RepairedTree(platforms=[f"linux_{rules.machine}"])
    links = _Links(tree, own, rules)
    copies = {
        soname: tree / f"{name}.libs" / _unique_name(elf.path)
        for soname, elf in links.external.items()
    }
    platforms = [links.platform.plain]
    if not rules.plain_tag:
        platforms = links.platform.tags([*own, *links.external.values()], links.system)

    unlinked = [
        p for p in rules.always_reachable if not any(re.fullmatch(p, n) for n in links.provided)
    ]
    opened = [tree / rules.provided[pattern] for pattern in unlinked]

    def fix(elf: Elf, path: Path) -> None:
        is_copy = path != elf.path
        renamed: dict[str, str | None] = {}
        folders = []
        for needed in elf.needed:
            library = Path(needed).name
            target = copies.get(library) or links.in_wheel(library, elf)
            if target and not _is_data(tree, target):
                folders.append(target.parent)
            elif not target and library in links.provided:
                folders.append(tree / links.provided[library])
            if _LIBPYTHON.fullmatch(library) and not target:
                renamed[needed] = None
            elif needed != (wanted := target.name if target else library):
                renamed[needed] = wanted
        if _is_data(tree, path):
            path = _move_script(tree, path, name) if folders else path
        elif not is_copy:
            folders += opened
        kept = [] if is_copy else [each for each in elf.runpath if _is_sound(each, tree, path)]
        runpath = list(dict.fromkeys(kept + [_from_origin(each, path) for each in folders]))
        if is_copy:
            path.parent.mkdir(exist_ok=True)
            shutil.copyfile(elf.path, path)
            path.chmod(0o755)
            if elf.soname == "libstdc++.so.6":
                unshare_symbols(path)
        patch(elf, path, runpath, renamed, path.name if is_copy else None)

    # Several names can lead to one file, as libblas and liblapack do to OpenBLAS.
    work = {elf.path: elf for elf in own} | {copies[n]: elf for n, elf in links.external.items()}
    # patchelf holds a whole library in memory, so only a few run at once.
    with ThreadPoolExecutor(min(4, os.cpu_count() or 1)) as pool:
        list(pool.map(fix, work.values(), work))

    vendored = {copies[soname]: elf.path for soname, elf in links.external.items()}
    return RepairedTree(platforms, vendored, _system_packages(vendored), set(links.provided))


class _Links:
    """Where each library comes from that the wheel's binaries need, directly or not."""

    def __init__(self, tree: Path, own: list[Elf], rules: RepairRules) -> None:
        self.tree, self.rules = tree, rules
        self.platform = Platform(rules.machine)
        self.own: dict[str, list[Path]] = {}
        for elf in own:
            for name in {elf.path.name, elf.soname or elf.path.name}:
                self.own.setdefault(name, []).append(elf.path)
        self.external: dict[str, Elf] = {}
        self.provided: dict[str, str] = {}
        self.system: set[str] = set()

        queue: list[tuple[Elf, list[Path]]] = [(elf, []) for elf in own]
        for elf, inherited in queue:
            folders = _folders(elf) + inherited
            too_old = self.platform.lacks_versions(elf) & _REPLACEABLE
            for needed in elf.needed:
                if found := self._classify(needed, elf, folders, needed in too_old):
                    self.external[Path(needed).name] = found
                    queue.append((found, folders))
        self.system -= self.external.keys()

    def in_wheel(self, library: str, user: Elf) -> Path | None:
        """Of several with that name: the one that `user` already reaches, else the nearest."""
        reached = _folders(user)

        def distance(path: Path) -> tuple[bool, bool, int]:
            steps = Path(os.path.relpath(path.parent, user.path.parent)).parts
            return path.parent not in reached, path.name != library, len(steps)

        return min(self.own.get(library, ()), key=distance, default=None)

    def _classify(self, needed: str, user: Elf, folders: list[Path], too_old: bool) -> Elf | None:
        """Note where the library comes from, and return it if it is one more to vendor."""
        library = Path(needed).name
        if library in self.own or library in self.external or _LIBPYTHON.fullmatch(library):
            return None
        excluded = self.rules.is_excluded(library)
        if not excluded and (folder := self.rules.provider_folder(library)):
            self.provided[library] = folder
            return None
        paths = load_ld_paths(self.platform.libc)
        folders = [
            *folders,
            *map(Path, [*self.rules.search_folders, *paths["env"], *paths["conf"]]),
        ]
        if self.platform.has(library):
            self.system.add(library)
            # conda-forge builds for an old glibc, but against a new libstdc++ of its own.
            fetched = [each for each in folders if (each.parent / "conda-meta").is_dir()]
            return self._find(needed, fetched) if too_old and not excluded else None
        if excluded:
            return None
        found = self._find(needed, folders) or self._find(library, folders)
        if not found:
            raise missing_library_error(library, user.path.name)
        return found

    def _find(self, name: str, folders: list[Path]) -> Elf | None:
        files = (path.resolve() for folder in folders if (path := folder / name).is_file())
        return next(filter(None, (read_elf(path, self.rules.machine) for path in files)), None)


def _folders(elf: Elf) -> list[Path]:
    origin = str(elf.path.parent)
    entries = (_ORIGIN.sub(lambda _: origin, entry) for entry in elf.runpath)
    return [Path(os.path.normpath(entry)) for entry in entries if entry.startswith("/")]


def _is_sound(entry: str, tree: Path, binary: Path) -> bool:
    """Whether a RUNPATH entry means the same on a user's machine. An empty one is the cwd."""
    if not _ORIGIN.match(entry):
        return False
    inside = _ORIGIN.sub(lambda _: str(binary.parent.relative_to(tree)), entry)
    climbs = Path(os.path.normpath(inside)).parts.count("..")
    # Three steps above site-packages is the environment's root, where `.data/data` is installed.
    return climbs == 0 or (climbs <= 3 and any(tree.glob("*.data/data")))


def _from_origin(folder: Path, binary: Path) -> str:
    return f"$ORIGIN/{os.path.relpath(folder, binary.parent)}".removesuffix("/.")


def _is_data(tree: Path, path: Path) -> bool:
    """Whether the file is installed outside site-packages, at a distance that varies."""
    return path.relative_to(tree).parts[0].endswith(".data")


def _move_script(tree: Path, script: Path, name: str) -> Path:
    """Move a program into site-packages, where it can find libraries, and leave a launcher."""
    if script.relative_to(tree).parts[1] != "scripts":
        raise SystemExit(
            f"error: {script.relative_to(tree)} is installed outside site-packages, from where it"
            " cannot find the libraries that it needs\n  fix: install it inside the package"
        )
    program = tree / f"{name}.scripts" / script.name
    program.parent.mkdir(exist_ok=True)
    script.replace(program)
    script.write_text(_LAUNCHER.format(program.relative_to(tree).as_posix()), encoding="utf-8")
    for path in (script, program):
        path.chmod(0o755)
    return program


def _unique_name(library: Path) -> str:
    """With a hash in it, so that another wheel's copy is never loaded in its place."""
    with library.open("rb") as stream:
        digest = hashfile(stream)[:8]
    stem, dot, rest = library.name.partition(".")
    return f"{stem}-{digest}{dot}{rest}"


def _system_packages(vendored: dict[Path, Path]) -> dict[Path, Package]:
    originals = [path for path in vendored.values() if path.parts[1].startswith(("usr", "lib"))]
    return {
        Path(path): Package(by.package_name, by.package_version, by.purl)
        for path, by in whichprovides(list(map(str, originals))).items()
    }
