"""Compare the kernels and targets that we find with those that NVIDIA's cuobjdump finds."""

import zipfile
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

from pipeline.wheel.read import read_wheel
from tests.support.cuobjdump import kernels_by_target, our_kernels_by_target
from tests.support.kernel_kinds import KINDS, MODES, TOOLKITS, every_kind
from tests.support.real_wheels import real_wheel
from tests.support.wheels import pack


def _mode_of(cuda, mode):
    """CI runs the modes whose formats differ most. Compression also differs between toolkits."""
    in_ci = mode == "compressed" or (cuda == TOOLKITS[-1] and mode in ("plain", "rdc", "lto"))
    return pytest.param(cuda, mode, marks=() if in_ci else pytest.mark.slow)


@pytest.mark.parametrize(("cuda", "mode"), [_mode_of(c, m) for c in TOOLKITS for m in MODES])
def test_every_kind_of_kernel(tmp_path, cuda, mode):
    library = every_kind(mode, cuda)
    theirs = kernels_by_target(library)
    assert {"sm_80", "sm_90", "sm_120"} <= theirs.keys()
    for kind in KINDS:
        assert any(f"k_{kind}" in name for name in theirs["sm_90"])
    wheel = pack(tmp_path, {"libk.so": library})
    for every_entry in (False, True):
        (binary,) = read_wheel(wheel, every_entry=every_entry).binaries
        assert our_kernels_by_target(binary) == theirs


def slow(*names):
    return [pytest.param(name, marks=pytest.mark.slow) for name in names]


@pytest.mark.parametrize(
    "name",
    [
        *("bitsandbytes", "bitsandbytes-windows", "ctranslate2", "cupy-cuda13x", "pysiglib-cuda"),
        *("sgl-flash-mla", "torchao", "torchao-0.13", "torchaudio", "torchvision"),
        *slow("cupy-cuda12x-windows", "nvidia-cusparse-cu12", "nvidia-nccl-cu13"),
        *slow("onnxruntime-gpu", "transformer-engine-cu13", "vllm"),
    ],
)
def test_a_published_wheel(tmp_path, name):
    wheel = real_wheel(name)
    binaries = read_wheel(wheel, every_entry=True).binaries
    assert any(binary.device for binary in binaries)
    for binary, quickly_read in zip(binaries, read_wheel(wheel).binaries, strict=True):
        with zipfile.ZipFile(wheel) as archive:
            path = Path(archive.extract(binary.path, tmp_path))
        theirs = kernels_by_target(path)
        if binary.path == "vllm/_C.abi3.so":
            theirs = remove_unlaunchable_kernels(theirs, path)
        assert our_kernels_by_target(binary) == theirs, binary.path
        assert codes_by_fatbin(quickly_read) == codes_by_fatbin(binary), binary.path
        path.unlink()


def codes_by_fatbin(binary):
    return [fatbin.codes for fatbin in binary.device.fatbins]


def remove_unlaunchable_kernels(kernels, path):
    """Remove two vLLM kernels that exist only below sm_80, and that the host code never names."""
    with path.open("rb") as file:
        constants = ELFFile(file).get_section_by_name(".rodata").data()
    only_below_80 = kernels["sm_75"] - kernels["sm_80"]
    unnamed = {name for name in only_below_80 if name.encode() not in constants}
    assert len(unnamed) == 2
    return {target: names - unnamed for target, names in kernels.items()}
