"""Read the GPU archs from an nvcc command, and replace them for `force-archs`.

An arch is spelt as nvcc does, without its prefix: `90`, `90a` or `100f`.
"""

from __future__ import annotations

import os
import re
import shlex
from pathlib import Path
from typing import NamedTuple

from .nvcc_command import (
    FLAG_VARIABLES,
    OPTIONS_FILE_FLAGS,
    is_compiler_test,
    list_sources,
    with_nvcc_variables,
)

_GENCODE_FLAGS = ("-gencode", "--generate-code")
_ARCH_FLAGS = ("-arch", "--gpu-architecture")
_CODE_FLAGS = ("-code", "--gpu-code")
_LTO_FLAGS = {"-dlto", "--dlink-time-opt", "-lto"}
_COMPILE_FLAGS = {"-c", "--compile", "-dc", "--device-c", "-dw", "--device-w"}
# With these, nvcc writes the code for just one arch, or no code at all.
_NO_FATBIN_FLAGS = {
    *("-ptx", "--ptx", "-cubin", "--cubin", "-optix-ir", "--optix-ir", "-ltoir", "--ltoir"),
    *("-E", "--preprocess", "-M", "-MM", "--generate-dependencies", "-V", "--version"),
}
_ARCH_FLAG_TEXT = re.compile(r"compute_[0-9]|sm_[0-9]|-arch\b|--gpu-architecture")
_TARGET = re.compile(r"(sm|compute|lto)_([0-9]+[af]?)")
# CMake learns what `native` means by running this program, which lists the machine's GPUs.
_CMAKE_GPU_PROBE = "CMakeCUDACompilerABI.cu"
_FAKE_GPUS = """
static const int pipeline_archs[] = {ARCHS};
#undef cudaGetDeviceProperties
#define cudaGetDeviceCount(count) (*(count) = sizeof pipeline_archs / sizeof(int), cudaSuccess)
#define cudaGetDeviceProperties(p, i) \\
    ((p)->major = pipeline_archs[i] / 10, (p)->minor = pipeline_archs[i] % 10, cudaSuccess)
"""


class Targets(NamedTuple):
    """The archs that a command compiles for, by kind of code."""

    cubin: list[str]
    ptx: list[str]

    def includes(self, other: Targets) -> bool:
        return set(other.cubin) <= set(self.cubin) and set(other.ptx) <= set(self.ptx)


class ArchFlags:
    """An nvcc command, split into its arch flags and its other arguments."""

    def __init__(self, arguments: list[str]) -> None:
        self.arguments = arguments
        self.other_arguments: list[str] = []
        self.has_arch_flags = False
        gencodes: list[str] = []
        arch, codes = "", []

        words = iter(inline_options_files(arguments, _ARCH_FLAG_TEXT))
        for word in words:
            flag, equals_sign, value = word.partition("=")
            if flag not in (*_GENCODE_FLAGS, *_ARCH_FLAGS, *_CODE_FLAGS):
                self.other_arguments.append(word)
                continue
            self.has_arch_flags = True
            if not equals_sign:
                value = next(words, "")
            if flag in _GENCODE_FLAGS:
                gencodes.append(value)
            elif flag in _CODE_FLAGS:
                codes.append(value)
            else:
                arch = value

        found = []
        for gencode in gencodes:
            virtual_arch, _, code = gencode.partition("code=")
            found += _read_targets(virtual_arch, code)
        # Alone, -arch=sm_90 means a cubin and PTX. `native` and `all` name no arch here.
        found += _read_targets(arch, " ".join(codes or [arch, arch.replace("sm_", "compute_")]))
        self.targets = Targets(
            cubin=[name for kind, name in found if kind != "compute"],
            ptx=[name for kind, name in found if kind == "compute"],
        )
        self._kinds = {kind for kind, _ in found}

    @property
    def writes_fatbin(self) -> bool:
        return _NO_FATBIN_FLAGS.isdisjoint(self.other_arguments)

    def forced_to(self, wanted: Targets) -> list[str]:
        """Return the command with `wanted` in place of its own archs."""
        targets = _keep_specialisations(self.targets, wanted)
        is_unchanged = targets.includes(self.targets) and self.targets.includes(targets)
        if is_unchanged or not self.writes_fatbin:
            return self.arguments

        others = self.other_arguments
        kinds = [kind for kind in ("sm", "lto") if kind in self._kinds] or ["sm"]
        # When it compiles, nvcc does not accept -dlto together with -gencode.
        if list_sources(others) and not _LTO_FLAGS.isdisjoint(others):
            others = [word for word in others if word not in _LTO_FLAGS]
            # `lto_90` replaces the flag. A command that also links has to do without LTO.
            kinds = ["sm"] if _COMPILE_FLAGS.isdisjoint(others) else ["lto"]
        flags = []
        for name in targets.cubin:
            flags += [f"-gencode=arch=compute_{name},code={kind}_{name}" for kind in kinds]
        flags += [f"-gencode=arch=compute_{name},code=compute_{name}" for name in targets.ptx]
        return [*flags, *others]


def _read_targets(virtual_arch: str, code: str) -> list[tuple[str, str]]:
    """List the kind and name of each target. `sm_100` from `compute_100f` is really 100f."""
    suffix = re.search(r"_[0-9]+([af])", virtual_arch)
    targets = []
    for kind, name in _TARGET.findall(code):
        targets.append((kind, name + suffix[1] if suffix and name.isdecimal() else name))
    return targets


def force_archs(arguments: list[str], wanted: Targets, scratch: Path) -> list[str]:
    """Return nvcc's arguments for `force-archs`. Take arch flags out of nvcc's variables too."""
    if ArchFlags(with_nvcc_variables([])).has_arch_flags:
        arguments = with_nvcc_variables(arguments)
        for name in FLAG_VARIABLES:
            os.environ.pop(name, None)
    sources = list_sources(arguments)
    if sources and Path(sources[0]).name == _CMAKE_GPU_PROBE:
        arguments = ["-include", str(_write_fake_gpus(wanted, scratch)), *arguments]

    # A command without arch flags gets nvcc's default arch. That matters when it compiles or links
    # the project's files, but not when a build system asks nvcc about itself.
    flags = ArchFlags(arguments)
    inputs = sources or [word for word in arguments if word.endswith(".o")]
    builds_project = bool(inputs) and not is_compiler_test(inputs[0])
    return flags.forced_to(wanted) if flags.has_arch_flags or builds_project else arguments


def _write_fake_gpus(wanted: Targets, scratch: Path) -> Path:
    """Write a header with which CMake finds the recipe's GPUs. Without a GPU, `native` fails."""
    numbers = dict.fromkeys(name.rstrip("af") for name in wanted.cubin or wanted.ptx)
    path = scratch / "fake-gpus.h"
    path.write_text(_FAKE_GPUS.replace("ARCHS", ", ".join(numbers)), encoding="utf-8")
    return path


def _keep_specialisations(own: Targets, wanted: Targets) -> Targets:
    """Return `wanted`, but with the `a` and `f` archs that the project chose for this file."""
    names = {*own.cubin, *own.ptx}
    special = {name for name in names if not name.isdecimal()}
    if special and special == names:
        # The file is written for these GPUs alone, and may not even compile for others.
        return own
    special -= set(wanted.cubin)  # The recipe may ask for both 9.0 and 9.0a.
    cubin = [_specialised(name, special) for name in wanted.cubin]
    return Targets(list(dict.fromkeys(cubin)), wanted.ptx)


def _specialised(name: str, special: set[str]) -> str:
    if not name.isdecimal():
        return name
    if f"{name}a" in special:
        return f"{name}a"
    # 100f is also for the later GPUs of its family, such as 10.3.
    family = range(int(name) // 10 * 10, int(name) + 1)
    if any(f"{number}f" in special for number in family):
        return f"{name}f"
    return name


def inline_options_files(arguments: list[str], wanted_text: re.Pattern[str]) -> list[str]:
    """Replace each `--options-file FILE` that holds `wanted_text` with the words in the file."""
    result = []
    words = iter(arguments)
    for word in words:
        flag, equals_sign, value = word.partition("=")
        if flag not in OPTIONS_FILE_FLAGS:
            result.append(word)
            continue
        for name in (value if equals_sign else next(words, "")).split(","):
            path = Path(name)
            text = path.read_text(encoding="utf-8", errors="replace") if path.is_file() else ""
            result += shlex.split(text) if wanted_text.search(text) else [flag, name]
    return result
