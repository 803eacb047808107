"""auditwheel's manylinux policies: the libraries that every machine has, and the tag earned."""

import os
from collections.abc import Collection
from typing import Any

from auditwheel.architecture import Architecture
from auditwheel.elfutils import filter_undefined_symbols
from auditwheel.lddtree import ldd
from auditwheel.libc import Libc
from auditwheel.policy import WheelPolicies

from .elf import Elf


class Platform:
    """The oldest system that a wheel must run on: the image's, else this machine's."""

    def __init__(self, machine: str) -> None:
        self.promised = os.environ.get("AUDITWHEEL_PLAT")
        self.libc = Libc.MUSL if (self.promised or "").startswith("musl") else Libc.GLIBC
        policies = WheelPolicies(libc=self.libc, arch=Architecture(machine))
        self.plain: str = policies.linux.name
        self.oldest_first = [each for each in policies if each != policies.linux][::-1]
        if self.promised:
            self.policy = policies.get_policy_by_name(self.promised)
        else:
            glibc = self.libc.get_current_version().minor
            fitting = [each for each in self.oldest_first if int(each.name.split("_")[2]) <= glibc]
            self.policy = fitting[-1]

    def has(self, library: str) -> bool:
        return library in self.policy.whitelist or library.startswith(("ld-linux", "ld-musl"))

    def lacks_versions(self, elf: Elf) -> set[str]:
        """The system's libraries that are too old for `elf`."""
        return {name for name, version in elf.versions if not _allows(self.policy, version)}

    def tags(self, binaries: Collection[Elf], system: set[str]) -> list[str]:
        """The tags of a wheel whose `binaries` take the libraries `system` from the machine."""
        newer_cpu = next(filter(None, map(_newer_cpu, binaries)), None)

        def objection(policy: Any) -> str | None:
            faults = (_fault(policy, elf, system) for elf in binaries)
            return newer_cpu or next(filter(None, faults), None)

        if self.promised and (fault := objection(self.policy)):
            raise SystemExit(
                f"error: the wheel cannot be tagged {self.promised}: {fault}\n"
                "  fix: use a newer image, or keep a plain tag with repair.platform-tag: linux"
            )
        earned = next((each for each in self.oldest_first if not objection(each)), None)
        if earned is None:
            return [self.plain]
        policies = [earned, self.policy] if self.promised else [earned]
        return sorted({name for each in policies for name in (each.name, *each.aliases)})


def _allows(policy: Any, version: str) -> bool:
    family, _, number = version.partition("_")
    return family not in policy.symbol_versions or number in policy.symbol_versions[family]


def _fault(policy: Any, elf: Elf, system: set[str]) -> str | None:
    for library in system.intersection(elf.needed):
        if library not in policy.whitelist and not library.startswith("ld-"):
            return f"{elf.path.name} needs {library}"
    for library, version in sorted(elf.versions, reverse=True):
        if library in system and not _allows(policy, version):
            return f"{elf.path.name} needs {version}"
    watched = {
        name: policy.blacklist[name] for name in system & {*elf.needed} & {*policy.blacklist}
    }
    for library, symbols in filter_undefined_symbols(elf.path, watched).items():
        return f"{elf.path.name} uses {symbols[0]}, which not every {library} has"
    return None


def _newer_cpu(elf: Elf) -> str | None:
    level = ldd(elf.path, exclude=frozenset({"*"})).platform.extended_architecture
    return f"{elf.path.name} needs a {level.value} processor" if level else None
