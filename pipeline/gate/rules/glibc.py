"""The `glibc` rule: a Linux binary must not need a newer system than the wheel's tag says."""

import re
from collections.abc import Iterable, Iterator

from packaging.version import Version

from pipeline.formatting import join_names
from pipeline.gate.findings import Finding
from pipeline.gate.policy import Policy, all_policies, policy_for
from pipeline.gate.subject import Subject
from pipeline.wheel.facts import Binary
from pipeline.wheel.platforms import Platform

_RULE = "glibc"
_GLIBC_VERSION = re.compile(r"GLIBC_\d")


def glibc(subject: Subject) -> Iterator[Finding]:
    """Check each binary's C library and symbol versions against the platform tag.

    A binary that was built on a newer system than its tag says fails with "GLIBC_2.34 not found".
    """
    bundled = {binary.soname or binary.name for binary in subject.linux_binaries}
    for binary in subject.linux_binaries:
        tags = [platform for platform in subject.platforms if platform.machine == binary.machine]
        wrong_libc = _check_c_library(binary, tags)
        if wrong_libc:
            yield wrong_libc
            continue
        manylinux_tags = [tag for tag in tags if tag.family == "manylinux"]
        if manylinux_tags:
            yield from _check_symbol_versions(binary, min(manylinux_tags), bundled)


def required_glibc(binaries: Iterable[Binary]) -> Version | None:
    """Return the newest GLIBC symbol version that the binaries use, such as 2.28."""
    used: set[str] = set()
    for binary in binaries:
        used.update(version for _, version in binary.versions if _GLIBC_VERSION.match(version))
    if not used:
        return None
    newest = max(_numbers(version) for version in used)
    return Version(".".join(str(number) for number in newest[:2]))


def _check_c_library(binary: Binary, tags: list[Platform]) -> Finding | None:
    families = {tag.family for tag in tags}
    links_musl = any(name.startswith("libc.musl-") or name == "libc.so" for name in binary.needed)
    links_glibc = "libc.so.6" in binary.needed
    if links_musl and "manylinux" in families:
        libc, family = "musl", "manylinux"
    elif links_glibc and "musllinux" in families:
        libc, family = "glibc", "musllinux"
    else:
        return None
    message = f"{binary.name} is linked against {libc}, but the wheel has a {family} tag"
    return Finding(_RULE, "error", binary.path, message, f"build it in a {family} image")


def _check_symbol_versions(binary: Binary, tag: Platform, bundled: set[str]) -> Iterator[Finding]:
    """Check the symbol versions that a binary needs from the system's libraries."""
    if tag.version is None:
        return
    policy = policy_for(tag)
    used = {
        version
        for library, version in binary.versions
        if policy.supplies(library) and library not in bundled
    }
    if "GLIBC_PRIVATE" in used:
        used.remove("GLIBC_PRIVATE")
        message = f"{binary.name} uses glibc's private symbols, which any release may change"
        yield Finding(_RULE, "warning", binary.path, message, "do not bundle any part of glibc")

    too_new = [version for version in used if not _is_allowed(version, tag.version, policy)]
    if not too_new:
        return
    # Name only the newest version for each prefix, such as GLIBC and GLIBCXX.
    newest = {version.partition("_")[0]: version for version in sorted(too_new, key=_numbers)}
    claimed_tag = _manylinux_name(tag.version)
    correct_tag = _oldest_fitting_tag(used, binary.machine)
    yield Finding(
        _RULE,
        "error",
        binary.path,
        f"{binary.name} needs {join_names(newest.values())},"
        f" which {claimed_tag} does not guarantee",
        f"build it in a {claimed_tag} image, or tag the wheel {correct_tag}",
        shared=f"several files need a newer system than {claimed_tag} guarantees: {correct_tag}",
    )


def _is_allowed(version: str, tag_version: tuple[int, int], policy: Policy) -> bool:
    if _GLIBC_VERSION.match(version):
        return _numbers(version)[:2] <= tag_version
    if not policy.symbol_versions or policy.version < tag_version:
        return True  # auditwheel has no data for this machine type, or for such a new tag
    return _is_in_policy(version, policy)


def _is_in_policy(version: str, policy: Policy) -> bool:
    if not policy.symbol_versions:
        return False
    prefix, _, number = version.partition("_")
    if prefix not in policy.symbol_versions:
        return True  # the policy sets no limit for this library
    return number in policy.symbol_versions[prefix]


def _oldest_fitting_tag(versions: set[str], machine: str) -> str:
    for policy in all_policies("manylinux", machine):
        if all(_is_in_policy(version, policy) for version in versions):
            return _manylinux_name(policy.version)
    return "a newer manylinux"


def _manylinux_name(version: tuple[int, ...]) -> str:
    return f"manylinux_{version[0]}_{version[1]}"


def _numbers(version: str) -> tuple[int, ...]:
    """Return (2, 17) for `GLIBC_2.17`."""
    return tuple(int(number) for number in re.findall(r"[0-9]{1,6}", version))
