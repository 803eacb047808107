"""Apply the manylinux policies: which libraries every system has, and which tags a wheel gets."""

import os
from collections.abc import Collection

from . import auditwheel_adapter
from .auditwheel_adapter import Libc, Policy
from .elf import Elf


class Platform:
    """The oldest system that a wheel must run on. That is the image's, or else this machine's."""

    def __init__(self, machine: str) -> None:
        # The manylinux and musllinux images set this variable.
        self.image_tag = os.environ.get("AUDITWHEEL_PLAT", "")
        self.plain_tag = f"linux_{machine}"
        self.libc = Libc.MUSL if self.image_tag.startswith("musl") else Libc.GLIBC
        self.policies = auditwheel_adapter.load_policies(self.libc, machine)
        self.policy = self._image_policy() if self.image_tag else self._this_machines_policy()

    def provides(self, library: str) -> bool:
        return library in self.policy.libraries or library.startswith(("ld-linux", "ld-musl"))

    def libraries_too_old_for(self, elf: Elf) -> set[str]:
        """List the system libraries that lack a symbol version which `elf` needs."""
        return {need.library for need in elf.versions if not _allows(self.policy, need.version)}

    def wheel_tags(self, binaries: Collection[Elf], system: set[str]) -> list[str]:
        """Return the tags of a wheel whose binaries load the `system` libraries from the system."""
        cpu_violation = _find_cpu_violation(binaries)

        def violation(policy: Policy) -> str | None:
            return cpu_violation or _find_violation(policy, binaries, system)

        tags: set[str] = set()
        if self.image_tag:
            reason = violation(self.policy)
            if reason:
                raise SystemExit(
                    f"error: the wheel cannot be tagged {self.image_tag}: {reason}\n"
                    "  fix: use a newer image, or keep a plain tag with repair.platform-tag: linux"
                )
            tags.update(self.policy.tags)
        # The policies are oldest first, so this finds the one that the most systems accept.
        for policy in self.policies:
            if not violation(policy):
                return sorted(tags.union(policy.tags))
        return [self.plain_tag]

    def _image_policy(self) -> Policy:
        if self.image_tag == self.plain_tag:  # This tag promises nothing.
            return Policy((self.plain_tag,), frozenset(), {}, {})
        for policy in self.policies:
            if self.image_tag in policy.tags:
                return policy
        raise LookupError(f"no policy named {self.image_tag!r} found")

    def _this_machines_policy(self) -> Policy:
        """Return the newest policy that this machine's glibc meets."""
        glibc_minor = auditwheel_adapter.current_glibc_minor()
        met = [policy for policy in self.policies if _glibc_minor(policy) <= glibc_minor]
        return met[-1]


def _glibc_minor(policy: Policy) -> int:
    """Return 28 for manylinux_2_28_x86_64."""
    return int(policy.tags[0].split("_")[2])


def _allows(policy: Policy, symbol_version: str) -> bool:
    family, _, number = symbol_version.partition("_")
    return family not in policy.symbol_versions or number in policy.symbol_versions[family]


def _find_violation(policy: Policy, binaries: Collection[Elf], system: set[str]) -> str | None:
    """Return the first reason why the binaries do not meet the policy, or None if they do."""
    for elf in binaries:
        name = elf.path.name
        linked = system.intersection(elf.needed)
        for library in linked:
            if library not in policy.libraries and not library.startswith("ld-"):
                return f"{name} needs {library}"
        for need in sorted(elf.versions, reverse=True):
            if need.library in system and not _allows(policy, need.version):
                return f"{name} needs {need.version}"
        restricted = linked.intersection(policy.forbidden_symbols)
        forbidden = {library: policy.forbidden_symbols[library] for library in restricted}
        for library, symbols in auditwheel_adapter.used_symbols(elf.path, forbidden).items():
            return f"{name} uses {symbols[0]}, which not every {library} has"
    return None


def _find_cpu_violation(binaries: Collection[Elf]) -> str | None:
    """Name a binary that needs more than the baseline processor, which no policy allows."""
    for elf in binaries:
        level = auditwheel_adapter.required_cpu_level(elf.path)
        if level:
            return f"{elf.path.name} needs a {level} processor"
    return None
