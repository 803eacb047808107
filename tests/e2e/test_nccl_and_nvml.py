"""Build a CMake project that links static NCCL and NVML."""

import re
import subprocess
import zipfile

import pytest

from pipeline.errors import RecipeError
from tests.support.builds import PURE
from tests.support.native import job_for

FILES = {
    "CMakeLists.txt": """
        cmake_minimum_required(VERSION 3.24)
        project(tiny CUDA)
        find_package(CUDAToolkit REQUIRED)
        find_library(NCCL nccl_static PATHS $ENV{NCCL_ROOT}/lib NO_DEFAULT_PATH REQUIRED)
        add_library(tiny SHARED tiny.cu)
        set_target_properties(tiny PROPERTIES CUDA_SEPARABLE_COMPILATION ON)
        target_link_libraries(tiny ${NCCL} CUDA::nvml)
        target_link_options(tiny PRIVATE "LINKER:-rpath,${CUDAToolkit_LIBRARY_DIR}/stubs")
        """,
    "tiny.cu": """
        #include <nccl.h>
        #include <nvml.h>
        __global__ void kernel() {}
        extern "C" int start(int *version) {
            kernel<<<1, 1>>>();
            return nvmlInit() + ncclGetVersion(version);
        }
        """,
}


@pytest.mark.parametrize("cuda", ["13.0", pytest.param("12.8", marks=pytest.mark.slow)])
def test_the_wheel_gets_nccl_from_pypi_and_nvml_from_the_driver(project, tmp_path, cuda):
    project.write(PURE | FILES)
    project.set_recipe(f"""
        source: .
        python: ["3.12"]
        cmake: {{stage: {{libtiny.so: tiny}}}}
        flavors:
          linux-cuda: {{cuda: "{cuda}", archs: "9.0", cuda-libs: [nccl>=2.28]}}
        """)
    project.build()

    library = tmp_path / "libtiny.so"
    library.write_bytes(project.member("tiny/libtiny.so"))
    dynamic = subprocess.check_output(["readelf", "-d", library], text=True)
    assert "[libnccl.so.2]" in dynamic
    assert "[libnvidia-ml.so.1]" in dynamic
    assert "stubs" not in dynamic
    (wheel,) = project.wheels()
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
    assert [name for name in names if ".so" in name] == ["tiny/libtiny.so"]
    metadata = project.member(next(name for name in names if name.endswith("/METADATA"))).decode()
    assert re.findall("Requires-Dist: (.*)", metadata) == [f"nvidia-nccl-cu{cuda[:2]}>=2.28,<3"]


def test_nvml_in_cuda_libs_is_explained():
    with pytest.raises(RecipeError, match="remove 'nvml'"):
        job_for("linux-cuda", cuda_libs="nvml")
