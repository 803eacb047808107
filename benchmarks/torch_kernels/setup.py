from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

sources = ["src/bindings.cpp", "src/scale.cu", "src/softplus.cu"]

setup(
    ext_modules=[CUDAExtension("torch_kernels._C", sources)],
    cmdclass={"build_ext": BuildExtension},
)
