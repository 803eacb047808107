from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

sources = ["csrc/module.cpp", "csrc/ops.cpp", "csrc/kernels.cu"]
flags = {"cxx": ["-O2", "-g0"], "nvcc": ["-O3"]}

setup(
    ext_modules=[CUDAExtension("swiglu._C", sources, extra_compile_args=flags)],
    cmdclass={"build_ext": BuildExtension},
)
