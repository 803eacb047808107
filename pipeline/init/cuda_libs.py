"""Choose `cuda-libs`, from the libraries that the build links and the headers that it includes."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from pipeline.cuda.libraries import NVIDIA_LIBRARIES
from pipeline.init.switches import BuildFacts
from pipeline.init.text import read_text

_DIRECTIVE = re.compile(r"(?m)^[ \t]*#[ \t]*(include|if|ifdef|ifndef|elif|else|endif)\b(.*)")
# The endings that a library's headers and CMake targets add to its name.
_ENDINGS = r"(lt|xt|mg|dn|sp|w|_v\d+|_api|_kernel|_static|_nocallback|_\w+_infer)*"
_OTHER_NAMES = {"nvtoolsext": "nvtx", "nvidia_ml": "nvml"}


def find_cuda_libs(
    own_files: Sequence[Path], all_files: Sequence[Path], build: BuildFacts
) -> tuple[str, ...]:
    """Both lists hold C, C++ and CUDA files. `own_files` leaves out the vendored ones.

    A vendored file counts only if the build names it, or a file that counts includes it.
    """
    by_name = defaultdict(list)
    for path in all_files:
        by_name[path.name].append(path)
    waiting = [path for path in own_files if not _is_left_out(path, build)]
    waiting += build.sources.intersection(all_files)
    seen = set(waiting)
    names = set(build.libraries)
    while waiting:
        for header in _includes(read_text(waiting.pop()), build.macros):
            ending = "/" + header.rpartition("../")[2].removeprefix("./")
            matches = [path for path in by_name[Path(header).name] if str(path).endswith(ending)]
            if not matches and header.endswith(".h") and "/" not in header:
                names.add(header.removesuffix(".h"))
            waiting += set(matches) - seen
            seen.update(matches)
    libraries = {library for library in map(_library_of, names) if library}
    return tuple(sorted(libraries - {"cudart"}))  # Every toolkit has the runtime.


def _library_of(name: str) -> str | None:
    name = name.lower()
    name = _OTHER_NAMES.get(name, name)
    if name in NVIDIA_LIBRARIES:
        return name
    for library in NVIDIA_LIBRARIES:
        if re.fullmatch(library + _ENDINGS, name):
            return library
    return "npp" if name.startswith(("nppc", "nppi", "npps")) else None


def _is_left_out(path: Path, build: BuildFacts) -> bool:
    """Return whether the file is in a part of a CMake project that the build does not enter."""
    if not build.entered_folders:
        return False
    for folder in path.parents:
        if folder in build.entered_folders:
            return False
        if (folder / "CMakeLists.txt").exists():
            return True
    return False


def _includes(text: str, macros: set[str]) -> Iterator[str]:
    """Yield the included headers, except those behind a feature that the build leaves off."""
    is_off: list[bool] = []
    for directive, rest in _DIRECTIVE.findall(text):
        if directive == "include":
            header = re.match(r'\s*[<"]([^>"]+)', rest)
            if header and not any(is_off):
                yield header[1]
            continue
        if directive in ("elif", "else", "endif") and is_off:
            is_off.pop()
        if directive != "endif":
            is_off.append(directive in ("if", "ifdef", "elif") and _needs_feature(rest, macros))


def _needs_feature(condition: str, macros: set[str]) -> bool:
    """Return whether the condition needs a macro such as USE_NCCL, which the build does not set."""
    if "!" in condition or "||" in condition:
        return False
    for macro in re.findall(r"\w+", condition):
        names_library = any(word in NVIDIA_LIBRARIES for word in macro.lower().split("_"))
        if names_library and macro not in macros:
            return True
    return False
