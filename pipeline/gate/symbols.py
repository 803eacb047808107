"""Tell from a symbol's name which library outside the wheel could define it."""

import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from pipeline.cuda.libraries import (
    BROUGHT_BY,
    NVIDIA_LIBRARIES,
    is_driver,
    is_torch,
    nvidia_library,
)

DRIVER_FUNCTION = re.compile(
    r"cu(Init$|(Array|Checkpoint|Coredump|Ctx|DestroyExternal|Dev|Device|Driver|EGL|Event|External"
    r"|Flush|Func|GetError|GetExport|GetProc|GL|Graph|Graphics|Green|ImportExternal|Ipc|Kernel"
    r"|Launch|Library|Link|Logs|Mem|Mipmapped|Module|Multicast|Occupancy|Param|Pointer|Profiler"
    r"|SignalExternal|Stream|Surf|TensorMap|Tex|Thread|UserObject|WaitExternal)[A-Z]|Mem(cpy|set))\w*"
)
NOT_DEVICE_LINKED = "__cudaRegisterLinkedBinary"
# Each symbol that the linker finds in one of these gets a version. So one with no version is not
# theirs.
_VERSIONED_LIBRARY = re.compile(
    r"(lib(c|m|mvec|dl|rt|pthread|util|resolv|nsl|anl|gcc_s|stdc\+\+|atomic)|ld-linux[\w-]*|ld64)"
    r"\.so\.\d+|libpython[\w.]+"
)
_PYTHON = re.compile(r"_?Py(?!Init_)[A-Za-z_]|(_end|_edata|_etext|__bss_start)$")
_OF_THE_DRIVER = re.compile(r"cu[A-Z]|cuvid|nvml|Nv|optix")
# NVIDIA's libraries start their symbols with their own names, and these with others too.
_NVIDIA_PREFIXES = {"cudart": r"cuda(?-i:[A-Z])", "cufft": "cufft|fftw", "cupti": "cupti|nvp[aw]"}
# In libgcc_s, libstdc++ or its ABI library, with names that are not mangled.
_CPP_RUNTIME = re.compile(r"__gxx_personality|__cxa_|__dynamic_cast|__once_proxy|_Unwind_")
# torch's own C functions, and those of the libraries in it. BLAS and LAPACK names end in `_`.
_TORCH_C_FUNCTION = re.compile(
    r"(aoti_)?torch_|TH[A-Z]|pytorch_|mkl_|MKL_|cblas_|LAPACKE_|Dfti|v(m?[sdcz]|ml|sl)[A-Z]|Sleef_"
    r"|magma|cpuinfo_|pthreadpool_|xnn_|nnp_|dnnl_|mz_|uv_|__itt_|[sdczi][a-z0-9]{2,12}_(64_?)?$"
)
_OPENMP = re.compile(r"GOMP_|GOACC_|omp_|acc_")
_ZLIB = re.compile(r"(de|in)flate|gz|crc32|adler32|(un)?compress|zlib|zError|get_crc_table")
# Before the first name of a C++ symbol: marks of a vtable, type or thunk, and qualifiers.
_CPP_START = re.compile(r"_Z(?:T[CHISTVW]|T[hv][n0-9_]+_|G[RV]|Z|P|K)*N?[rVKRO]*")
_GLOBAL_OPERATOR = re.compile(r"_Z(?!nw|na|dl|da)[a-z][a-zA-Z]")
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
    if not length:  # also new and delete, and the types of int and its kin
        return "operator" if _GLOBAL_OPERATOR.match(symbol) else "std"
    name = symbol[start.end() + length.end() :][: int(length[0])]
    return "std" if name.startswith(("__gnu_", "__cxx")) else name


def is_always_there(symbol: str) -> bool:
    """Whether Python or the C runtime defines it, so that a library need not link anything."""
    return bool(_PYTHON.match(symbol)) or symbol in _glibc_symbols()


def could_define(libraries: Iterable[str], symbol: str) -> bool:
    """Whether one of these libraries, whose files we cannot see, may define the symbol."""
    if symbol.startswith(NOT_DEVICE_LINKED):
        return False
    return any(_could_define(library, symbol) for library in libraries)


def comes_with_torchs_cuda(symbol: str) -> bool:
    """Importing torch makes the symbols of its CUDA libraries global."""
    libraries = (each.name for each in NVIDIA_LIBRARIES.values() if each.with_torch)
    return any(_is_of_nvidia_library(name, symbol) for name in libraries)


def is_torchs(symbol: str) -> bool:
    if symbol.startswith("_Z"):
        return bool(_TORCH_NAME.fullmatch(first_name(symbol)))
    return bool(_TORCH_C_FUNCTION.match(symbol))


def is_cpp_runtimes(symbol: str) -> bool:
    return first_name(symbol) == "std" or bool(_CPP_RUNTIME.match(symbol))


def _is_of_nvidia_library(library: str, symbol: str) -> bool:
    prefix = _NVIDIA_PREFIXES.get(library, library)
    named_after_it = re.match(f"_*({prefix})", first_name(symbol), re.IGNORECASE)
    return bool(named_after_it) and not symbol.startswith(NOT_DEVICE_LINKED)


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
        return bool(_OF_THE_DRIVER.match(symbol))
    if nvidia := nvidia_library(library):
        linked = (name for name, users in BROUGHT_BY.items() if nvidia.name in users)
        return any(_is_of_nvidia_library(name, symbol) for name in (nvidia.name, *linked))
    if is_torch(library):
        is_of_a_runtime = is_cpp_runtimes(symbol) or bool(_OPENMP.match(symbol))
        return is_torchs(symbol) or is_of_a_runtime or comes_with_torchs_cuda(symbol)
    return True


@cache
def _glibc_symbols() -> frozenset[str]:
    """What `nm -D` lists in glibc 2.36's libc, libm and loader, less the private symbols."""
    return frozenset(Path(__file__).with_name("glibc_symbols.txt").read_text("ascii").split())
