"""Whether each Linux binary loads on every machine that its tag names."""

import re
from collections.abc import Iterator

from pipeline.gate.findings import Finding, listed
from pipeline.gate.loader import anchored
from pipeline.gate.policy import Policy, policies, policy_for
from pipeline.gate.subject import Subject
from pipeline.wheel.facts import Binary
from pipeline.wheel.platforms import Platform

_SPARE_STATIC_TLS, _STATIC_TLS_ALIGN = 1664, 64
_SYSTEM_FOLDER = re.compile(r"(/usr)?/lib(64)?(/\w+-linux-\w+)?/?")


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
        if "GLIBC_PRIVATE" in used:
            used.remove("GLIBC_PRIVATE")
            message = f"{binary.name} uses glibc's private symbols, which any release may change"
            yield Finding("glibc", "warning", binary.path, message, "bundle no part of glibc")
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
                shared=f"several files need a newer system than {claimed} promises: {earned}",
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


def runpath(subject: Subject) -> Iterator[Finding]:
    """An empty or relative entry loads libraries from wherever the user happens to be."""
    fix = "set its RUNPATH to folders from $ORIGIN alone, with patchelf or CMAKE_INSTALL_RPATH"
    for binary in subject.elves:
        loose = [entry for entry in binary.search if not anchored(binary, entry)]
        relative = [entry or "an empty entry" for entry in loose if not entry.startswith("/")]
        if relative and binary.needed:
            message = (
                f"{binary.name} loads libraries from the current folder: its RUNPATH has"
                f" {listed(relative)}"
            )
            yield Finding("runpath", "error", binary.path, message, fix)
        if built := [e for e in loose if e.startswith("/") and not _SYSTEM_FOLDER.fullmatch(e)]:
            said = "the build machine's folders"
            message = f"{binary.name} searches {said}: {listed(built, 2)}"
            shared = f"several files search {said}"
            yield Finding("runpath", "warning", binary.path, message, fix, shared=shared)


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
    """A library that was stripped after patchelf is "not page-aligned", and does not load.

    Grace kernels use 64K pages, where a 4K-aligned library does not load either.
    """
    # From 2.35 on, glibc asks only that a segment fits the machine's pages.
    strict = any(each.admits_glibc_before((2, 35)) for each in subject.platforms)
    for binary in subject.elves:
        if binary.page_size < 1 << 12 or (binary.misaligned and strict and not binary.executable):
            where = "" if binary.page_size < 1 << 12 else " before glibc 2.35"
            message = f"{binary.name} has a segment that is not aligned, so it does not load{where}"
            fix = "strip it before patchelf changes it, and never after"
            yield Finding("page-size", "error", binary.path, message, fix)
        elif binary.machine == "aarch64" and binary.page_size < 1 << 16:
            yield Finding(
                "page-size",
                "error",
                binary.path,
                f"{binary.name} has segments aligned to {binary.page_size} bytes, so it does not"
                " load with 64K pages, as on Grace",
                "link it with -Wl,-z,max-page-size=65536, and patch it with --page-size 65536",
            )


def static_tls(subject: Subject) -> Iterator[Finding]:
    """dlopen fails with "cannot allocate memory in static TLS block"."""
    loader = subject.loader
    fix = "compile it without -ftls-model=initial-exec, or make its thread-local variables smaller"
    sizes = _static_tls_sizes(subject)
    for binary in (each for each in subject.elves if each.path in sizes):
        users = loader.users(binary)
        # A program's own libraries get their room as it starts.
        if binary.executable or (users and all(each.executable for each in users)):
            continue
        together = (loader.closure(top) for top in (binary, *users) if not top.executable)
        total = max(sum(sizes.get(each.path, 0) for each in loaded) for loaded in together)
        too_aligned = binary.tls.align > _STATIC_TLS_ALIGN
        if total <= _SPARE_STATIC_TLS // 2 and not too_aligned:
            continue
        message = f"{binary.name} needs {binary.tls.size:,} bytes of static TLS"
        if too_aligned:
            message += f" aligned to {binary.tls.align}, and glibc aligns it to {_STATIC_TLS_ALIGN}"
        else:
            if total > binary.tls.size:
                message += f" ({total:,} with the libraries that load with it)"
            message += f", and glibc keeps about {_SPARE_STATIC_TLS:,} for all that a process opens"
        # An allocator is meant for LD_PRELOAD.
        is_allocator = not loader.not_defined_by(binary, ["malloc"])
        preloaded = is_allocator and not users and not binary.is_module
        fails = (too_aligned or total > _SPARE_STATIC_TLS) and not preloaded
        yield Finding("static-tls", "error" if fails else "warning", binary.path, message, fix)


def _static_tls_sizes(subject: Subject) -> dict[str, int]:
    """By path. One static use of a variable, by any library, makes all of its owner's static."""
    loader, sizes = subject.loader, {}
    for binary in subject.elves:
        if binary.tls.is_static and binary.tls.size:
            sizes[binary.path] = binary.tls.size
        wanted = list(binary.tls.static_imports)
        for library in loader.closure(binary) if wanted else ():
            if loader.not_defined_by(library, wanted) != wanted:
                sizes[library.path] = library.tls.size
    return sizes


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
