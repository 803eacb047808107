"""Find a CMake project's switches, by tracing it with each option changed in turn."""

import enum
import os
import re
from collections.abc import Iterator, Mapping
from itertools import pairwise
from pathlib import Path

from pipeline.init.cmake.conditions import is_on
from pipeline.init.cmake.trace import GIVEN_ARCHS, Call, CMakeProject, Trace
from pipeline.init.switches import (
    ARCH_FLAG,
    MAKES_PORTABLE,
    NAMES_CUDA,
    OTHER_PURPOSE,
    TURNS_CUDA_ON,
    BuildFacts,
    Kind,
    Switch,
)

_ADDS_SOURCES = re.compile(r"(\w+_)?add_(library|module|executable)|target_sources")
_ADDS_FLAGS = re.compile(
    r"\w+_(compile_options|definitions)|set_\w*propert(y|ies)|cuda_add_\w+|cuda_compile\w*"
)
_DOWNLOADS = {"cpmaddpackage", "fetchcontent_makeavailable", "fetchcontent_populate"}
_STATIC_LIBRARY = re.compile(r"\b(lib)?(nccl|cudnn|cublas|cufft|curand|cusolver|cusparse)_static")
_ASKS_FOR_CXX17 = re.compile(r"c\+\+17|_STANDARD 17\b")
_ARCH_VALUE = re.compile(r"\d\d+[af]?(-real|-virtual)?|native|all|all-major")


class _Cuda(enum.IntEnum):
    """How far a build goes with CUDA."""

    NONE = 0
    LINKED = 1
    ENABLED = 2
    COMPILED = 3


def read_cmake(folder: Path, defines: Mapping[str, str]) -> BuildFacts:
    """`defines` holds the options that the project's packaging already passes to CMake."""
    project = CMakeProject(folder, defines)
    facts = BuildFacts()
    chosen: dict[str, str] = {}

    def choose(switch: Switch | None, into: list[Switch]) -> None:
        if switch:
            into.append(switch)
            chosen[switch.name] = switch.value

    cuda_switches = _find_cuda_switches(project)
    if cuda_switches:
        choose(cuda_switches[0], facts.cuda_switches)
        facts.other_cuda_switches = cuda_switches[1:]
    choose(_find_shared_switch(project, chosen), facts.cuda_switches)
    choose(_find_portable_switch(project, chosen), facts.common_switches)

    trace = project.trace(chosen)
    if any(map(_asks_for_old_cmake, trace.calls)):
        effect = "lets CMake 4 configure files that were written for a CMake before 3.5"
        choose(
            Switch(Kind.VARIABLE, "CMAKE_POLICY_VERSION_MINIMUM", "3.5", effect),
            facts.common_switches,
        )
    facts.uses_cuda = _cuda_level(trace) >= _Cuda.ENABLED
    facts.sets_own_archs = any(_sets_archs(call) for call in trace.calls)
    facts.entered_folders = trace.folders
    facts.sources = set(_sources(trace))
    for call in trace.calls:
        facts.libraries.update(_libraries(call))
        facts.asks_for_cxx17 |= bool(_ASKS_FOR_CXX17.search(call.text))
        facts.downloads |= _downloads(call)
        if _sets_flags(call):
            facts.macros.update(re.findall(r"(?:-D)?(\w+)", call.text))
    return facts


def _find_cuda_switches(project: CMakeProject) -> list[Switch]:
    """List the options that each make the project compile CUDA, the most likely one first."""
    default = project.trace({})
    level = _cuda_level(default)
    if level == _Cuda.COMPILED:
        return []
    declared = [name for name in default.options if not OTHER_PURPOSE.search(name)]
    undeclared = [name for name in _undeclared(default) if not OTHER_PURPOSE.search(name)]
    named = list(filter(NAMES_CUDA.search, declared))
    groups = [named, list(filter(NAMES_CUDA.search, undeclared))]
    if level < _Cuda.ENABLED:
        groups.append([name for name in declared if name not in named])

    best: list[Switch] = []
    for names in groups:
        results = []
        for name in names:
            value = _value_to_try(name, default)
            trace = project.trace({name: value})
            reached = _cuda_level(trace)
            # Many optional parts only link a CUDA library. That counts if the name says CUDA.
            if reached > level and (reached > _Cuda.LINKED or name in named):
                switch = Switch(Kind.CMAKE, name, value, TURNS_CUDA_ON)
                results.append((reached, _count_errors(trace), switch))
        if results:
            # The sort is stable, so a project's own option stays ahead of a vendored one's.
            results.sort(key=lambda result: (-result[0], result[1]))
            level = results[0][0]
            best = [switch for reached, _, switch in results if reached == level]
        if level >= _Cuda.ENABLED and best:
            break
    return best


def _undeclared(trace: Trace) -> list[str]:
    """List the variables that a user can set, though no `option` declares them."""
    names = []
    for name in trace.undeclared:
        is_cmakes = re.search(r"^CMAKE_|_FOUND$|^CUDA$", name)
        if re.fullmatch(r"[A-Z]\w*_\w+", name) and not is_cmakes and name not in trace.options:
            names.append(name)
    return names


def _value_to_try(name: str, trace: Trace) -> str:
    value = trace.options.get(name)
    if not is_on(value):
        return "ON"
    if re.fullmatch(r"(?i)on|true|yes|1", value or ""):
        return "OFF"
    # This option is a choice, such as BACKEND=cpu. Spell "cuda" as the project does.
    for call in trace.calls:
        if call.name == "set_property" and name in call.arguments:
            for word in call.arguments:
                if word.lower() == "cuda":
                    return word
    return "CUDA" if (value or "").isupper() else "cuda"


def _find_shared_switch(project: CMakeProject, chosen: dict[str, str]) -> Switch | None:
    """Find the option that links NVIDIA's shared libraries, if the default is the static ones."""

    def links_static(trace: Trace) -> bool:
        names = [" ".join(_libraries(call)) for call in trace.calls]
        names += [call.text for call in trace.calls if call.name == "find_library"]
        return any(map(_STATIC_LIBRARY.search, names))

    trace = project.trace(chosen)
    if not links_static(trace):
        return None
    for name in [*trace.options, *_undeclared(trace)]:
        if re.search(r"(?i)shared|static|dynamic", name):
            value = _value_to_try(name, trace)
            if not links_static(project.trace(chosen | {name: value})):
                return Switch(Kind.CMAKE, name, value, "links NVIDIA's shared libraries")
    return None


def _find_portable_switch(project: CMakeProject, chosen: dict[str, str]) -> Switch | None:
    """Find the option that removes -march=native, and does not leave out any file."""

    def is_native(trace: Trace) -> bool:
        return any(_sets_flags(call) and "-march=native" in call.text for call in trace.calls)

    trace = project.trace(chosen)
    if not is_native(trace):
        return None
    likely = re.compile(r"(?i)native|portable|march|arch_|_arch|optimi[sz]|host|tune|distrib")
    names = sorted([*trace.options, *_undeclared(trace)], key=lambda name: not likely.search(name))
    for name in names:
        if name in chosen:
            continue
        value = _portable_value(name, trace)
        changed = project.trace(chosen | {name: value})
        if is_native(changed) or _count_errors(changed) > _count_errors(trace):
            continue
        if set(_sources(changed)) >= set(_sources(trace)):
            return Switch(Kind.CMAKE, name, value, MAKES_PORTABLE)
    return None


def _portable_value(name: str, trace: Trace) -> str:
    value = trace.options.get(name, "")
    if name.endswith("FLAGS") or "-march" in value:
        return "-mtune=generic"  # Projects take an empty value to mean their default.
    return "x86-64" if value == "native" else _value_to_try(name, trace)


def _cuda_level(trace: Trace) -> _Cuda:
    level = _Cuda.NONE
    for call in trace.calls:
        if call.name.startswith(("cuda_add_", "cuda_compile")):
            return _Cuda.COMPILED
        languages = call.arguments[1:] if call.name == "project" else call.arguments
        if call.name in ("project", "enable_language") and "CUDA" in languages:
            level = _Cuda.ENABLED
        elif call.name == "target_link_libraries" and re.search(r"CUDA::|\bcudart", call.text):
            level = max(level, _Cuda.LINKED)
    if level == _Cuda.ENABLED and any(path.suffix == ".cu" for path in _sources(trace)):
        return _Cuda.COMPILED
    return level


def _count_errors(trace: Trace) -> int:
    return sum(call.name == "message" and "FATAL_ERROR" in call.arguments for call in trace.calls)


def _sources(trace: Trace) -> Iterator[Path]:
    for call in trace.calls:
        if _ADDS_SOURCES.fullmatch(call.name):
            for word in ";".join(call.arguments[1:]).split(";"):
                if "." in word:
                    yield Path(os.path.normpath(call.folder / word))


def _sets_flags(call: Call) -> bool:
    if _ADDS_FLAGS.fullmatch(call.name):
        return True
    variable = " ".join(call.arguments[: 1 if call.name == "set" else 2])
    is_assignment = call.name in ("set", "list", "string")
    return is_assignment and bool(re.search(r"\b(CMAKE_\w+|CUDA_NVCC)_FLAGS", variable))


def _sets_archs(call: Call) -> bool:
    """Return whether the call chooses archs although the build was given some."""
    if _sets_flags(call) and ARCH_FLAG.search(call.text):
        return True
    if call.name == "cuda_select_nvcc_arch_flags":
        return True
    if "CACHE" in call.arguments and "FORCE" not in call.arguments:
        return False  # This is only a default.
    if call.name not in ("set", "list") and "propert" not in call.name:
        return False
    words = ";".join(call.arguments).split(";")
    for name, value in pairwise(words):
        if name in ("CMAKE_CUDA_ARCHITECTURES", "CUDA_ARCHITECTURES"):
            is_change = call.name != "list" or words[0] == "APPEND"
            return is_change and value != GIVEN_ARCHS and bool(_ARCH_VALUE.fullmatch(value))
    return False


def _libraries(call: Call) -> list[str]:
    if call.name in ("target_link_libraries", "link_libraries"):
        words = call.arguments[1:] if call.name.startswith("target") else call.arguments
        return re.findall(r"(?:-l)?(\w+)", " ".join(words))
    if call.name in ("find_package", "find_library") and "REQUIRED" in call.arguments:
        return call.arguments
    return []


def _asks_for_old_cmake(call: Call) -> bool:
    if call.name != "cmake_minimum_required":
        return False
    newest = call.text.rpartition("...")[2].removeprefix("VERSION ")
    return bool(re.match(r"2\.|3\.[0-4]\b", newest))


def _downloads(call: Call) -> bool:
    return call.name in _DOWNLOADS or (call.name == "file" and "DOWNLOAD" in call.arguments[:1])
