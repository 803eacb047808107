"""Test the installed wheel. Run it as `python -m vision.selftest [--gpu]`."""

import math
import struct
import sys
import zlib
from importlib import metadata, util

import vision


def png(rows):
    def chunk(data):
        return struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))

    header = struct.pack(">IIBBBBB", len(rows[0]), len(rows), 8, 0, 0, 0, 0)
    pixels = zlib.compress(b"".join(bytes([0, *row]) for row in rows))
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        map(chunk, (b"IHDR" + header, b"IDAT" + pixels, b"IEND"))
    )


def check_arithmetic(gpu):
    assert vision.scale(range(1000), 0.5, gpu) == [n / 2 for n in range(1000)]
    assert vision.matmul([1, 2, 3, 4], [5, 6, 7, 8], gpu) == [19, 22, 43, 50]


def check_cpu():
    assert vision.__version__ == metadata.version("vision")
    rows = [[0, 50, 100], [150, 200, 250]]
    assert vision.decode(png(rows)) == rows
    check_arithmetic(gpu=False)
    if hasattr(vision.library, "vision_gpu_scale"):  # the two version calls need no GPU
        assert vision.library.vision_cudnn_version() >= 92200
        assert vision.library.vision_nccl_version() >= 22800
    if util.find_spec("onnx"):
        assert vision.scale_as_onnx(2).graph.node[-1].op_type == "Mul"


def check_gpu():
    check_arithmetic(gpu=True)
    low, high = vision.softmax([0, math.log(3)])
    assert math.isclose(low, 0.25, rel_tol=1e-5) and math.isclose(high, 0.75, rel_tol=1e-5)
    assert vision.all_reduce([1, 2, 3]) == [1, 2, 3]


if __name__ == "__main__":
    check_gpu() if "--gpu" in sys.argv else check_cpu()
    print(f"vision {vision.__version__} passed")
