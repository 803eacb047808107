"""Whether the loader will find what each Linux binary needs, and nothing else in its place."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import NamedTuple

from pipeline.cuda.arch import Capability
from pipeline.cuda.libraries import (
    NvidiaLibrary,
    is_driver,
    is_torch,
    nvidia_library,
    plain_soname,
)
from pipeline.gate.findings import Finding, Severity, listed
from pipeline.gate.policy import policy_for
from pipeline.gate.subject import Subject
from pipeline.gate.suppliers import (
    declares,
    likely_suppliers,
    nvidia_major,
    possible_suppliers,
    resembles,
)
from pipeline.gate.symbols import DRIVER_FUNCTION
from pipeline.wheel.facts import Binary

_RULE = "unresolved-library"
_NOWHERE = "that is not in the wheel, its requirements or its platform's policy"
_REQUIRE_NVIDIA = "require NVIDIA's package for it, with its folder in the RUNPATH, from $ORIGIN"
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
_IN_EVERY_PYTHON = re.compile(r"lib(c|m|dl|pthread|util)\.so\.\d|ld-linux.*|ld64\.so.*")
_IN_LIBRT = re.compile(r"shm_(open|unlink)|timer_(create|delete|[gs]ettime)|(aio|mq)_[a-z]+(64)?")


class _Trouble(NamedTuple):
    severity: Severity
    cause: str
    fix: str


def unresolved_library(subject: Subject) -> Iterator[Finding]:
    """The wheel imports on the machine that built it, and on none that lacks its libraries."""
    found = _needed(subject)
    for binary in subject.elves:
        found[binary.path] += _symbols(subject, binary)
        found[binary.path] += _version_needs(subject, binary)
        found[binary.path] += _opened_by_name(subject, binary)
    for choice in subject.choices(subject.elves):
        sound = [each for each in choice if all(f.severity != "error" for f in found[each.path])]
        spared = sound and _gpus_served(subject, sound) == _gpus_served(subject, choice)
        for finding in (finding for binary in choice for finding in found[binary.path]):
            lesser = spared and finding.severity == "error"
            yield replace(finding, severity="warning") if lesser else finding
    if any(binary.format == "pe" for binary in subject.native):
        message = "unchecked: whether Windows finds each DLL, which the package decides as it runs"
        yield Finding(_RULE, "note", subject.wheel.file, message, "import it on a clean machine")


def _gpus_served(subject: Subject, alternatives: list[Binary]) -> set[Capability]:
    """The demanded GPUs on which at least one of them runs."""
    served = set()
    for binary in alternatives:
        for gpu, coverage in subject.by_binary.get(binary.path, {}).items():
            if gpu in subject.demanded and coverage.verdict.runs:
                served.add(gpu)
    return served


def _needed(subject: Subject) -> dict[str, list[Finding]]:
    """By binary: a finding for each reason why the loader may not find what it needs."""
    possible = possible_suppliers(subject)
    libraries: dict[_Trouble, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for binary in subject.elves:
        for needed in binary.needed:
            if trouble := _trouble(subject, binary, needed, possible):
                libraries[trouble][binary.path].append(needed)
    found: dict[str, list[Finding]] = {binary.path: [] for binary in subject.elves}
    for (severity, cause, fix), by_path in libraries.items():
        every = listed((name for names in by_path.values() for name in names), 8)
        shared = f"several files need {every}: {cause}"
        for path, names in by_path.items():
            message = f"{path.rpartition('/')[2]} needs {listed(names, 8)}: {cause}"
            found[path].append(Finding(_RULE, severity, path, message, fix, shared=shared))
    return found


def _trouble(subject: Subject, binary: Binary, needed: str, possible: list[str]) -> _Trouble | None:
    """`possible` are the requirements that could bring anything."""
    job, doubtful, loader = subject.expect.job, subject.doubtful, subject.loader
    if _in_policy(subject, needed) or loader.find(binary, needed):
        return None
    if needed.startswith("/"):
        fix = "give that library a soname, and link it again"
        return _Trouble("error", "that is a path of the build machine's", fix)
    if is_driver(needed):
        if needed.endswith(".so"):
            cause = "drivers in containers may have only the name with a version"
            return _Trouble("warning", cause, "link against a stub whose soname ends in .so.1")
        return None
    if _loaded_by_torch(subject, binary, needed):
        return None
    if copies := loader.named(needed):
        folder = posixpath.dirname(copies[0].path) or "the wheel's top folder"
        cause = f"its RUNPATH does not reach {folder}, so that must be loaded first"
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
    # With a recipe, what cannot be checked is an error, and the error's own words say more.
    unchecked = _unchecked(possible) if possible and not job else None
    if library := nvidia_library(needed):
        trouble = _nvidia(subject, library, needed, outside)
    elif reached := _reached_in_requirement(subject, needed, outside):
        return reached
    elif alike := likely_suppliers(subject, needed):
        how = "only an extra requires it" if alike[0].extra else "must be loaded first"
        fix = "add that package's folder to its RUNPATH, from $ORIGIN"
        return unchecked or _Trouble(doubtful, f"{alike[0].name} may have that, and {how}", fix)
    elif plain_soname(needed) != needed:
        return _Trouble("error", "the wheel has lost that vendored library", "repair it again")
    else:
        trouble = _by_machine(subject, binary, needed)
    return unchecked if unchecked and trouble and trouble.severity == "error" else trouble


def _unchecked(possible: list[str]) -> _Trouble:
    cause = f"unchecked: whether a requirement ({listed(possible, 3)}) brings and loads that"
    return _Trouble("warning", cause, "import the wheel in a fresh environment")


def _in_policy(subject: Subject, needed: str) -> bool:
    return any(policy_for(p).supplies(needed) for p in subject.platforms if p.format == "elf")


def _loaded_by_torch(subject: Subject, binary: Binary, needed: str) -> bool:
    """Importing torch loads the libraries of its own CUDA."""
    library, job = nvidia_library(needed), subject.expect.job
    if not library or not library.with_torch:
        return False
    linking = (binary, *subject.loader.users(binary))
    return bool(job and job.torch) or any(is_torch(n) for each in linking for n in each.needed)


def _nvidia(
    subject: Subject, library: NvidiaLibrary, needed: str, outside: set[str]
) -> _Trouble | None:
    major = nvidia_major(subject, library, needed)
    folder, declared = library.folder(major), declares(subject, library, major)
    fix = f"require {library.package(major)}, with {folder} in its RUNPATH, from $ORIGIN"
    if declared and folder in outside:
        return None
    links_torch = any(is_torch(name) for binary in subject.elves for name in binary.needed)
    uses_torch = links_torch or "torch" in subject.requires
    finders = ["torch"] if library.with_torch and uses_torch else []
    finders += ["cuda-pathfinder"] if "cuda-pathfinder" in subject.requires else []
    for member in subject.wheel.members if declared else ():
        if member.loads and (member.loads.shares_symbols or "nvidia" in member.loads.words):
            finders.append(member.path)
    if finders:
        cause = f"it loads only if {finders[0]} has loaded that"
        return _Trouble(subject.doubtful, cause, _REQUIRE_NVIDIA)
    if declared:
        return _Trouble("error", f"its RUNPATH does not reach {folder}", fix)
    extras = (each.name for each in subject.wheel.metadata.dependencies if each.extra)
    if any(name.startswith(("nvidia-", "cuda-toolkit")) for name in extras):
        cause = "only an extra requires NVIDIA's libraries"
        return _Trouble(subject.doubtful, cause, _REQUIRE_NVIDIA)
    return _Trouble("error", _NOWHERE, fix)


def _reached_in_requirement(subject: Subject, needed: str, outside: set[str]) -> _Trouble | None:
    alike = likely_suppliers(subject, needed)
    tops = {folder.partition("/")[0] for folder in outside} - {"..", "nvidia"}
    reached = [each.name for each in alike if outside and not each.extra] or [
        name for name in subject.requires if any(resembles(top, name) for top in tops)
    ]
    if not reached:
        return None
    cause = f"unchecked: whether {listed(reached)} has that where the RUNPATH points"
    return _Trouble("note", cause, "import the wheel in a fresh environment")


def _by_machine(subject: Subject, binary: Binary, needed: str) -> _Trouble:
    fix = "vendor it with auditwheel repair, or require a package that has it"
    if "torch" in subject.requires and needed == "libgomp.so.1":
        return _Trouble("warning", "it loads only if torch or the machine has that", fix)
    found_for_it = "cuda-pathfinder" in subject.requires and needed.startswith(("libcu", "libnv"))
    of_the_site = _OF_THE_SITE.fullmatch(needed) and subject.loader.few_need(needed)
    if found_for_it or of_the_site or subject.loader.is_plug_in(binary, needed):
        return _Trouble(subject.doubtful, "this part loads only on machines that have that", fix)
    return _Trouble("error", _NOWHERE, fix)


def _symbols(subject: Subject, binary: Binary) -> Iterator[Finding]:
    """A shared library links with symbols left undefined, so a lost -l shows only at import."""
    driver = sorted(filter(DRIVER_FUNCTION.fullmatch, binary.imports))
    realtime = []
    # glibc 2.34 took librt into libc.
    if any(each.admits_glibc_before((2, 34)) for each in subject.platforms):
        realtime = sorted(filter(_IN_LIBRT.fullmatch, binary.imports - binary.import_files.keys()))
    for symbols, library, flag in ((driver, "libcuda", "-lcuda"), (realtime, "librt", "-lrt")):
        loaded = subject.loader.scope(binary) if symbols else []
        names = {plain_soname(name).partition(".so")[0] for each in loaded for name in each.needed}
        for each in loaded:
            symbols = subject.loader.not_defined_by(each, symbols)
        if symbols and library not in names:
            # Most Pythons, and torch, happen to have librt loaded.
            likely = library == "librt" and any(map(is_torch, binary.needed))
            message = f"{binary.name} uses {listed(symbols)}, and links no {library} to supply them"
            severity: Severity = "warning" if likely else "error"
            yield Finding(_RULE, severity, binary.path, message, f"link it with {flag}")


def _version_needs(subject: Subject, binary: Binary) -> Iterator[Finding]:
    """`patchelf --remove-needed` leaves the need for a library's versions behind."""
    unlinked = {file for file, _ in binary.versions} - set(binary.needed)
    for each in subject.loader.closure(binary) if unlinked else ():
        unlinked -= set(each.needed)
    files = [
        file
        for file in sorted(unlinked)
        if not _IN_EVERY_PYTHON.fullmatch(file) and not _loaded_by_torch(subject, binary, file)
    ]
    if files:
        message = (
            f"{binary.name} needs symbol versions of {listed(files)}, and does not link that:"
            " unless something has loaded it first, the loader aborts the whole process"
        )
        of_its_users = {name for each in subject.loader.scope(binary) for name in each.needed}
        severity: Severity = "warning" if of_its_users.issuperset(files) else "error"
        fix = "keep that library in NEEDED, or open it with dlopen and do not link it"
        yield Finding(_RULE, severity, binary.path, message, fix)


def _opened_by_name(subject: Subject, binary: Binary) -> Iterator[Finding]:
    """dlopen does not look beside the library that calls it, unless its RUNPATH says so."""
    loader = subject.loader
    for name in sorted(binary.may_open):
        copies = loader.named(name)
        loaded = (each.path for each in loader.scope(binary))
        if not copies or copies[0].path in loaded or loader.find(binary, name):
            continue
        if _in_policy(subject, name) or is_driver(name):
            continue
        message = (
            f"{binary.name} seems to open {name} by name, and its RUNPATH does not reach"
            f" {copies[0].path}"
        )
        # With dladdr it can learn its own folder.
        may_add_a_folder = name not in binary.opens or "dladdr" in binary.imports
        may_work = may_add_a_folder or _may_be_loaded_first(subject, copies[0], name)
        fix = "add that folder to its RUNPATH, from $ORIGIN"
        yield Finding(_RULE, "warning" if may_work else "error", binary.path, message, fix)


def _may_be_loaded_first(subject: Subject, library: Binary, name: str) -> bool:
    stem = name.partition(".")[0].lower()
    by_hand = any(member.loads and stem in member.loads.words for member in subject.wheel.members)
    return by_hand or any(user.is_module for user in subject.loader.users(library))
