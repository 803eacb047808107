"""CUDA libraries built by nvcc."""

import os
import subprocess
from types import SimpleNamespace

from pipeline.cache import cached_folder
from pipeline.cuda.arch import Archs
from pipeline.cuda.toolkits import CudaVersion
from pipeline.supply.toolkit import supply_toolkit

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

    return cached_folder("test-cuda", [cuda, name, key, arguments, source], fill) / name


def unit(archs, kernel="attention_fwd", *flags, cuda="13.0"):
    """An object file with one kernel of that name; with none for None."""
    source = _KERNEL.replace("NAME", kernel) if kernel else _NO_KERNEL
    gencode = Archs.parse(archs).gencode.split() if archs else []
    return nvcc(cuda, "unit.o", kernel or "empty", "-c", *gencode, *flags, source=source)


def fatbin(archs, kernel, cuda="13.0"):
    source = f'extern "C" __global__ void {kernel}() {{}}'
    return nvcc(
        cuda, "k.fatbin", kernel, "-fatbin", *Archs.parse(archs).gencode.split(), source=source
    )


def link(*units, archs=None, flags=(), cuda="13.0"):
    """`archs` are those of the device link, which matter only with -rdc."""
    gencode = Archs.parse(archs).gencode.split() if archs else []
    return nvcc(cuda, "libk.so", "", "-shared", "-Xlinker", "-s", *gencode, *flags, *units)


def cuda_library(archs, *flags, cuda="13.0"):
    return link(unit(archs, "attention_fwd", *flags, cuda=cuda), cuda=cuda)


def relocatable(first, second, linked):
    units = (unit(first, "attention_fwd", "-rdc=true"), unit(second, "marlin_gemm", "-rdc=true"))
    return link(*units, archs=linked, flags=("-rdc=true",))
