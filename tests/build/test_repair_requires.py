import pytest

from pipeline.build.repair_requires import requirements
from pipeline.errors import BuildError
from tests.support.native import job_for

BUILT = {"nvidia-cudnn-cu13": "9.22.0.52", "nvidia-cublas": "13.5.1.27", "mkl": "2025.3.0"}
CUBLAS = ["libcublas.so.13"]


@pytest.mark.parametrize(
    ("keys", "declared", "needs", "expected"),
    [
        ({"cuda_libs": "cudnn>=9.22"}, [], [], ["nvidia-cudnn-cu13>=9.22,<10"]),
        ({"cuda_libs": "nvidia_cudnn-cu12"}, [], [], ["nvidia-cudnn-cu13>=9.22,<10"]),
        ({"cuda_libs": "cudnn<9.30"}, [], [], ["nvidia-cudnn-cu13>=9.22,<9.30"]),
        ({"cuda_libs": "cublas==13.5.*"}, [], CUBLAS, ["nvidia-cublas==13.5.*"]),
        ({"pip_libs": "mkl"}, [], [], ["mkl>=2025.3.0"]),
        ({}, ["NVIDIA_cublas"], CUBLAS, ["nvidia-cublas>=13.5,<14"]),
        ({}, ["nvidia-cublas>=13.6"], CUBLAS, ["nvidia-cublas>=13.6"]),
        (
            {},
            ["nvidia-cublas; extra == 'cu13'"],
            CUBLAS,
            ["nvidia-cublas; extra == 'cu13'", "nvidia-cublas>=13.5,<14"],
        ),
        ({}, [], ["libcufile.so.0"], ["nvidia-cufile"]),
        ({"torch": "2.11.0"}, ["torch>=2.1", "einops"], [], ["einops", "torch==2.11.*"]),
        (
            {"requires": {"remove": "core-cu12", "add": "core-cu{cuda.major}==2"}},
            ["Core_cu12==2", "core.cu12; extra == 'all'", "numpy"],
            [],
            ["numpy", "core-cu13==2"],
        ),
        ({"requires": {"remove": "nvidia-cublas"}}, [], CUBLAS, []),
        ({"requires": {"add": "numpy"}}, ["numpy"], [], ["numpy"]),
    ],
)
def test_requirements(keys, declared, needs, expected):
    assert list(requirements(declared, needs, job_for("linux-cuda", **keys), BUILT)) == expected


def test_a_requirement_that_pip_cannot_read_is_named():
    with pytest.raises(BuildError, match=r"numpy>=1\.\*\.x"):
        requirements(["numpy>=1.*.x"], [], job_for(), {})
