"""Whether the loader will find every symbol that a Linux binary uses."""

import re
from collections.abc import Iterator

from pipeline.cuda.libraries import NVIDIA_LIBRARIES, is_torch
from pipeline.gate import symbols
from pipeline.gate.findings import Finding, Severity, listed
from pipeline.gate.subject import Subject, lowest_version
from pipeline.gate.suppliers import possible_suppliers, resembles
from pipeline.wheel.demangle import demangle
from pipeline.wheel.facts import Binary

_RULE = "undefined-symbol"
_LINK_THEM = (
    "compile and link the file or library that defines them; -Wl,--no-undefined finds these"
)
_NVJITLINK = re.compile(r"__nvJitLink\w+?_([0-9]{2})_([0-9]{1,2})")


def undefined_symbol(subject: Subject) -> Iterator[Finding]:
    """A source file left out of the build still links, and fails at import: "undefined symbol"."""
    for binary in subject.elves:
        missing = _undefined(subject, binary, subject.loader.scope(binary))
        unlinked = [name for name in missing if name.startswith(symbols.NOT_DEVICE_LINKED)]
        if unlinked:
            message = (
                f"{binary.name} has code compiled with -rdc that was never device-linked, so it"
                f" does not load\nundefined: {listed(unlinked, 2)}"
            )
            fix = (
                "link it with nvcc, or add the object from nvcc -dlink; in CMake set"
                " CUDA_RESOLVE_DEVICE_SYMBOLS, and in torch's CUDAExtension dlink=True"
            )
            yield Finding(_RULE, "error", binary.path, message, fix)
        if others := [name for name in missing if name not in unlinked]:
            yield _not_defined(subject, binary, others)
        else:
            yield from _by_import_order(subject, binary)
        yield from _lost_versions(subject, binary)
        yield from _nvjitlink(subject, binary)


def _undefined(subject: Subject, binary: Binary, loaded: list[Binary]) -> list[str]:
    """List the symbols that neither the `loaded` binaries nor a library from outside can define."""
    loader = subject.loader
    outside = loader.outside(binary)
    missing = []
    for name in sorted(binary.imports):
        file = binary.import_files.get(name)
        if file and not loader.named(file):
            continue  # the linker found it in a library from outside
        if not symbols.is_always_there(name) and not symbols.could_define(outside, name):
            missing.append(name)
    # unresolved-library reports the driver's.
    missing = [name for name in missing if not symbols.DRIVER_FUNCTION.fullmatch(name)]
    if "torch" in subject.requires:
        missing = [name for name in missing if not symbols.comes_with_torchs_cuda(name)]
    for library in loaded:
        missing = loader.not_defined_by(library, missing)
    return missing


def _by_import_order(subject: Subject, binary: Binary) -> Iterator[Finding]:
    """One module supplies a library's symbols, and another that links the library does not."""
    loader = subject.loader
    modules = [user for user in loader.users(binary) if user.is_module]
    if len(modules) < 2 or not (lacking := _undefined(subject, binary, loader.closure(binary))):
        return
    for module in modules:
        missing = lacking
        for library in loader.closure(module):
            missing = loader.not_defined_by(library, missing)
        if missing:
            message = (
                f"{binary.name} does not load if {module.name} is imported first"
                f"\nundefined: {listed(map(demangle, missing[:50]), 6)}"
            )
            yield Finding(_RULE, "warning", binary.path, message, _LINK_THEM)
            return


def _lost_versions(subject: Subject, binary: Binary) -> Iterator[Finding]:
    """The wheel holds another build of a library than the one that was linked."""
    lost = []
    for file, version in sorted(binary.versions):
        copy = subject.loader.find(binary, file)
        if copy and copy.defined_versions and version not in copy.defined_versions:
            lost.append(f"{version} of {file}")
    if lost:
        message = f"{binary.name} needs version {listed(lost)}, which the wheel's copy lacks"
        yield Finding(_RULE, "error", binary.path, message, "bundle the copy that it was linked to")


def _not_defined(subject: Subject, binary: Binary, missing: list[str]) -> Finding:
    count = "a symbol" if len(missing) == 1 else f"{len(missing)} symbols"
    message = f"{binary.name} uses {count} that nothing which it links defines"
    severity: Severity = "error"
    if excuse := _who_else_may_define(subject, binary, missing):
        severity = subject.doubtful
        message += f"; it loads only if {excuse}"
    message += f"\nundefined: {listed(map(demangle, missing[:50]), 6)}"
    fix = _LINK_THEM
    if all(map(symbols.is_cpp_runtimes, missing)):
        fix = "link it with g++, or with -lstdc++"
    return Finding(_RULE, severity, binary.path, message, fix)


def _who_else_may_define(subject: Subject, binary: Binary, missing: list[str]) -> str | None:
    """Packages that work this way load another library first, with RTLD_GLOBAL."""
    loader = subject.loader
    left = missing
    for library in subject.elves:
        if not (left := loader.not_defined_by(library, left)):
            return f"{library.name} is loaded first, with RTLD_GLOBAL"
    if all(map(symbols.is_torchs, left)):
        return "torch's libraries are loaded first, with RTLD_GLOBAL"
    for member in subject.wheel.members:
        if member.loads and member.loads.shares_symbols and not _shares_a_name(binary, left):
            return f"{member.path} has loaded a library that does"
    for name in possible_suppliers(subject):
        if any(resembles(symbols.first_name(symbol), name) for symbol in left[:50]):
            return f"{name} has loaded a library that does"
    if loader.is_side_part(binary):
        return "the program whose plug-in it is defines them"
    return None


def _shares_a_name(binary: Binary, missing: list[str]) -> bool:
    """Whether the symbols are plainly its own: it defines others in their namespace."""
    names = {symbols.first_name(symbol) for symbol in missing if symbol.startswith("_ZN")} - {"std"}
    return any(f"_ZN{len(name)}{name}" in binary.exports for name in names)


def _nvjitlink(subject: Subject, binary: Binary) -> Iterator[Finding]:
    """nvJitLink's header names each function after its own release: __nvJitLinkCreate_12_4."""
    matches = filter(None, map(_NVJITLINK.fullmatch, sorted(binary.imports)))
    releases = {(int(match[1]), int(match[2])): match[0] for match in matches}
    if not releases:
        return
    major, minor = needed = max(releases)
    outside = subject.loader.outside(binary)
    bundled = not any(name.startswith("libnvJitLink") for name in outside)
    job = subject.expect.job
    from_its_torch = job and job.torch and any(map(is_torch, outside))
    if minor == 0 or bundled or from_its_torch:
        return
    package = NVIDIA_LIBRARIES["nvjitlink"].package(major)
    required = subject.requires.get(package) or subject.requires.get("cuda-toolkit")
    if required and lowest_version(required).release >= needed:
        return
    message = f"{binary.name} needs nvJitLink {major}.{minor} or newer, for {releases[needed]}"
    if required:
        message += f", and the wheel's requirement {required.requirement} admits an older one"
    else:
        message += ", and the wheel requires no version of it"
    fix = f"require {package}>={major}.{minor}"
    yield Finding(_RULE, "error" if required else subject.doubtful, binary.path, message, fix)
