"""Kernels of the kinds that real projects have. Each kind changes the layout of its cubin."""

from pipeline.cuda.arch import Archs
from tests.support.kernels import link, nvcc

# Each defines the kernel NAME, which must set *out from 0 to 128.
KINDS = {
    "trivial": "__global__ void NAME(int *out) { *out = 128; }",
    "printf": """
        #include <cstdio>
        __global__ void NAME(int *out) { if (*out) printf("%d", *out); *out = 128; }""",
    "assert": """
        #include <cassert>
        __global__ void NAME(int *out) { assert(*out == 0); *out = 128; }""",
    "sinf": "__global__ void NAME(int *out) { *out = 128 + sinf(*out); }",
    "device_variable": """
        __device__ int NAME_value = 128;
        __global__ void NAME(int *out) { *out = NAME_value; }""",
    "constant": """
        __constant__ int NAME_table[2] = {128, 1};
        __global__ void NAME(int *out) { *out = NAME_table[*out]; }""",
    "shared_memory": """
        __global__ void NAME(int *out) {
            __shared__ int slots[32];
            slots[threadIdx.x] = 128;
            __syncthreads();
            *out = slots[*out];
        }""",
    "malloc": """
        __global__ void NAME(int *out) {
            int *volatile room = (int *)malloc(sizeof(int));
            *out = room ? 128 : 1;
            free(room);
        }""",
    "function_pointer": """
        static __device__ __noinline__ int twice(int n) { return 2 * n; }
        static __device__ __noinline__ int half(int n) { return n / 2; }
        static __device__ int (*choices[])(int) = {twice, half};
        __global__ void NAME(int *out) { *out = choices[*out](64); }""",
    "texture": """
        __global__ void NAME(int *out, cudaTextureObject_t texture = 0) {
            *out = texture ? tex1Dfetch<int>(texture, 0) : 128;
        }""",
    "internal_template": """
        namespace { template <class T> __global__ void __launch_bounds__(32) NAME(T *out) {
            atomicAdd(out, 128);
        } }""",
    "no_parameters": """
        extern "C" __global__ void NAME_idle() {}
        extern "C" void start_NAME_idle() { NAME_idle<<<1, 1>>>(); }
        static __global__ void NAME(int *out) { *out = 128; }""",
}
_LAUNCH = """
extern "C" int launch_NAME() {
    int *device, host = 0;
    if (int error = cudaMalloc(&device, sizeof host)) return error;
    if (int error = cudaMemset(device, 0, sizeof host)) return error;
    NAME<<<1, 1>>>(device);
    if (int error = cudaGetLastError()) return error;
    if (int error = cudaMemcpy(&host, device, sizeof host, cudaMemcpyDeviceToHost)) return error;
    return host == 128 ? 0 : -1;
}
"""
TOOLKITS = ("12.8", "13.0")
MODES = {
    "plain": (),
    "compressed": ("-Xfatbin", "-compress-all"),
    "debug": ("-G", "-src-in-ptx"),
    "lineinfo": ("-lineinfo",),
    "rdc": ("-rdc=true",),
    "lto": ("-rdc=true",),
}


def unit_of(code, name, archs, mode="plain", cuda="13.0"):
    """An object file with the kernel `name`, and `launch_NAME` to run it."""
    gencode = Archs.parse(archs).gencode.split()
    if mode == "lto":
        gencode = [flag.replace("code=sm_", "code=lto_") for flag in gencode]
    source = (code + _LAUNCH).replace("NAME", name)
    return nvcc(cuda, "unit.o", name, "-c", *gencode, *MODES[mode], source=source)


def kind_unit(kind, archs, mode="plain", cuda="13.0"):
    return unit_of(KINDS[kind], f"k_{kind}", archs, mode, cuda)


def every_kind(mode, cuda):
    """A library with one translation unit of each kind."""
    archs = "8.0;9.0;12.0+PTX"
    units = [kind_unit(kind, archs, mode, cuda) for kind in KINDS]
    flags = ("-dlto",) if mode == "lto" else MODES[mode]
    return link(*units, archs=archs, flags=flags, cuda=cuda)
