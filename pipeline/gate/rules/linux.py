"""Whether each Linux binary loads on every machine that its tag names."""

import re
from collections.abc import Iterator

from pipeline.gate.findings import Finding, listed
from pipeline.gate.policy import Policy, policies, policy_for
from pipeline.gate.subject import Subject
from pipeline.wheel.facts import Binary
from pipeline.wheel.platforms import Platform


def glibc(subject: Subject) -> Iterator[Finding]:
    """A binary built on a newer system than its tag says fails with "GLIBC_2.34 not found"."""
    bundled = {binary.soname or binary.name for binary in subject.elves}
    for binary in subject.elves:
        claims = [each for each in subject.platforms if each.machine == binary.machine]
        families = {each.family for each in claims}
        musl = any(name.startswith("libc.musl-") or name == "libc.so" for name in binary.needed)
        if (musl and "manylinux" in families) or (
            "libc.so.6" in binary.needed and "musllinux" in families
        ):
            own, other = ("musl", "manylinux") if musl else ("glibc", "musllinux")
            message = f"{binary.name} is linked against {own}, under a {other} tag"
            yield Finding("glibc", "error", binary.path, message, f"build it in a {other} image")
            continue
        tag = min((each for each in claims if each.family == "manylinux"), default=None)
        if tag is None or tag.version is None:
            continue
        policy = policy_for(tag)
        used = {v for file, v in binary.versions if policy.supplies(file) and file not in bundled}
        if over := sorted((v for v in used if not _allowed(v, tag, policy)), key=_numbers):
            newest = {version.partition("_")[0]: version for version in over}
            earned = next(
                (
                    "manylinux_{}_{}".format(*each.version)
                    for each in policies("manylinux", binary.machine)
                    if all(_listed_in(version, each) for version in used)
                ),
                "a newer manylinux",
            )
            claimed = "manylinux_{}_{}".format(*tag.version)
            yield Finding(
                "glibc",
                "error",
                binary.path,
                f"{binary.name} needs {listed(newest.values())}, which {claimed} does not promise",
                f"build it in a {claimed} image, or tag the wheel {earned}",
            )


def newest_glibc(binaries: list[Binary]) -> str | None:
    names = {v for binary in binaries for _, v in binary.versions if re.match(r"GLIBC_\d", v)}
    return ".".join(map(str, max(map(_numbers, names))[:2])) if names else None


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"[0-9]{1,6}", version)))


def _listed_in(version: str, policy: Policy) -> bool:
    family, _, number = version.partition("_")
    return bool(policy.symbol_versions) and number in policy.symbol_versions.get(family, [number])


def _allowed(version: str, tag: Platform, policy: Policy) -> bool:
    if re.match(r"GLIBC_\d", version):
        return _numbers(version)[:2] <= (tag.version or ())
    beyond_the_data = not policy.symbol_versions or policy.version < (tag.version or ())
    return beyond_the_data or _listed_in(version, policy)


def exec_stack(subject: Subject) -> Iterator[Finding]:
    """From 2.41 on, glibc refuses to load a library that asks for an executable stack."""
    fix = "link it with -Wl,-z,noexecstack, or run patchelf --clear-execstack on it"
    refused = any(each.family != "musllinux" for each in subject.platforms)
    for binary in subject.elves:
        # On x86, a binary that does not say gets an executable stack.
        unmarked = binary.stack == "unmarked" and binary.machine in ("x86_64", "i686")
        if binary.stack == "executable" or (unmarked and not binary.executable):
            fails = refused and not binary.executable
            message = f"{binary.name} asks for an executable stack"
            message += " (it has no GNU_STACK header)" if unmarked else ""
            message += ", so glibc 2.41 and newer refuse to load it" if fails else ""
            yield Finding("exec-stack", "error" if fails else "warning", binary.path, message, fix)


def page_size(subject: Subject) -> Iterator[Finding]:
    """Grace kernels use 64K pages, where a 4K-aligned library is "not page-aligned"."""
    for binary in subject.elves:
        if binary.machine == "aarch64" and binary.page_size < 1 << 16:
            yield Finding(
                "page-size",
                "error",
                binary.path,
                f"{binary.name} has segments aligned to {binary.page_size} bytes, so it does not"
                " load with 64K pages, as on Grace",
                "link it with -Wl,-z,max-page-size=65536, and patch it with --page-size 65536",
            )


def cpu_baseline(subject: Subject) -> Iterator[Finding]:
    """-march=native gives "illegal instruction" on any processor older than the builder's."""
    for binary in subject.elves:
        if binary.x86_level > 1:
            yield Finding(
                "cpu-baseline",
                "warning",
                binary.path,
                f"{binary.name} says that it needs x86-64-v{binary.x86_level}, which its tag does"
                " not promise",
                "build it with no -march, and choose faster code as it runs",
            )
