"""NVIDIA's runtime libraries: their file names, and the PyPI packages that supply them."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class NvidiaLibrary:
    name: str
    """As a recipe's `cuda-libs` names it."""
    stem: str
    """The PyPI name between `nvidia-` and any `-cuNN`."""
    files: str
    """A pattern for its shared libraries' names, between `lib` and `.so`."""
    in_toolkit: bool = True
    """From CUDA 13 on, toolkit members lose the `-cuNN` suffix and share one folder."""

    def package(self, cuda_major: int) -> str:
        bare = self.in_toolkit and cuda_major >= 13
        return f"nvidia-{self.stem}" + ("" if bare else f"-cu{cuda_major}")

    def folder(self, cuda_major: int) -> str:
        """Where its libraries are installed, below site-packages."""
        shared = self.in_toolkit and cuda_major >= 13
        return f"nvidia/{f'cu{cuda_major}' if shared else self.stem.replace('-', '_')}/lib"


NVIDIA_LIBRARIES = {
    library.name: library
    for library in (
        NvidiaLibrary("cudart", "cuda-runtime", "cudart"),
        NvidiaLibrary("nvrtc", "cuda-nvrtc", r"nvrtc(-builtins)?"),
        NvidiaLibrary("cupti", "cuda-cupti", r"cupti|nvperf_\w+"),
        NvidiaLibrary("cublas", "cublas", r"cublas(Lt)?|nvblas"),
        NvidiaLibrary("cufft", "cufft", r"cufftw?"),
        NvidiaLibrary("cufile", "cufile", r"cufile(_rdma)?"),
        NvidiaLibrary("curand", "curand", "curand"),
        NvidiaLibrary("cusolver", "cusolver", r"cusolver(Mg)?"),
        NvidiaLibrary("cusparse", "cusparse", "cusparse"),
        NvidiaLibrary("npp", "npp", r"npp(c|s|i[a-z]+)"),
        NvidiaLibrary("nvfatbin", "nvfatbin", "nvfatbin"),
        NvidiaLibrary("nvjitlink", "nvjitlink", "nvJitLink"),
        NvidiaLibrary("nvjpeg", "nvjpeg", "nvjpeg"),
        NvidiaLibrary("nvtx", "nvtx", r"nvToolsExt|nvtx3interop"),
        NvidiaLibrary("cudnn", "cudnn", r"cudnn\w*", in_toolkit=False),
        NvidiaLibrary("nccl", "nccl", "nccl", in_toolkit=False),
        NvidiaLibrary("cusparselt", "cusparselt", "cusparseLt", in_toolkit=False),
        NvidiaLibrary("nvshmem", "nvshmem", "nvshmem_host", in_toolkit=False),
    )
}


def nvidia_library(soname: str) -> NvidiaLibrary | None:
    """The library that a name such as `libcublasLt.so.13` belongs to."""
    for library in NVIDIA_LIBRARIES.values():
        if re.fullmatch(rf"lib({library.files})\.so[.\d]*", soname):
            return library
    return None


def is_driver(soname: str) -> bool:
    """Whether the library comes with the GPU driver, so that no wheel may carry it."""
    return bool(re.fullmatch(r"lib(cuda|nvcuvid|nvoptix|nvidia-[\w-]+)\.so[.\d]*", soname))


def is_torch(soname: str) -> bool:
    """Whether the library is one of PyTorch's own."""
    parts = "cpu|cuda|cuda_linalg|python|global_deps|nvshmem|hip|xpu"
    names = rf"torch(_({parts}))?|c10(_(cuda|hip|xpu))?|shm|caffe2_nvrtc"
    return bool(re.fullmatch(rf"lib({names})\.(so|dylib)", soname))
