"""Find the environment variables that a `setup.py` needs, by the code that each one turns on."""

import ast
import re
from collections import defaultdict

from pipeline.init.setup_script import GIVEN_VARIABLES, HAS_GPU, Change, Script
from pipeline.init.switches import (
    ARCH_FLAG,
    DEFINE,
    MAKES_PORTABLE,
    NAMES_CUDA,
    OTHER_PURPOSE,
    TURNS_CUDA_ON,
    BuildFacts,
    Kind,
    Switch,
)

_COMPILES_CUDA = re.compile(r"CUDAExtension|\.cu'|(?i:-D\w*CUDA\w*(:BOOL)?=(ON|1|TRUE))")
_CHOOSES_CUDA = re.compile(r"(?i)'cuda'|(cuda|gpu)\w* = True|(with|use)_cuda|cuda\w*\(")
_DOWNLOADS = re.compile(r"urlretrieve|urlopen|requests\.get")
_ASKS_THE_GPU = re.compile(r"cuda\.get_device_(capability|properties)\(")
_FORCES_BUILD = "makes setup.py compile, and not download a wheel"
_GIVES_ARCHS = "stands in for a GPU on the build machine; check that setup.py takes 8.0;9.0+PTX"


def read_setup_switches(tree: ast.Module) -> BuildFacts:
    script = Script(tree)
    facts = BuildFacts()
    default_code = script.code_that_may_run({})
    found = []
    for name in script.variables:
        if name in GIVEN_VARIABLES or OTHER_PURPOSE.search(name):
            continue
        value, change = _first_change(script, name)
        if _forces_build(name, change, default_code):
            facts.common_switches.append(Switch(Kind.VARIABLE, name, value, _FORCES_BUILD))
        elif "ARCH" in name and _ASKS_THE_GPU.search(change.lost):
            facts.cuda_switches.append(Switch(Kind.VARIABLE, name, "{archs}", _GIVES_ARCHS))
        elif _turns_cuda_on(name, change, default_code):
            found.append(Switch(Kind.VARIABLE, name, value, TURNS_CUDA_ON))
        elif _removes_native_flag(change):
            facts.common_switches.append(Switch(Kind.VARIABLE, name, value, MAKES_PORTABLE))

    found.sort(key=lambda switch: (not NAMES_CUDA.search(switch.name), "ONLY" in switch.name))
    facts.cuda_switches += found[:1]
    facts.other_cuda_switches = found[1:]

    chosen = {switch.name: switch.value for switch in facts.cuda_switches + facts.common_switches}
    facts.needs_gpu = _needs_gpu(script, chosen)
    code = script.code_that_may_run(chosen)
    facts.sets_own_archs = _sets_archs(code)
    facts.asks_for_cxx17 = "c++17" in code and "c++20" not in code
    facts.macros = set(re.findall(r"'(?:-D)?(\w+)", code))
    facts.cmake_defines = _cmake_defines(code)
    for names in re.findall(r"libraries'?\]?\s*(?:\+?=|:|\.extend\()\s*\[([^]]*)", code):
        facts.libraries.update(re.findall(r"'(\w+)'", names))
    facts.libraries.update(re.findall(r"'-l(\w+)'", code))
    return facts


def _first_change(script: Script, name: str) -> tuple[str, Change]:
    """Find a value of the variable that changes which code runs."""
    for value in script.values_to_try(name):
        change = script.change({}, {name: value})
        if change.gained or change.lost:
            return value, change
    return "", Change("", "")


def _forces_build(name: str, change: Change, default_code: str) -> bool:
    if ".whl" not in default_code or not _DOWNLOADS.search(default_code):
        return False
    if name.endswith("FORCE_BUILD"):
        return bool(change.gained or change.lost)
    stops_download = _DOWNLOADS.search(change.lost) and not _DOWNLOADS.search(change.gained)
    return bool(stops_download) and "super().run()" in change.gained


def _turns_cuda_on(name: str, change: Change, default_code: str) -> bool:
    if _COMPILES_CUDA.search(change.lost) or re.search(r"(?:^|_)(NO|SKIP|DISABLE)_", name):
        return False
    if not NAMES_CUDA.search(name):
        # If there are kernels without it, then it only adds an optional part.
        return bool(
            _COMPILES_CUDA.search(change.gained) and not _COMPILES_CUDA.search(default_code)
        )
    if re.search(r"ARCH|PATH|HOME|DIR|ROOT|FLAGS|VERSION|THREADS|CCBIN", name):
        return False
    return bool(_COMPILES_CUDA.search(change.gained) or _CHOOSES_CUDA.search(change.gained))


def _removes_native_flag(change: Change) -> bool:
    is_removed = "-march=native" in change.lost and "-march=native" not in change.gained
    return is_removed and "Extension(" not in change.lost


def _needs_gpu(script: Script, chosen: dict[str, str]) -> bool:
    """Return whether the script fails, or leaves out its kernels, on a machine with no GPU."""
    without_gpu = chosen | {HAS_GPU: ""}
    change = script.change(chosen | {HAS_GPU: "1"}, without_gpu)
    if "raise" in change.gained.splitlines():
        return True
    code = script.code_that_may_run(without_gpu)
    loses_kernels = _COMPILES_CUDA.search(change.lost) and not _COMPILES_CUDA.search(code)
    return bool(loses_kernels or _ASKS_THE_GPU.search(code))


def _sets_archs(code: str) -> bool:
    # A flag and its value can be separate items of a list: '-arch', 'sm_80'.
    if ARCH_FLAG.search(code.replace("', '", " ")):
        return True
    if re.search(r"-DCMAKE_CUDA_ARCHITECTURES=(\d|native|all)", code):
        return True
    return bool(re.search(r"environ\['(TORCH_CUDA_ARCH_LIST|CUDAARCHS)'\] = ", code))


def _cmake_defines(code: str) -> dict[str, str]:
    """Return the -D options to which the code gives only one value."""
    values = defaultdict(set)
    for name, value in DEFINE.findall(code):
        values[name].add(value)
    return {name: found.pop() for name, found in values.items() if len(found) == 1}
