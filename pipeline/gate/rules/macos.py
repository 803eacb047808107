"""Rules about macOS: each binary must load on a Mac that has nothing else installed.

A *slice* is the part of a Mach-O file that is for one CPU type. Each slice is its own Binary.
"""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass

from pipeline.cuda.libraries import is_torch_library, plain_soname
from pipeline.formatting import join_names
from pipeline.gate.findings import Finding, Severity
from pipeline.gate.loader import Loader, resolve_origin
from pipeline.gate.subject import Subject
from pipeline.gate.suppliers import is_named_after, similar_requirements
from pipeline.wheel.facts import Binary

_SYSTEM_FOLDERS = ("/usr/lib/", "/System/")
_HOMEBREW_FOLDERS = ("/opt/homebrew/", "/usr/local/opt/", "/usr/local/Cellar/")
_SYSTEM_LIBRARIES = ("libswift", "libc++", "libz.")
_OPENMP = re.compile(r"lib(omp|iomp5)(\.\d+)?\.dylib")


@dataclass(frozen=True)
class _Problem:
    """A reason why a library may not be found."""

    severity: Severity
    cause: str
    """The end of a sentence that starts with "X loads Y,"."""


def macos_path(subject: Subject) -> Iterator[Finding]:
    """Check that each library that a slice loads will be found, and that there is one libomp.

    A path into Homebrew works only on the Mac that built the wheel. If two copies of libomp are
    loaded, the process aborts with "OMP: Error #15".
    """
    all_slices = _slices(subject)
    for machine in sorted({binary.machine for binary in all_slices}):
        slices = [binary for binary in all_slices if binary.machine == machine]
        loader = Loader(slices)
        for binary in slices:
            yield from _check_libraries(subject, loader, binary)
        yield from _check_openmp_copies(subject, slices)


def _check_libraries(subject: Subject, loader: Loader, binary: Binary) -> Iterator[Finding]:
    for needed in binary.needed:
        problem = _find_problem(subject, loader, binary, needed)
        if problem is None:
            continue
        is_weakly_linked = needed in binary.optional
        severity = "warning" if is_weakly_linked else problem.severity
        message = f"{_slice_name(subject, binary)} loads {needed}, {problem.cause}"
        if loader.libraries_named(needed):
            fix = "give it a path to the wheel's copy, relative to @loader_path"
        else:
            fix = "bundle it with delocate-wheel, or link it statically"
        yield Finding("macos-path", severity, binary.path, message, fix)


def _check_openmp_copies(subject: Subject, slices: list[Binary]) -> Iterator[Finding]:
    copies = [binary.path for binary in slices if _OPENMP.fullmatch(plain_soname(binary.name))]
    fix = "link everything against one copy"
    if len(copies) > 1:
        message = f"OpenMP's runtime is in the wheel twice, as {join_names(copies)}"
        yield Finding("macos-path", "error", copies[1], message, fix)
    elif copies and "torch" in subject.requirements:
        message = f"{copies[0]} is a second libomp, because torch loads its own"
        yield Finding("macos-path", "warning", copies[0], message, fix)


def _find_problem(subject: Subject, loader: Loader, binary: Binary, needed: str) -> _Problem | None:
    if needed.startswith(_SYSTEM_FOLDERS) or loader.find(binary, needed):
        return None
    if needed.startswith(_HOMEBREW_FOLDERS):
        return _Problem("error", "which only Homebrew has")
    if needed.startswith("/"):
        return _Problem("error", "which is a path on the build machine")

    name = posixpath.basename(needed)
    searches_system = any(entry.startswith(("/usr/lib", "/System/")) for entry in binary.search)
    if searches_system and name.startswith(_SYSTEM_LIBRARIES):
        return None

    copies = loader.libraries_named(needed)
    if copies:
        return _unreachable_copy_problem(subject, binary, copies[0])

    if _comes_with_torch(binary, name):
        if "torch" in subject.requirements:
            return None
        return _Problem(subject.error_with_recipe, "but the wheel does not require torch")

    if _may_be_in_requirement(subject, loader, binary, needed):
        cause = "which is not in the wheel; unchecked: whether a requirement has it"
        return _Problem("warning", cause)

    if _may_be_optional(loader, binary, needed):
        cause = "which is not in the wheel, so this part loads only on some Macs"
        return _Problem(subject.error_with_recipe, cause)

    cause = "which is not in the wheel"
    absolute_rpaths = [entry for entry in binary.search if entry.startswith("/")]
    if absolute_rpaths:
        cause += f", and is looked for in {join_names(absolute_rpaths, 2)}"
    return _Problem("error", cause)


def _unreachable_copy_problem(subject: Subject, binary: Binary, library: Binary) -> _Problem:
    """Report a library that is in the wheel, but that no rpath reaches."""
    broken = _broken_rpaths(subject, binary)
    if broken:
        cause = (
            f"which is {library.path},"
            f" but its rpath {join_names(broken, 2)} leads to no folder of the"
            " wheel"
        )
        return _Problem("error", cause)
    cause = f"which is found only if something has loaded {library.path} first"
    return _Problem(subject.error_with_recipe, cause)


def _broken_rpaths(subject: Subject, binary: Binary) -> list[str]:
    """List the rpaths that point into the binary's own package, to a folder that is not there."""
    package = binary.installed.partition("/")[0]
    broken = []
    for entry in binary.search:
        target = resolve_origin(binary, entry)
        if target and target.startswith(f"{package}/"):
            exists = any(f"{folder}/".startswith(f"{target}/") for folder in subject.folders)
            if not exists:
                broken.append(entry)
    return broken


def _comes_with_torch(binary: Binary, name: str) -> bool:
    """Return whether a library is torch's own, or is the libomp of a binary that links torch."""
    if _OPENMP.fullmatch(name):
        return any(is_torch_library(posixpath.basename(needed)) for needed in binary.needed)
    return is_torch_library(name)


def _may_be_in_requirement(subject: Subject, loader: Loader, binary: Binary, needed: str) -> bool:
    """Return whether the library, or a folder that is searched, is named after a requirement."""
    if similar_requirements(subject, needed):
        return True
    own_top_folders = {folder.partition("/")[0] for folder in subject.folders}
    searched = [resolve_origin(binary, needed), *loader.search_folders(binary, needed)]
    top_folders = {path.partition("/")[0] for path in searched if path}
    for folder in top_folders - own_top_folders:
        if any(is_named_after(folder, package) for package in subject.requirements):
            return True
    return False


def _may_be_optional(loader: Loader, binary: Binary, needed: str) -> bool:
    """Return whether the package probably loads this binary only where the library exists."""
    # If few modules of a large package need OpenMP, then they are optional back ends.
    is_openmp = needed.startswith("@rpath") and _OPENMP.fullmatch(posixpath.basename(needed))
    if is_openmp and loader.is_large_package and loader.is_rarely_needed(needed):
        return True
    return loader.is_plug_in_dependency(binary, needed)


def macos_target(subject: Subject) -> Iterator[Finding]:
    """Check that no slice needs a newer macOS than the wheel's tag says.

    Otherwise pip installs the wheel on an older macOS, where it fails with a missing symbol.
    """
    for binary in _slices(subject):
        tagged = _oldest_tagged_macos(subject, binary.machine)
        if not binary.min_os or binary.min_os <= tagged:
            continue
        # From macOS 11 on, a tag names only the major version, and Macs usually get minor updates.
        differs_only_in_minor = tagged[0] >= 11 and binary.min_os[0] == tagged[0]
        severity: Severity = "warning" if differs_only_in_minor else "error"
        message = (
            f"{_slice_name(subject, binary)} needs macOS {_version_text(binary.min_os)}, but the"
            f" wheel's tag says {_version_text(tagged)}"
        )
        fix = (
            f"build it with MACOSX_DEPLOYMENT_TARGET={_version_text(tagged)}, or raise the tag"
            " (macos-target)"
        )
        yield Finding("macos-target", severity, binary.path, message, fix)


def _oldest_tagged_macos(subject: Subject, machine: str) -> tuple[int, int]:
    versions = [platform.version for platform in subject.platforms if platform.machine == machine]
    oldest = min(version for version in versions if version)
    # No Apple silicon Mac runs a macOS older than 11, whatever a universal2 tag says.
    return max(oldest, (11, 0)) if machine == "arm64" else oldest


def _version_text(version: tuple[int, int]) -> str:
    return f"{version[0]}.{version[1]}"


def macos_signature(subject: Subject) -> Iterator[Finding]:
    """Check that each arm64 slice has a valid signature.

    On Apple silicon, macOS kills a process that loads code that is unsigned, or that was changed
    after it was signed.
    """
    problems = {"missing": "is not signed", "stale": "was changed after it was signed"}
    for binary in _slices(subject):
        if binary.machine == "arm64" and binary.signature in problems:
            message = f"{_slice_name(subject, binary)} {problems[binary.signature]}"
            fix = "run codesign --force --sign - on it, after the last edit"
            yield Finding("macos-signature", "error", binary.path, message, fix)


def _slices(subject: Subject) -> list[Binary]:
    return [binary for binary in subject.native_binaries if binary.format == "macho"]


def _slice_name(subject: Subject, binary: Binary) -> str:
    is_universal = len({platform.machine for platform in subject.platforms}) > 1
    return f"the {binary.machine} slice of {binary.name}" if is_universal else binary.name
