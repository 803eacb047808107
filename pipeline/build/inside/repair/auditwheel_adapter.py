"""Wrap the parts of auditwheel that repair uses, and return plain types of our own.

auditwheel has no stable API. No other module imports it, so an upgrade changes only this file.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

from auditwheel._vendor.whichprovides import whichprovides
from auditwheel.architecture import Architecture
from auditwheel.elfutils import elf_find_versioned_symbols, filter_undefined_symbols
from auditwheel.hashfile import hashfile
from auditwheel.lddtree import ldd, load_ld_paths
from auditwheel.libc import Libc as AuditwheelLibc
from auditwheel.policy import WheelPolicies
from elftools.elf.elffile import ELFFile

from ..results import Package


class Libc(Enum):
    GLIBC = "glibc"
    MUSL = "musl"


_AUDITWHEEL_LIBC = {Libc.GLIBC: AuditwheelLibc.GLIBC, Libc.MUSL: AuditwheelLibc.MUSL}


@dataclass(frozen=True)
class Policy:
    """What every system that accepts one manylinux or musllinux tag provides."""

    tags: tuple[str, ...]
    """The tag, such as manylinux_2_17_x86_64, followed by its aliases."""
    libraries: frozenset[str]
    symbol_versions: Mapping[str, frozenset[str]]
    """Maps a family of symbol versions, such as GLIBC, to its allowed numbers, such as 2.17."""
    forbidden_symbols: Mapping[str, frozenset[str]]
    """Maps a library to the symbols that it lacks on some of these systems."""


@dataclass(frozen=True, order=True)
class SymbolVersion:
    """A symbol version that a binary needs, such as GLIBC_2.28 from libc.so.6."""

    library: str
    version: str


def load_policies(libc: Libc, machine: str) -> list[Policy]:
    """List the policies for this kind of machine, oldest system first."""
    policies = WheelPolicies(libc=_AUDITWHEEL_LIBC[libc], arch=Architecture(machine))
    newest_first = [policy for policy in policies if policy != policies.linux]
    return [
        Policy(
            tags=(policy.name, *policy.aliases),
            libraries=policy.whitelist,
            symbol_versions=policy.symbol_versions,
            forbidden_symbols=policy.blacklist,
        )
        for policy in reversed(newest_first)
    ]


def current_glibc_minor() -> int:
    """Return the minor version of this machine's glibc: 28 for glibc 2.28."""
    return int(AuditwheelLibc.GLIBC.get_current_version().minor)


def loader_search_path(libc: Libc) -> list[Path]:
    """List the folders that this machine's loader searches: LD_LIBRARY_PATH, then ld.so.conf."""
    paths = load_ld_paths(_AUDITWHEEL_LIBC[libc])
    return [Path(folder) for folder in paths["env"] + paths["conf"]]


def needed_symbol_versions(elf: ELFFile) -> frozenset[SymbolVersion]:
    pairs = elf_find_versioned_symbols(elf)
    return frozenset(SymbolVersion(library, version) for library, version in pairs)


def used_symbols(binary: Path, candidates: dict[str, frozenset[str]]) -> dict[str, list[str]]:
    """Return, for each library, those of its candidate symbols that the binary uses."""
    return dict(filter_undefined_symbols(binary, candidates))


def required_cpu_level(binary: Path) -> str | None:
    """Return the level that the binary needs, such as x86_64_v3. None means the baseline."""
    level = ldd(binary, exclude=frozenset({"*"})).platform.extended_architecture
    return str(level.value) if level else None


def vendored_file_name(library: Path) -> str:
    """Return the name that auditwheel gives to a copy of the library.

    The name contains a hash, so that another wheel's copy is never loaded in place of this one.
    """
    with library.open("rb") as stream:
        digest = hashfile(stream)[:8]
    stem, dot, rest = library.name.partition(".")
    return f"{stem}-{digest}{dot}{rest}"


def find_system_packages(files: Iterable[Path]) -> dict[Path, Package]:
    """Ask the system's package manager which package each file belongs to."""
    providers = whichprovides([str(file) for file in files])
    return {
        Path(file): Package(provider.package_name, provider.package_version, provider.purl)
        for file, provider in providers.items()
    }
