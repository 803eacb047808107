"""Package the library that CMake built. setuptools treats this as a pure-Python project."""

from runpy import run_path

from setuptools import setup

setup(
    name="vision",
    version=run_path("vision/libinfo.py")["__version__"],
    description="A small image library in the shape of a large CMake project",
    license="Apache-2.0",
    python_requires=">=3.10",
    packages=["vision"],
    package_data={"vision": ["libvision.*"]},
    extras_require={"onnx": ["onnx"]},
)
