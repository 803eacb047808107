"""Which builds of PyTorch exist."""

from dataclasses import dataclass

from pipeline.cuda.toolkits import CudaVersion


@dataclass(frozen=True)
class TorchRelease:
    cuda: dict[str, tuple[CudaVersion, ...]] | None
    """By machine; None where the list is not known."""
    pythons: tuple[str, ...]
    pypi_cuda: CudaVersion
    """What PyPI's x86_64 wheel is built with."""


def _release(x86_64: str, aarch64: str, pythons: str, pypi: str) -> TorchRelease:
    lists = {"x86_64": x86_64, "aarch64": aarch64}
    cuda = {machine: tuple(map(CudaVersion.parse, text.split())) for machine, text in lists.items()}
    return TorchRelease(cuda if x86_64 else None, tuple(pythons.split()), CudaVersion.parse(pypi))


_TO_313 = "3.9 3.10 3.11 3.12 3.13"
_TO_314 = "3.10 3.11 3.12 3.13 3.14 3.14t"
_TO_315 = "3.11 3.12 3.13 3.14 3.14t 3.15 3.15t"

# The CUDA lists are those of pytorch/test-infra's release branches; the rest is from PyPI.
TORCH_RELEASES = {
    "2.6": _release("11.8 12.4 12.6", "12.6", _TO_313, "12.4"),
    "2.7": _release("11.8 12.6 12.8", "12.8", f"{_TO_313} 3.13t", "12.6"),
    "2.8": _release("12.6 12.8 12.9", "12.9", f"{_TO_313} 3.13t", "12.8"),
    "2.9": _release("12.6 12.8 12.9 13.0", "12.6 12.8 12.9 13.0", f"{_TO_314} 3.13t", "12.8"),
    "2.10": _release("12.6 12.8 12.9 13.0", "12.6 12.8 12.9 13.0", f"{_TO_314} 3.13t", "12.8"),
    "2.11": _release("12.6 12.8 12.9 13.0", "12.6 12.8 12.9 13.0", f"{_TO_314} 3.13t", "13.0"),
    "2.12": _release("12.6 12.9 13.0 13.2", "12.6 12.9 13.0 13.2", _TO_314, "13.0"),
    "2.13": _release("12.6 12.9 13.0 13.2", "12.6 12.9 13.0 13.2", _TO_314, "13.0"),
    "2.14": _release("12.6 13.0 13.2", "12.6 13.0 13.2", _TO_314, "13.0"),
    "2.15": _release("", "", _TO_315, "13.2"),
    "2.16": _release("", "", _TO_315, "13.2"),
}


def pypi_has(torch: str, cuda: CudaVersion | None, machine: str) -> bool:
    """Whether PyPI's Linux wheel of this minor version is built for `cuda` (None: the CPU).

    For a release that the table lacks the answer is no: PyTorch's own index has every build.
    """
    release = TORCH_RELEASES.get(torch)
    if release is None:
        return False
    # PyPI's aarch64 wheels were CPU builds until it moved to CUDA 13.
    has_cuda = machine == "x86_64" or release.pypi_cuda.major >= 13
    return cuda == (release.pypi_cuda if has_cuda else None)
