"""Compute a*x + y and the dot product in single precision, on a GPU or a CPU."""

import ctypes
import sys
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

__version__ = version("saxpy")

_NAME = "libsaxpy.dylib" if sys.platform == "darwin" else "libsaxpy.so"
_library = ctypes.CDLL(str(Path(__file__).with_name(_NAME)))

has_cuda = hasattr(_library, "saxpy_gpu")
"""True if this wheel contains GPU code."""


class CudaError(RuntimeError):
    """A call with `gpu=True` failed. Such a call never falls back to the CPU."""


def saxpy(a: float, x: Sequence[float], y: Sequence[float], *, gpu: bool = False) -> list[float]:
    xs, ys = _arrays(x, y)
    _call("saxpy", gpu, len(xs), ctypes.c_float(a), xs, ys)
    return list(ys)


def dot(x: Sequence[float], y: Sequence[float], *, gpu: bool = False) -> float:
    total = ctypes.c_float()
    _call("dot", gpu, len(x), *_arrays(x, y), ctypes.byref(total))
    return total.value


def _arrays(x: Sequence[float], y: Sequence[float]) -> tuple[ctypes.Array, ctypes.Array]:
    if len(x) != len(y):
        raise ValueError(f"x has {len(x)} values and y has {len(y)}")
    array = ctypes.c_float * len(x)
    return array(*x), array(*y)


def _call(name: str, gpu: bool, *arguments: object) -> None:
    if gpu and not has_cuda:
        raise CudaError(f"saxpy {__version__} was built without CUDA")
    if code := getattr(_library, f"{name}_{'gpu' if gpu else 'cpu'}")(*arguments):
        _library.gpu_error.restype = ctypes.c_char_p
        raise CudaError(f"{_library.gpu_error(code).decode()} (error {code})")
