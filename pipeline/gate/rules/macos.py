"""Whether each slice of each Mach-O file loads on a Mac that has nothing else installed."""

import re
from collections.abc import Iterator

from pipeline.cuda.libraries import is_torch, plain_soname
from pipeline.gate.findings import Finding, Severity, listed
from pipeline.gate.loader import Loader, anchored
from pipeline.gate.subject import Subject
from pipeline.gate.suppliers import likely_suppliers, resembles
from pipeline.wheel.facts import Binary

_SYSTEM = ("/usr/lib/", "/System/")
_OPENMP = re.compile(r"lib(omp|iomp5)(\.\d+)?\.dylib")
_REPAIR = "bundle it with delocate-wheel, or link it statically"
_ADD_RPATH = "give it a path to the wheel's copy, from @loader_path"


def _slices(subject: Subject) -> list[Binary]:
    return [binary for binary in subject.native if binary.format == "macho"]


def _name(subject: Subject, binary: Binary) -> str:
    universal = len({each.machine for each in subject.platforms}) > 1
    return f"the {binary.machine} slice of {binary.name}" if universal else binary.name


def macos_path(subject: Subject) -> Iterator[Finding]:
    """A path into Homebrew loads on the Mac that built it. Two libomps abort with "Error #15"."""
    for machine in sorted({binary.machine for binary in _slices(subject)}):
        binaries = [binary for binary in _slices(subject) if binary.machine == machine]
        loader = Loader(binaries)
        for binary in binaries:
            for needed in binary.needed:
                if trouble := _trouble(subject, loader, binary, needed):
                    message = f"{_name(subject, binary)} loads {needed}, {trouble[1]}"
                    severity = "warning" if needed in binary.optional else trouble[0]
                    fix = _ADD_RPATH if loader.named(needed) else _REPAIR
                    yield Finding("macos-path", severity, binary.path, message, fix)
        copies = [each.path for each in binaries if _OPENMP.fullmatch(plain_soname(each.name))]
        fix = "link everything against one copy"
        if len(copies) > 1:
            message = f"OpenMP's runtime is in the wheel twice, as {listed(copies)}"
            yield Finding("macos-path", "error", copies[1], message, fix)
        elif copies and "torch" in subject.requires:
            message = f"{copies[0]} is a second libomp beside the one that torch loads"
            yield Finding("macos-path", "warning", copies[0], message, fix)


def _trouble(
    subject: Subject, loader: Loader, binary: Binary, needed: str
) -> tuple[Severity, str] | None:
    name = needed.rpartition("/")[2]
    if needed.startswith(_SYSTEM) or loader.find(binary, needed):
        return None
    if needed.startswith("/"):
        homebrew = needed.startswith(("/opt/homebrew/", "/usr/local/opt/", "/usr/local/Cellar/"))
        return "error", "which only Homebrew has" if homebrew else "a path of the build machine's"
    if any(entry.startswith((*_SYSTEM, "/usr/lib")) for entry in binary.search) and name.startswith(
        ("libswift", "libc++", "libz.")
    ):
        return None
    doubtful = subject.doubtful
    if copies := loader.named(needed):
        if dead := _dead_rpaths(subject, binary):
            cause = f"its rpath {listed(dead, 2)} leads to no folder of the wheel"
            return "error", f"which is {copies[0].path}, and {cause}"
        return doubtful, f"which leads to {copies[0].path} only if that is loaded first"
    if is_torch(name) or (_OPENMP.fullmatch(name) and any(map(_is_torch_path, binary.needed))):
        return None if "torch" in subject.requires else (doubtful, "and does not require torch")
    own = {folder.partition("/")[0] for folder in subject.folders}
    folders = [anchored(binary, needed), *loader.folders(binary, needed)]
    beyond = (top for f in folders if f and (top := f.partition("/")[0]) not in own)
    if likely_suppliers(subject, needed) or any(
        resembles(top, each) for top in beyond for each in subject.requires
    ):
        return "warning", "which is not in the wheel; unchecked: whether a requirement has it"
    # One of many modules that needs OpenMP is an optional back end.
    back_end = _OPENMP.fullmatch(name) and needed.startswith("@rpath") and loader.few_need(needed)
    if (back_end and loader.is_large) or loader.is_plug_in(binary, needed):
        return doubtful, "which is not in the wheel, so this part loads only on some Macs"
    absolute = [entry for entry in binary.search if entry.startswith("/")]
    where = f", and is looked for in {listed(absolute, 2)}" if absolute else ""
    return "error", f"which is not in the wheel{where}"


def _dead_rpaths(subject: Subject, binary: Binary) -> list[str]:
    """List the rpaths that point into the wheel's own package, where it has no such folder."""
    package = binary.installed.partition("/")[0]
    dead = []
    for entry in binary.search:
        folder = anchored(binary, entry) or ""
        exists = any(f"{each}/".startswith(f"{folder}/") for each in subject.folders)
        if folder.startswith(f"{package}/") and not exists:
            dead.append(entry)
    return dead


def _is_torch_path(needed: str) -> bool:
    return is_torch(needed.rpartition("/")[2])


def macos_target(subject: Subject) -> Iterator[Finding]:
    """pip installs it on an older macOS, where a symbol is then missing."""
    for binary in _slices(subject):
        tags = (each.version for each in subject.platforms if each.machine == binary.machine)
        claimed = min(filter(None, tags))
        if binary.machine == "arm64":
            claimed = max(claimed, (11, 0))
        if binary.min_os and binary.min_os > claimed:
            # From 11 on a tag names the major version alone, and Macs take minor updates.
            minor = claimed[0] >= 11 and binary.min_os[0] == claimed[0]
            built, tagged = ("{}.{}".format(*each) for each in (binary.min_os, claimed))
            yield Finding(
                "macos-target",
                "warning" if minor else "error",
                binary.path,
                f"{_name(subject, binary)} needs macOS {built}, and the wheel's tag says {tagged}",
                f"build it with MACOSX_DEPLOYMENT_TARGET={tagged}, or raise the tag (macos-target)",
            )


def macos_signature(subject: Subject) -> Iterator[Finding]:
    """Apple silicon kills a process that loads unsigned code, or code edited since its signing."""
    causes = {"missing": "is not signed", "stale": "was changed after it was signed"}
    for binary in _slices(subject):
        if binary.machine == "arm64" and binary.signature in causes:
            message = f"{_name(subject, binary)} {causes[binary.signature]}"
            fix = "run codesign --force --sign - on it, after the last edit"
            yield Finding("macos-signature", "error", binary.path, message, fix)
