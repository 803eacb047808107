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
    with_torch: bool = True
    """Whether torch's CUDA builds install it, and load it."""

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
        NvidiaLibrary("npp", "npp", r"npp(c|s|i[a-z]+)", with_torch=False),
        NvidiaLibrary("nvfatbin", "nvfatbin", "nvfatbin", with_torch=False),
        NvidiaLibrary("nvjitlink", "nvjitlink", "nvJitLink"),
        NvidiaLibrary("nvjpeg", "nvjpeg", "nvjpeg", with_torch=False),
        NvidiaLibrary("nvtx", "nvtx", r"nvToolsExt|nvtx3interop"),
        NvidiaLibrary("cudnn", "cudnn", r"cudnn\w*", in_toolkit=False),
        NvidiaLibrary("nccl", "nccl", "nccl", in_toolkit=False),
        NvidiaLibrary("cusparselt", "cusparselt", "cusparseLt", in_toolkit=False),
        NvidiaLibrary("nvshmem", "nvshmem", "nvshmem_host", in_toolkit=False),
    )
}
# NVIDIA's packages require one another.
BROUGHT_BY = {
    "cublas": ("cudnn", "cusolver"),
    "cusparse": ("cusolver",),
    "nvjitlink": ("cufft", "cusolver", "cusparse"),
}


def nvidia_library(soname: str) -> NvidiaLibrary | None:
    """The library that a name such as `libcublasLt.so.13` belongs to."""
    for library in NVIDIA_LIBRARIES.values():
        if re.fullmatch(rf"lib({library.files})\.so[.\d]*", soname):
            return library
    return None


DRIVER_FILES = r"lib(cuda|nvcuvid|nvoptix|nvidia-[\w-]+)\.so[.\d]*"
TORCH_FILES = (
    r"lib(torch(_(cpu|cuda|cuda_linalg|python|global_deps|nvshmem|hip|xpu))?"
    r"|c10(_(cuda|hip|xpu))?|shm|caffe2_nvrtc)\.(so|dylib)"
)


def is_driver(soname: str) -> bool:
    """Whether the library comes with the GPU driver, so that no wheel may carry it."""
    return bool(re.fullmatch(DRIVER_FILES, soname))


def is_torch(soname: str) -> bool:
    """Whether the library is one of PyTorch's own."""
    return bool(re.fullmatch(TORCH_FILES, soname))


def plain_soname(name: str) -> str:
    """A library's file name, without the hash that a repair tool put into it."""
    return re.sub(r"([-.][0-9a-f]{8})+(?=\.so|\.dylib)|-[0-9a-f]{32}(?=\.dll)", "", name)


# These number their sonames apart from the toolkit's major version.
_SONAME_MAJORS = {
    "cufft": {10: (10, 11), 11: (12,), 12: (13,)},
    "cusolver": {11: (11, 12), 12: (13,)},
    "cusparse": {11: (11,), 12: (12, 13)},
}


def cuda_majors(name: str) -> tuple[int, ...]:
    """The CUDA major versions that have a library of this name; none where it does not say."""
    match = re.fullmatch(r"lib(\w+)\.so\.(\d\d)[.\d]*|(\w+?)64_(\d\d)\w*\.dll", plain_soname(name))
    if not match:
        return ()
    stem, number = match[1] or match[3], int(match[2] or match[4])
    if stem in _SONAME_MAJORS:
        return _SONAME_MAJORS[stem].get(number, ())
    in_step = r"cudart|cublas(Lt)?|nvrtc|nvJitLink|nvjpeg|nvfatbin|cupti|npp(c|s|i[a-z]+)"
    return (number,) if re.fullmatch(in_step, stem) else ()
