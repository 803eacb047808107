"""The recipes for a large CMake library, a PyTorch extension and Transformer Engine."""

import re
import shutil
import zipfile
from pathlib import Path

import pytest
from packaging.version import Version

from pipeline.cache import cache_dir
from tests.support.builds import THIS_PYTHON
from tests.support.command import ROOT, pipeline
from tests.support.native import dynamic, install, output, requires

TORCH_JOB = "linux-cuda-x86_64-cu130-torch2.11"
DECODE = """
import ctypes
ctypes.CDLL("libstdc++.so.6")  # As numpy does. The wheel's newer copy must load all the same.
import vision, vision.selftest
print(vision.decode(vision.selftest.png([[7, 8]])), vision.__version__)
print(*{line.split()[-1] for line in open("/proc/self/maps") if "/lib" in line})
"""


def assert_decodes_by_itself(wheel, folder, version):
    """In a fresh environment, with no library from the machine but those that all have."""
    answer, loaded = output(install(wheel, folder), "-c", DECODE).splitlines()
    assert answer == f"[[7, 8]] {version}"
    opencv = [path for path in loaded.split() if "libopencv" in path]
    assert opencv
    assert all(Path(path).parent.match("vision/lib") for path in opencv)
    assert not any(
        path.startswith(str(cache_dir() / "packages/native-deps")) for path in loaded.split()
    )


def features(record):
    return {name for name, on in record["gate"]["features"].items() if on} - {"openblas"}


def assert_laid_out_like_mxnet(wheel, record, folder, *, cuda):
    """The layout that MXNet's release check asks of its own wheel, as readelf shows it."""
    zipfile.ZipFile(wheel).extractall(folder)
    assert wheel.name.startswith(f"vision-{record['version']}-")
    section = output(shutil.which("readelf"), "--dynamic", folder / "vision/libvision.so")
    needed = re.findall(r"\(NEEDED\).*\[(.+)\]", section)
    (runpath,) = re.findall(r"\(RUNPATH\).*\[(.+)\]", section)

    opencv = [name for name in needed if name.startswith("libopencv_")]
    assert opencv
    for name in opencv:
        assert re.fullmatch(r"libopencv_[a-z]+\.so\.\d+", name)
        assert (folder / "vision/lib" / name).is_file()
    assert "$ORIGIN/lib" in runpath.split(":")
    assert ("onnx" in requires(wheel)) == cuda
    for library in ("cudnn", "nccl"):
        assert any(name.startswith(f"lib{library}.so") for name in needed) == cuda
        assert (f"$ORIGIN/../nvidia/{library}/lib" in runpath.split(":")) == cuda


def test_vision_for_the_cpu(project, tmp_path):
    project.add_example("vision")
    wheel, record = project.built("--flavor", "linux-cpu")
    assert features(record) == {"opencv", "onednn", "openmp"}
    assert requires(wheel) == ['onnx; extra == "onnx"']
    assert {"libopencv", "onednn"} <= {each["name"] for each in record["vendored"]}
    assert "libgomp.so.1" in dynamic(wheel, "libvision.so", "needed")
    assert_laid_out_like_mxnet(wheel, record, tmp_path / "unpacked", cuda=False)
    assert_decodes_by_itself(wheel, tmp_path / "env", "2.0.0+cpu.linux.20261225")


@pytest.mark.slow
def test_vision_for_cuda_and_then_without_nccl(project, tmp_path):
    project.add_example("vision")
    wheel, record = project.built("--flavor", "linux-cuda")
    assert features(record) == {"cuda", "cudnn", "nccl", "onnx", "opencv", "onednn", "openmp"}
    assert record["gate"]["cubin"] == ["80", "86", "89", "90", "100", "120"]
    assert record["gate"]["min_driver"].startswith("590")
    assert set(requires(wheel)) >= {
        "nvidia-cublas>=13.5,<14",
        "nvidia-cudnn-cu13>=9.22,<10",
        "nvidia-nccl-cu13>=2.28,<3",
        "onnx",
    }
    assert_laid_out_like_mxnet(wheel, record, tmp_path / "unpacked", cuda=True)
    assert_decodes_by_itself(wheel, tmp_path / "env", "2.0.0+cu13.bw.20261225")

    project.edit(project.recipe, "nccl>=2.28, ", "")
    failed = project.run("build", "--flavor", "linux-cuda", code=1)
    assert "sets USE_NCCL=ON, but CMake ended with USE_NCCL=OFF" in failed.stderr
    log = cache_dir() / "logs" / project.name / "linux-cuda-x86_64-cu130.log"
    assert "cmake --build" not in log.read_text()
    assert not project.wheels()


@pytest.mark.slow
def test_torch_ext_compiles_its_kernels_once_for_two_pythons(project):
    project.add_example("torch-ext")
    project.edit(project.recipe, f'python: "{THIS_PYTHON}"', 'python: ["3.11", "3.12"]')
    job = project.build("--job", TORCH_JOB, "--date", "20261225")
    assert job["compile"]["hits"] >= 1
    assert job["compile"]["kernels_compiled"] < 2 * 12  # cicc and ptxas, for six archs
    assert [wheel.name.split("-")[1:3] for wheel in project.wheels()] == [
        ["0.1.0+cu130torch2.11.20261225", python] for python in ("cp311", "cp312")
    ]
    assert "torch==2.11.*" in requires(project.wheels()[0])


@pytest.mark.slow
def test_stable_ext_is_built_once_and_runs_with_two_versions_of_torch(project, tmp_path):
    project.add_example("stable-ext")
    only_pypi = {"PIPELINE_TORCH_INDEX": tmp_path.as_uri()}
    wheel, record = project.built(env=only_pypi)
    assert wheel.name.startswith("softsign-0.1.0+cu130.20261225-cp310-abi3-")
    assert (record["channel"], record["gate"]["min_torch"]) == ("cu130", "2.10")
    assert "torch>=2.11" in requires(wheel)
    oldest, newest = (Version(test["torch"]) for test in record["tests"])
    assert oldest == Version("2.11.0") < Version("2.14") < newest

    example = project.root / "examples/stable-ext"
    project.edit(example / "setup.py", "-DTORCH_TARGET_VERSION=0x020a000000000000", "-DNDEBUG")
    with (example / "csrc/ops.cpp").open("a") as source:
        source.write("#include <c10/core/DefaultDtype.h>\nauto used = &c10::get_default_dtype;\n")
    assert "get_default_dtype" in project.run("build", env=only_pypi, code=1).stderr


@pytest.mark.slow
def test_transformer_engine(tmp_path):
    recipe = ROOT / "matrix/transformer-engine.yml"
    pipeline("build", recipe, "--job", TORCH_JOB, "--date", "20261225", "--out", tmp_path)
    (wheel,) = tmp_path.rglob("*.whl")
    assert wheel.name.startswith("transformer_engine_torch-2.11.0-2026122500_cu130torch2_11-cp310")
    cores = [each for each in requires(wheel) if "cu1" in each and each.startswith("transformer")]
    assert cores == ["transformer-engine-cu13==2.11.0"]


@pytest.mark.slow
def test_transformer_engine_for_jax(tmp_path):
    recipe, job = ROOT / "matrix/transformer-engine-jax.yml", "linux-cuda-x86_64-cu130"
    pipeline("build", recipe, "--job", job, "--date", "20261225", "--out", tmp_path)
    (wheel,) = tmp_path.rglob("*.whl")
    assert wheel.name.startswith("transformer_engine_jax-2.11.0-2026122500_cu130-cp312")
    assert {"jax[cuda13]==0.8.2", "transformer_engine_cu13==2.11.0"} <= set(requires(wheel))
    assert "jax" not in requires(wheel)
