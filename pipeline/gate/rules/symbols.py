"""The `undefined-symbol` rule: the loader must find every symbol that a Linux binary uses."""

import re
from collections.abc import Iterator

from pipeline.cuda.libraries import NVIDIA_LIBRARIES, is_torch_library
from pipeline.formatting import join_names
from pipeline.gate.findings import Finding, Severity
from pipeline.gate.requirements import lowest_version
from pipeline.gate.subject import Subject
from pipeline.gate.suppliers import is_named_after, unknown_requirements
from pipeline.gate.symbol_names import (
    DEVICE_LINK_PREFIX,
    DRIVER_FUNCTION,
    could_define,
    is_always_defined,
    is_from_cpp_runtime,
    is_from_torch,
    is_from_torchs_cuda_libraries,
    outermost_name,
)
from pipeline.wheel.demangle import demangle
from pipeline.wheel.facts import Binary

_RULE = "undefined-symbol"
_LINK_THEM = (
    "compile and link the file or library that defines them; -Wl,--no-undefined finds these"
)
# A binary can lack thousands of symbols. Slow steps, such as demangling, use only this many.
_SAMPLE_SIZE = 50
_NVJITLINK_FUNCTION = re.compile(r"__nvJitLink\w+?_([0-9]{2})_([0-9]{1,2})")


def undefined_symbol(subject: Subject) -> Iterator[Finding]:
    """Check that some library defines each symbol that a binary uses.

    If a source file is left out of the build, the library still links. Importing it then fails
    with "undefined symbol".
    """
    for binary in subject.linux_binaries:
        undefined = _find_undefined(subject, binary, subject.loader.scope(binary))
        device_link_symbols = [name for name in undefined if name.startswith(DEVICE_LINK_PREFIX)]
        other_symbols = [name for name in undefined if not name.startswith(DEVICE_LINK_PREFIX)]
        if device_link_symbols:
            yield _not_device_linked_finding(binary, device_link_symbols)
        if other_symbols:
            yield _undefined_finding(subject, binary, other_symbols)
        else:
            yield from _check_import_order(subject, binary)
        yield from _check_symbol_versions(subject, binary)
        yield from _check_nvjitlink(subject, binary)


def _find_undefined(subject: Subject, binary: Binary, loaded: list[Binary]) -> list[str]:
    """List the symbols that neither the `loaded` binaries nor an external library can define."""
    loader = subject.loader
    external_libraries = loader.external_libraries(binary)
    requires_torch = "torch" in subject.requirements
    candidates = []
    for symbol in sorted(binary.imports):
        linked_from = binary.import_files.get(symbol)
        if linked_from and not loader.libraries_named(linked_from):
            continue  # the linker found it in a library outside the wheel
        if symbol in (subject.expect.symbols_from_parts or ()):
            continue  # the load check shows whether the package loads that part first
        if is_always_defined(symbol) or could_define(external_libraries, symbol):
            continue
        if DRIVER_FUNCTION.fullmatch(symbol):
            continue  # the unresolved-library rule reports these
        if requires_torch and is_from_torchs_cuda_libraries(symbol):
            continue
        candidates.append(symbol)
    return loader.not_defined_by_any(loaded, candidates)


def _not_device_linked_finding(binary: Binary, symbols: list[str]) -> Finding:
    message = (
        f"{binary.name} has code compiled with -rdc that was never device-linked, so it"
        f" does not load\nundefined: {join_names(symbols, 2)}"
    )
    fix = (
        "link it with nvcc, or add the object from nvcc -dlink; in CMake set"
        " CUDA_RESOLVE_DEVICE_SYMBOLS, and in torch's CUDAExtension set dlink=True"
    )
    return Finding(_RULE, "error", binary.path, message, fix)


def _undefined_finding(subject: Subject, binary: Binary, symbols: list[str]) -> Finding:
    count = "a symbol" if len(symbols) == 1 else f"{len(symbols)} symbols"
    message = f"{binary.name} uses {count} that none of its linked libraries defines"
    severity: Severity = "error"
    condition = _how_it_might_still_load(subject, binary, symbols)
    if subject.expect.symbols_from_parts is None:
        severity = "warning"
        message += "; unchecked: whether a part that it needs exports them"
    elif condition:
        severity = subject.error_with_recipe
        message += f"; it loads only if {condition}"
    message += f"\nundefined: {_list_symbols(symbols)}"

    fix = _LINK_THEM
    if all(is_from_cpp_runtime(symbol) for symbol in symbols):
        fix = "link it with g++, or with -lstdc++"
    return Finding(_RULE, severity, binary.path, message, fix)


def _how_it_might_still_load(subject: Subject, binary: Binary, symbols: list[str]) -> str | None:
    """Describe how the symbols could get defined without being linked, if that is plausible.

    Packages that work this way first load another library, with RTLD_GLOBAL.
    """
    remaining = symbols
    for library in subject.linux_binaries:
        remaining = subject.loader.not_defined_by(library, remaining)
        if not remaining:
            return f"{library.name} is loaded first, with RTLD_GLOBAL"

    if all(is_from_torch(symbol) for symbol in remaining):
        return "torch's libraries are loaded first, with RTLD_GLOBAL"

    for member in subject.wheel.members:
        uses_rtld_global = member.loads and member.loads.shares_symbols
        if uses_rtld_global and not _are_in_own_namespace(binary, remaining):
            return f"{member.path} has loaded a library that defines them"

    namespaces = {outermost_name(symbol) for symbol in remaining[:_SAMPLE_SIZE]}
    for package in unknown_requirements(subject):
        if any(is_named_after(namespace, package) for namespace in namespaces):
            return f"{package} has loaded a library that defines them"

    if subject.loader.is_plug_in(binary):
        return "it is a plug-in, and the program that loads it defines them"
    return None


def _are_in_own_namespace(binary: Binary, symbols: list[str]) -> bool:
    """Return whether the binary defines other symbols in the C++ namespace of one of these.

    If it does, it should have defined that symbol too.
    """
    namespaces = {outermost_name(symbol) for symbol in symbols if symbol.startswith("_ZN")}
    namespaces.discard("std")
    return any(f"_ZN{len(name)}{name}" in binary.exports for name in namespaces)


def _check_import_order(subject: Subject, binary: Binary) -> Iterator[Finding]:
    """Warn if two modules link a library, but only one of them supplies the symbols it uses."""
    loader = subject.loader
    modules = [user for user in loader.users(binary) if user.is_module]
    if len(modules) < 2:
        return
    needed_from_users = _find_undefined(subject, binary, loader.with_dependencies(binary))
    if not needed_from_users:
        return
    for module in modules:
        undefined = loader.not_defined_by_any(loader.with_dependencies(module), needed_from_users)
        if undefined:
            message = (
                f"{binary.name} does not load if {module.name} is imported first"
                f"\nundefined: {_list_symbols(undefined)}"
            )
            yield Finding(_RULE, "warning", binary.path, message, _LINK_THEM)
            return


def _check_symbol_versions(subject: Subject, binary: Binary) -> Iterator[Finding]:
    """Report a library in the wheel that is a different build from the one that was linked."""
    missing = []
    for name, version in sorted(binary.versions):
        library = subject.loader.find(binary, name)
        if library and library.defined_versions and version not in library.defined_versions:
            missing.append(f"{version} of {name}")
    if missing:
        message = f"{binary.name} needs version {join_names(missing)}, which the wheel's copy lacks"
        yield Finding(_RULE, "error", binary.path, message, "bundle the copy that it was linked to")


def _check_nvjitlink(subject: Subject, binary: Binary) -> Iterator[Finding]:
    """Check that the wheel requires an nvJitLink that is at least as new as the one it used.

    nvJitLink's header adds its own version to each function's name, as in __nvJitLinkCreate_12_4.
    An older nvJitLink does not have those symbols.
    """
    function_by_version = {}
    for symbol in sorted(binary.imports):
        match = _NVJITLINK_FUNCTION.fullmatch(symbol)
        if match:
            function_by_version[int(match[1]), int(match[2])] = symbol
    if not function_by_version:
        return
    major, minor = max(function_by_version)
    if minor == 0 or _has_matching_nvjitlink(subject, binary):
        return

    package = NVIDIA_LIBRARIES["nvjitlink"].package(major)
    dependency = subject.requirements.get(package) or subject.requirements.get("cuda-toolkit")
    if dependency and lowest_version(dependency).release >= (major, minor):
        return
    function = function_by_version[major, minor]
    message = f"{binary.name} needs nvJitLink {major}.{minor} or newer, for {function}"
    fix = f"require {package}>={major}.{minor}"
    if dependency:
        message += f", but the wheel's requirement {dependency.requirement} allows an older one"
        yield Finding(_RULE, "error", binary.path, message, fix)
    else:
        message += ", but the wheel's requirements set no version for it"
        yield Finding(_RULE, subject.error_with_recipe, binary.path, message, fix)


def _has_matching_nvjitlink(subject: Subject, binary: Binary) -> bool:
    """Return whether nvJitLink is in the wheel, or comes with the torch that it was built for."""
    external_libraries = subject.loader.external_libraries(binary)
    if not any(name.startswith("libnvJitLink") for name in external_libraries):
        return True
    job = subject.expect.job
    if job is None or job.torch is None:
        return False
    return any(is_torch_library(name) for name in external_libraries)


def _list_symbols(symbols: list[str]) -> str:
    return join_names((demangle(symbol) for symbol in symbols[:_SAMPLE_SIZE]), 6)
