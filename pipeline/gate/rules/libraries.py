"""Whether the loader will find what each Linux binary needs, and nothing else in its place."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import NamedTuple

from pipeline.cuda.libraries import (
    cuda_majors,
    is_driver,
    is_torch,
    nvidia_library,
    plain_soname,
)
from pipeline.gate.findings import Finding, Severity, listed
from pipeline.gate.loader import Loader, anchored
from pipeline.gate.policy import policy_for
from pipeline.gate.subject import Subject
from pipeline.wheel.facts import Binary

_RULE = "unresolved-library"
# These come with a network card, a desktop, a database or another maker's GPU. Projects put what
# needs them into plug-ins, which are loaded only on machines that have them.
_OF_THE_SITE = re.compile(
    r"lib(ibverbs|mlx5|rdmacm|efa|fabric|uc[mpst]|ucc|gdrapi|mpi\w*|oshmem|pmi\w*|numa|gomp|tbb\w*"
    r"|(amd)?hip\w*|roc\w+|rccl|hsa-\w+|MIOpen|sycl|svml|irng|imf|intlc|ze_loader|OpenCL|vulkan"
    r"|xcb[\w-]*|X[\w-]+|xkb[\w-]+|wayland-[\w-]+|E?GL\w*|OpenGL|drm|gbm|fontconfig|freetype|dbus-1"
    r"|g[td]k[\w.-]*|gio-2\.0|pango[\w.-]*|cairo[\w-]*|atk-1\.0|harfbuzz|cups|asound|pulse[\w-]*"
    r"|udev|pq|odbc|mysqlclient|mariadb|fbclient|clntsh|mimerapi|gssapi_krb5|jvm"
    r"|av(codec|device|filter|format|util)|sw(scale|resample)|nvinfer\w*|nvonnxparser)\.so[.\d]*"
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
    users = Counter(name for binary in subject.elves for name in binary.needed)
    for binary in subject.elves:
        troubles: dict[_Trouble, list[str]] = defaultdict(list)
        for needed in binary.needed:
            optional = 2 * users[needed] <= len(subject.elves)
            if trouble := _trouble(subject, loader, binary, needed, optional):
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


def _trouble(
    subject: Subject, loader: Loader, binary: Binary, needed: str, optional: bool
) -> _Trouble | None:
    job = subject.expect.job
    # What another's package may load first by hand, ours must be able to find by itself.
    doubtful: Severity = "error" if job else "warning"
    linux = [each for each in subject.platforms if each.format == "elf"]
    if any(policy_for(each).supplies(needed) for each in linux) or loader.find(binary, needed):
        return None
    if is_driver(needed):
        if needed.endswith(".so"):
            cause = "drivers in containers may have only the name with a version"
            return _Trouble("warning", cause, "link against a stub whose soname ends in .so.1")
        return None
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
    outside = _beyond_the_wheel(subject, loader, binary, needed)
    if library := nvidia_library(needed):
        majors = cuda_majors(needed) or (subject.cuda_major or 13,)
        major = subject.cuda_major if subject.cuda_major in majors else max(majors)
        package, folder = library.package(major), library.folder(major)
        fix = f"require {package}, and put {folder} into its RUNPATH, from $ORIGIN (cuda-libs)"
        declared = _declares(subject, package, library.name, major)
        if declared and folder in outside:
            return None
        if "torch" in subject.requires and (_links_torch(loader, binary) or (job and job.torch)):
            return None  # importing torch has loaded the libraries of its own CUDA
        if finder := next((n for n in ("torch", "cuda-pathfinder") if n in subject.requires), None):
            return _Trouble(doubtful, f"it loads only if {finder} has loaded that first", fix)
        if declared:
            return _Trouble("error", f"its RUNPATH does not reach {folder}", fix)
    return _by_requirements(subject, needed, outside, doubtful, optional) or _Trouble(
        "error",
        "neither the wheel, its requirements nor every machine with its tag has that",
        fix if library else "vendor it with auditwheel repair, or require a package that has it",
    )


def _by_requirements(
    subject: Subject, needed: str, outside: set[str], doubtful: Severity, optional: bool
) -> _Trouble | None:
    """Another package's files cannot be seen from here, so this goes by names."""
    if plain_soname(needed) != needed and not outside:
        return None  # a repair tool named it, so no other package has it
    stem = _squeezed(re.sub(r"^lib|([-_.]?[0-9.]*)?\.so.*", "", needed))
    dependencies = subject.wheel.metadata.dependencies
    alike = [each for each in dependencies if _resembles(stem, each.name)]
    tops = {_squeezed(folder.partition("/")[0]) for folder in outside}
    nvidia = nvidia_library(needed)
    reached = [
        name
        for name in subject.requires
        if (name.startswith("nvidia-") and _resembles(stem, name) and "nvidia" in tops)
        or (
            not nvidia and not name.startswith("nvidia-") and any(_resembles(t, name) for t in tops)
        )
    ]
    if outside and not nvidia:
        reached = reached or [each.name for each in alike if not each.extra]
    if reached:
        cause = f"unchecked: whether {listed(reached)} has it where the RUNPATH points"
        return _Trouble("note", cause, "import the wheel in a fresh environment")
    fix = "add that package's folder to its RUNPATH, from $ORIGIN"
    if alike:
        how = "only an extra requires it" if alike[0].extra else "must be loaded first"
        return _Trouble(doubtful, f"{alike[0].name} may have that, and {how}", fix)
    if tops - {"nvidia"} and subject.requires and not nvidia:
        cause = "unchecked: whether a requirement has that where the RUNPATH points"
        return _Trouble("warning", cause, "import the wheel in a fresh environment")
    fix = "vendor it with auditwheel repair, or tell users to install it"
    if "torch" in subject.requires and needed == "libgomp.so.1":
        return _Trouble("warning", "it loads only if torch or the machine has that", fix)
    finder = "cuda-pathfinder" in subject.requires and re.match(r"lib(cu|nv)", needed)
    if finder or (optional and _OF_THE_SITE.fullmatch(needed)):
        return _Trouble(doubtful, "this part loads only on machines that have that", fix)
    return None


def _squeezed(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", name.lower())


def _resembles(stem: str, package: str) -> bool:
    """`arrow` and pyarrow; `cudf` and libcudf-cu13; `tvmffi` and apache-tvm-ffi."""
    core = _squeezed(re.sub(r"^(nvidia-|lib|py)|-cu(da)?\d+x?$", "", package))
    return min(len(stem), len(core)) >= 3 and (stem in core or stem.startswith(core))


def _declares(subject: Subject, package: str, name: str, major: int) -> bool:
    if toolkit := subject.requires.get("cuda-toolkit"):
        specifier = toolkit.requirement.specifier
        fits = any(
            f"{major}.{minor}.{patch}" in specifier for minor in range(10) for patch in "0123"
        )
        if fits and {name, "all"} & toolkit.requirement.extras:
            return True
    return package in subject.requires


def _beyond_the_wheel(subject: Subject, loader: Loader, binary: Binary, needed: str) -> set[str]:
    """The folders that are searched and that other packages may fill."""
    own = {member.path.rpartition("/")[0] or "." for member in subject.wheel.members}
    folders = set(loader.folders(binary, needed))
    return {folder for folder in folders if folder not in own or folder.startswith("nvidia/")}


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
