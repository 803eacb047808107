"""Decode images and do simple arithmetic, on the CPU or the GPU."""

import ctypes
import math
from pathlib import Path

from .libinfo import __version__ as __version__

library = ctypes.CDLL(str(next(Path(__file__).parent.glob("libvision.*"))))


def _call(name, *arguments):
    if not hasattr(library, f"vision_{name}"):
        raise RuntimeError(f"this build of vision has no {name}")
    if error := getattr(library, f"vision_{name}")(*arguments):
        raise RuntimeError(f"{name} failed with code {error}")


def _floats(values):
    return (ctypes.c_float * len(values))(*values)


def decode(file):
    """Decode the bytes of an image file, such as a PNG or JPEG, into rows of gray pixels."""
    shape = (ctypes.c_int * 2)()
    _call("decode", file, len(file), shape, None)
    height, width = shape
    pixels = (ctypes.c_uint8 * (height * width))()
    _call("decode", file, len(file), shape, pixels)
    return [pixels[row * width : (row + 1) * width] for row in range(height)]


def scale(values, factor, gpu=False):
    result = _floats(values)
    _call("gpu_scale" if gpu else "scale", result, len(values), ctypes.c_float(factor))
    return list(result)


def matmul(a, b, gpu=False):
    """Multiply two square matrices. Each matrix is a flat list in row-major order."""
    size = math.isqrt(len(a))
    if not size * size == len(a) == len(b):
        raise ValueError("the matrices must be square and of one size")
    result = _floats([0] * len(a))
    _call("gpu_matmul" if gpu else "matmul", _floats(a), _floats(b), result, size)
    return list(result)


def softmax(values):
    result = _floats(values)
    _call("gpu_softmax", result, len(values))
    return list(result)


def all_reduce(values):
    result = _floats([0] * len(values))
    _call("gpu_all_reduce", _floats(values), result, len(values))
    return list(result)


def scale_as_onnx(factor):
    """Return an ONNX model that does the same as `scale`. This needs the onnx package."""
    import onnx.parser

    return onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]> scale (float[N] x) => (float[N] y)'
        f"{{ factor = Constant<value_float = {float(factor)}>() y = Mul(x, factor) }}"
    )
