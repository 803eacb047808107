"""CUDA libraries built by nvcc, and what an H100 with driver 580 does when it launches them."""

import os
import subprocess
from types import SimpleNamespace
from typing import NamedTuple

from pipeline.build.toolkit import supply_toolkit
from pipeline.cache import cached
from pipeline.cuda.arch import Archs
from pipeline.cuda.toolkits import CudaVersion

RELEASE = "8.0;8.6;8.9;9.0;10.0;12.0+PTX"

_KERNEL = """
namespace ops { template <int N> __global__ void NAME(int *out) { *out = N; } }
extern "C" int launch_NAME() {
    int *device, host = 0;
    if (int error = cudaMalloc(&device, sizeof host)) return error;
    ops::NAME<128><<<1, 1>>>(device);
    if (int error = cudaGetLastError()) return error;
    if (int error = cudaMemcpy(&host, device, sizeof host, cudaMemcpyDeviceToHost)) return error;
    return host == 128 ? 0 : -1;
}
"""
_NO_KERNEL = "__device__ int counter; int host_only() { return 1; }"


def nvcc(cuda, name, key, *arguments, source=None):
    quiet = SimpleNamespace(step=lambda text: None, warn=lambda text: None)

    def fill(folder):
        toolkit = supply_toolkit(CudaVersion.parse(cuda), quiet)
        inputs = []
        if source:
            # The file's name makes the unit's identity in relocatable code.
            inputs = [folder / f"{key}.cu"]
            inputs[0].write_text(source)
        command = [toolkit.nvcc, "-Xcompiler", "-fPIC", "-allow-unsupported-compiler", *inputs]
        env = os.environ | {"LIBRARY_PATH": str(toolkit.home / "lib64")}
        subprocess.run([*command, *arguments, "-o", folder / name], env=env, check=True)

    return cached("test-cuda", [cuda, name, key, arguments, source], fill) / name


def unit(archs, kernel="attention_fwd", *flags, cuda="13.0"):
    """An object file with one kernel of that name; with none for None."""
    source = _KERNEL.replace("NAME", kernel) if kernel else _NO_KERNEL
    gencode = Archs.parse(archs).gencode.split() if archs else []
    return nvcc(cuda, "unit.o", kernel or "empty", "-c", *gencode, *flags, source=source)


def link(*units, archs=None, flags=(), cuda="13.0"):
    """`archs` are those of the device link, which matter only with -rdc."""
    gencode = Archs.parse(archs).gencode.split() if archs else []
    return nvcc(cuda, "libk.so", "", "-shared", "-Xlinker", "-s", *gencode, *flags, *units)


def cuda_library(archs, *flags, cuda="13.0"):
    return link(unit(archs, "attention_fwd", *flags, cuda=cuda), cuda=cuda)


def relocatable(first, second, linked):
    units = (unit(first, "attention_fwd", "-rdc=true"), unit(second, "marlin_gemm", "-rdc=true"))
    return link(*units, archs=linked, flags=("-rdc=true",))


def _compressed(mode):
    return cuda_library(RELEASE, f"--compress-mode={mode}", "-Xfatbin", "-compress-all")


class Launch(NamedTuple):
    build: object
    verdict: str
    """The gate's, for 9.0."""
    errors: tuple
    """What the GPU returned for attention_fwd, and for marlin_gemm where there is one."""


H100 = {
    "release": Launch(lambda: cuda_library(RELEASE), "native", (0,)),
    "compress-none": Launch(lambda: cuda_library(RELEASE, "--compress-mode=none"), "native", (0,)),
    "compress-speed": Launch(lambda: _compressed("speed"), "native", (0,)),
    "compress-balance": Launch(lambda: _compressed("balance"), "native", (0,)),
    "compress-size": Launch(lambda: _compressed("size"), "native", (0,)),
    "sm_90a": Launch(lambda: cuda_library("90a"), "native", (0,)),
    "compute_90a": Launch(lambda: cuda_library("compute_90a"), "jit", (0,)),
    "sm_90-by-13.3": Launch(lambda: cuda_library("90", cuda="13.3"), "native", (0,)),
    "sm_90-and-ptx-by-13.3": Launch(lambda: cuda_library("90+PTX", cuda="13.3"), "native", (0,)),
    "compute_80": Launch(lambda: cuda_library("compute_80"), "jit", (0,)),
    "compute_80-by-13.3": Launch(lambda: cuda_library("compute_80", cuda="13.3"), "jit", (222,)),
    "no-9.0": Launch(lambda: cuda_library(RELEASE.replace("9.0;", "")), "none", (209,)),
    "sm_80": Launch(lambda: cuda_library("80"), "none", (209,)),
    "compute_100": Launch(lambda: cuda_library("compute_100"), "none", (209,)),
    "blackwell-a-and-f": Launch(lambda: cuda_library("100a;120f+PTX"), "none", (209,)),
    "second-unit-lacks-9.0": Launch(
        lambda: link(unit(RELEASE), unit("80", "marlin_gemm")), "partial", (0, 209)
    ),
    "unit-with-no-kernels": Launch(lambda: link(unit(RELEASE), unit("80", None)), "native", (0,)),
    "rdc-ptx": Launch(lambda: relocatable("80+PTX", "80+PTX", "80"), "jit", (0, 0)),
    "rdc-cubin": Launch(lambda: relocatable("80;90", "80;90", "80;90"), "native", (0, 0)),
    "rdc-no-ptx": Launch(lambda: relocatable("80", "80", "80"), "none", (500, 500)),
    "rdc-one-ptx": Launch(lambda: relocatable("80+PTX", "80", "80"), "partial", (0, 500)),
    "rdc-linked-without-9.0": Launch(lambda: relocatable("80;90", "80;90", "80"), "native", (0, 0)),
    "rdc-linked-for-7.5": Launch(lambda: relocatable("80;90", "80;90", "75"), "native", (0, 0)),
    "rdc-ptx-linked-for-7.5": Launch(lambda: relocatable("80+PTX", "80+PTX", "75"), "jit", (0, 0)),
    "rdc-unit-lacks-9.0": Launch(lambda: relocatable("80;90", "80", "80;90"), "partial", (0, 500)),
    "rdc-unit-has-ptx-for-9.0": Launch(
        lambda: relocatable("80;90", "80+PTX", "80;90"), "native", (0, 0)
    ),
    "rdc-ptx-and-empty-unit": Launch(
        lambda: link(
            unit("80+PTX", "attention_fwd", "-rdc=true"),
            unit("80", None, "-rdc=true"),
            archs="80",
            flags=("-rdc=true",),
        ),
        "jit",
        (0,),
    ),
}
