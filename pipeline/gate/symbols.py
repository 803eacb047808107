"""Tell from a symbol's name which library outside the wheel could define it."""

import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from pipeline.cuda.libraries import is_driver, is_torch, nvidia_library

DRIVER_FUNCTION = re.compile(r"cu(?!File|Obj|Tensor(?!Map)|DNN|BLAS|FFT)[A-Z][a-z]\w+")
NOT_DEVICE_LINKED = "__cudaRegisterLinkedBinary"
# Each symbol that the linker finds in one of these gets a version. So one with no version is not
# theirs.
_VERSIONED_LIBRARY = re.compile(
    r"(lib(c|m|mvec|dl|rt|pthread|util|resolv|nsl|anl|gcc_s|stdc\+\+|atomic)|ld-linux[\w-]*|ld64)"
    r"\.so\.\d+|libpython[\w.]+"
)
_PYTHON = re.compile(r"_?Py")
_NVIDIA = re.compile(r"_*(cu|nv|Nv|nccl|npp)")
_OPENMP = re.compile(r"GOMP_|GOACC_|omp_|acc_")
_ZLIB = re.compile(r"(de|in)flate|gz|crc32|adler32|(un)?compress|zlib|zError|get_crc_table")
# Before the first name of a C++ symbol: marks of a vtable, type or thunk, and qualifiers.
_CPP_START = re.compile(r"_Z(?:T[CHISTVW]|T[hv][n0-9_]+_|G[RV]|Z|P|K)*N?[rVKRO]*")
_TORCH_NAME = re.compile(
    r"(at|c10d?|caffe2|torch|pybind11|fmt|gloo|libkineto|tensorpipe|google|fbgemm|sdp|ao|ska|ideep"
    r"|dnnl|qnnpack|cutlass|thrust|cub|cuda|nvtx3|onnx\w*|at_\w+|pytorch\w*|TH\w+|Packed\w+|FLAGS_\w+)"
)


def first_name(symbol: str) -> str:
    """Return a C++ symbol's outermost namespace, class or function; `std` for the runtime's."""
    start = _CPP_START.match(symbol)
    if not start:
        return symbol
    length = re.match(r"[0-9]{1,4}", symbol[start.end() :])
    if not length:
        return "std"  # also operators, and the types of int and its kin
    name = symbol[start.end() + length.end() :][: int(length[0])]
    return "std" if name.startswith(("__gnu_", "__cxx")) else name


def is_always_there(symbol: str) -> bool:
    """Whether Python or the C runtime defines it, so that a library need not link anything."""
    if symbol.startswith(("__cuda", "__device_stub", "__gxx_personality", "_Z")):
        return False
    return symbol.startswith("_") or bool(_PYTHON.match(symbol)) or symbol in _glibc_symbols()


def could_define(libraries: Iterable[str], symbol: str) -> bool:
    """Whether one of these libraries, whose files we cannot see, may define the symbol."""
    if symbol.startswith(NOT_DEVICE_LINKED):
        return False
    return any(_could_define(library, symbol) for library in libraries)


def is_nvidias(symbol: str) -> bool:
    return bool(_NVIDIA.match(first_name(symbol))) and not symbol.startswith(NOT_DEVICE_LINKED)


def is_torchs(symbol: str) -> bool:
    if symbol.startswith("_Z"):
        return bool(_TORCH_NAME.fullmatch(first_name(symbol)))
    return symbol.startswith(("aoti_torch_", "torch_", "THP"))


def is_cpp_runtimes(symbol: str) -> bool:
    return first_name(symbol) == "std" or symbol.startswith("__gxx_personality")


def _could_define(library: str, symbol: str) -> bool:
    if library.startswith("libstdc++.so"):
        return is_cpp_runtimes(symbol)
    if _VERSIONED_LIBRARY.fullmatch(library):
        return False
    if library.startswith("libgomp.so"):
        return bool(_OPENMP.match(symbol))
    if library.startswith("libz.so"):
        return bool(_ZLIB.match(symbol))
    if is_driver(library):
        return is_nvidias(symbol) and not symbol.startswith(("cuda", "__cuda"))
    if nvidia_library(library):
        return is_nvidias(symbol)
    if is_torch(library):
        # torch exports C functions of many libraries: BLAS, cpuinfo, sleef and others.
        is_c = not symbol.startswith(("_Z", "__device_stub"))
        return is_c or is_cpp_runtimes(symbol) or is_torchs(symbol)
    return True


@cache
def _glibc_symbols() -> frozenset[str]:
    """What `nm -D` lists in glibc 2.36's libc and libm, less names that start with `_`."""
    return frozenset(Path(__file__).with_name("glibc_symbols.txt").read_text("ascii").split())
