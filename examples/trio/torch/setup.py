from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

flags = {"cxx": ["-O2", "-g0"]}

setup(
    ext_modules=[CUDAExtension("rmsnorm_torch._C", ["csrc/binding.cpp"], extra_compile_args=flags)],
    cmdclass={"build_ext": BuildExtension},
)
