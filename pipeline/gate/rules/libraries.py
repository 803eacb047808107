"""Whether the loader will find what each Linux binary needs, and nothing else in its place."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import NamedTuple

from pipeline.cuda.libraries import (
    NvidiaLibrary,
    is_driver,
    is_torch,
    nvidia_library,
    plain_soname,
)
from pipeline.gate.findings import Finding, Severity, listed
from pipeline.gate.loader import Loader, anchored
from pipeline.gate.policy import policy_for
from pipeline.gate.subject import Subject
from pipeline.gate.suppliers import declares, likely_suppliers, nvidia_major, resembles
from pipeline.wheel.facts import Binary

_RULE = "unresolved-library"
_NOWHERE = "that is not in the wheel, its requirements or its platform's policy"
# These come with a network card, a desktop, a database or another maker's GPU. Projects put what
# needs them into plug-ins, which are loaded only on machines that have them.
_OF_THE_SITE = re.compile(
    r"lib(ibverbs|mlx5|rdmacm|efa|fabric|uc[mpst]|ucc|gdrapi|mpi\w*|oshmem|pmi\w*|numa|hwloc|gomp|tbb\w*"
    r"|(amd)?hip\w*|roc\w+|rccl|hsa-\w+|MIOpen|sycl|svml|irng|imf|intlc|ze_loader|OpenCL|vulkan"
    r"|xcb[\w-]*|X[\w-]+|xkb[\w-]+|wayland-[\w-]+|E?GL\w*|OpenGL|drm|gbm|fontconfig|freetype|dbus-1"
    r"|g[td]k[\w.-]*|gio-2\.0|pango[\w.-]*|cairo[\w-]*|atk-1\.0|harfbuzz|cups|asound|pulse[\w-]*"
    r"|udev|pq|odbc|mysqlclient|mariadb|fbclient|clntsh|mimerapi|gssapi_krb5|jvm"
    r"|av(codec|device|filter|format|util)|sw(scale|resample)|nvinfer\w*|nvonnxparser|gst[\w.-]+)\.so[.\d]*"
)
_DRIVER_FUNCTION = re.compile(r"cu(?!File|Obj|Tensor(?!Map)|DNN|BLAS|FFT)[A-Z][a-z]\w+")
_IN_LIBRT = re.compile(r"shm_(open|unlink)|timer_(create|delete|[gs]ettime)|(aio|mq)_[a-z]+(64)?")


class _Trouble(NamedTuple):
    severity: Severity
    cause: str
    fix: str


def unresolved_library(subject: Subject) -> Iterator[Finding]:
    """The wheel imports on the machine that built it, and on none that lacks its libraries."""
    loader = Loader(subject.elves)
    found: dict[str, list[Finding]] = {}
    for binary in subject.elves:
        troubles: dict[_Trouble, list[str]] = defaultdict(list)
        for needed in binary.needed:
            if trouble := _trouble(subject, loader, binary, needed):
                troubles[trouble].append(needed)
        found[binary.path] = [
            Finding(_RULE, severity, binary.path, f"{binary.name} needs {listed(n)}: {cause}", fix)
            for (severity, cause, fix), n in troubles.items()
        ] + list(_symbols(subject, loader, binary))
    for choice in subject.choices(subject.elves):
        spared = any(all(f.severity != "error" for f in found[each.path]) for each in choice)
        for finding in (finding for binary in choice for finding in found[binary.path]):
            lesser = spared and finding.severity == "error"
            yield replace(finding, severity="warning") if lesser else finding
    if any(binary.format == "pe" for binary in subject.native):
        message = "unchecked: whether Windows finds each DLL, which the package decides as it runs"
        yield Finding(_RULE, "note", subject.wheel.file, message, "import it on a clean machine")


def _trouble(subject: Subject, loader: Loader, binary: Binary, needed: str) -> _Trouble | None:
    job, doubtful = subject.expect.job, subject.doubtful
    if _in_policy(subject, needed) or loader.find(binary, needed):
        return None
    if is_driver(needed):
        if needed.endswith(".so"):
            cause = "drivers in containers may have only the name with a version"
            return _Trouble("warning", cause, "link against a stub whose soname ends in .so.1")
        return None
    library = nvidia_library(needed)
    if library and (_links_torch(loader, binary) or (job and job.torch)):
        return None  # importing torch has loaded the libraries of its own CUDA
    if copies := loader.named(needed):
        cause = f"its RUNPATH does not reach {copies[0].path}, which must be loaded first"
        return _Trouble(doubtful, cause, "add that folder to its RUNPATH, from $ORIGIN")
    if job and any(fnmatchcase(needed, p + end) for p in job.left_to_machine for end in ("", ".*")):
        return _Trouble("note", "the recipe leaves that to the user's machine", "tell your users")
    if is_torch(needed):
        if "torch" in subject.requires:
            return None
        cause = "the wheel does not require torch, so the user must install and import it first"
        return _Trouble(doubtful, cause, "require the torch that it was built for")
    # The folders that are searched, and that other packages may fill.
    outside = {
        folder
        for folder in loader.folders(binary, needed)
        if folder not in subject.folders or folder.startswith("nvidia/")
    }
    if library:
        return _nvidia(subject, library, needed, outside)
    if plain_soname(needed) != needed and not likely_suppliers(subject, needed):
        return _Trouble("error", "the wheel has lost that vendored library", "repair it again")
    return _by_requirements(subject, binary, needed, outside) or _by_machine(
        subject, loader, binary, needed
    )


def _in_policy(subject: Subject, needed: str) -> bool:
    return any(policy_for(p).supplies(needed) for p in subject.platforms if p.format == "elf")


def _nvidia(
    subject: Subject, library: NvidiaLibrary, needed: str, outside: set[str]
) -> _Trouble | None:
    major = nvidia_major(subject, library, needed)
    folder, declared = library.folder(major), declares(subject, library, major)
    fix = f"require {library.package(major)}, with {folder} in its RUNPATH, from $ORIGIN"
    if declared and folder in outside:
        return None
    finders: list[str] = [name for name in ("torch", "cuda-pathfinder") if name in subject.requires]
    finders += [each.path for each in subject.wheel.members if declared and each.loads_nvidia]
    if finders:
        return _Trouble(subject.doubtful, f"it loads only if {finders[0]} has loaded that", fix)
    if declared:
        return _Trouble("error", f"its RUNPATH does not reach {folder}", fix)
    extras = (each.name for each in subject.wheel.metadata.dependencies if each.extra)
    if any(name.startswith(("nvidia-", "cuda-toolkit")) for name in extras):
        return _Trouble(subject.doubtful, "only an extra requires NVIDIA's libraries", fix)
    return _Trouble("error", _NOWHERE, fix)


def _by_requirements(
    subject: Subject, binary: Binary, needed: str, outside: set[str]
) -> _Trouble | None:
    alike = likely_suppliers(subject, needed)
    tops = {folder.partition("/")[0] for folder in outside} - {".."}
    reached = [each.name for each in alike if outside and not each.extra] or [
        name for name in subject.requires if any(resembles(top, name) for top in tops - {"nvidia"})
    ]
    if reached:
        cause = f"unchecked: whether {listed(reached)} has that where the RUNPATH points"
        return _Trouble("note", cause, "import the wheel in a fresh environment")
    fix = "add that package's folder to its RUNPATH, from $ORIGIN"
    if alike:
        how = "only an extra requires it" if alike[0].extra else "must be loaded first"
        return _Trouble(subject.doubtful, f"{alike[0].name} may have that, and {how}", fix)
    # A requirement that supplies one of its libraries has requirements of its own.
    others = (n for n in binary.needed if not _in_policy(subject, n) and not nvidia_library(n))
    for other in (name for name in others if not is_torch(name)):
        if found := [each for each in likely_suppliers(subject, other) if not each.extra]:
            cause = f"it loads only if {found[0].name} brings that and has loaded it"
            return _Trouble(subject.doubtful, cause, fix)
    return None


def _by_machine(subject: Subject, loader: Loader, binary: Binary, needed: str) -> _Trouble:
    fix = "vendor it with auditwheel repair, or require a package that has it"
    if "torch" in subject.requires and needed == "libgomp.so.1":
        return _Trouble("warning", "it loads only if torch or the machine has that", fix)
    found_for_it = "cuda-pathfinder" in subject.requires and needed.startswith(("libcu", "libnv"))
    of_the_site = _OF_THE_SITE.fullmatch(needed) and loader.few_need(needed)
    if found_for_it or of_the_site or loader.is_plug_in(binary, needed):
        return _Trouble(subject.doubtful, "this part loads only on machines that have that", fix)
    return _Trouble("error", _NOWHERE, fix)


def _links_torch(loader: Loader, binary: Binary) -> bool:
    return any(is_torch(name) for each in (binary, *loader.users(binary)) for name in each.needed)


def _symbols(subject: Subject, loader: Loader, binary: Binary) -> Iterator[Finding]:
    """A shared library links with symbols left undefined, so a lost -l shows only at import."""
    driver = sorted(filter(_DRIVER_FUNCTION.fullmatch, binary.imports))
    # glibc 2.34 took librt into libc.
    old_glibc = any(
        each.family == "linux" or (each.family == "manylinux" and (each.version or ()) < (2, 34))
        for each in subject.platforms
    )
    realtime = sorted(filter(_IN_LIBRT.fullmatch, binary.unversioned)) if old_glibc else []
    for symbols, library, flag in ((driver, "libcuda", "-lcuda"), (realtime, "librt", "-lrt")):
        if not symbols:
            continue
        loaded = [each for top in (binary, *loader.users(binary)) for each in loader.closure(top)]
        names = {plain_soname(name).partition(".so")[0] for each in loaded for name in each.needed}
        symbols = [s for s in symbols if not any(s in b.exports.split("\n") for b in loaded)]
        if symbols and library not in names:
            # Most Pythons, and torch, happen to have librt loaded.
            likely = library == "librt" and any(map(is_torch, binary.needed))
            message = f"{binary.name} uses {listed(symbols)}, and links no {library} to supply them"
            severity: Severity = "warning" if likely else "error"
            yield Finding(_RULE, severity, binary.path, message, f"link it with {flag}")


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
        system = re.compile(r"(/usr)?/lib(64)?(/\w+-linux-\w+)?/?")
        if built := [e for e in loose if e.startswith("/") and not system.fullmatch(e)]:
            message = f"{binary.name} searches the build machine's folders: {listed(built, 2)}"
            yield Finding("runpath", "warning", binary.path, message, fix)
