"""CUDA toolkit releases: what each compiles for, and the driver that its output needs."""

import re
from dataclasses import dataclass
from typing import NamedTuple, Self

from packaging.version import Version

from pipeline.cuda.arch import Arch


class CudaVersion(NamedTuple):
    major: int
    minor: int

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read `13.0` or `cu130`. Raises ValueError with a message for the user."""
        if match := re.fullmatch(r"(\d\d)\.(\d\d?)|cu(\d\d)(\d)", text.strip(), re.ASCII):
            return cls(*(int(part) for part in match.groups() if part))
        if match := re.fullmatch(r"(\d\d\.\d+)\.\d+", text):
            raise ValueError(f"CUDA {text} names an update; write {match[1]} to get its newest")
        raise ValueError(f"{text!r} is no CUDA version; write major and minor, as in 13.0")

    @property
    def tag(self) -> str:
        return f"cu{self.major}{self.minor}"

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}"


@dataclass(frozen=True)
class ToolkitRelease:
    version: CudaVersion
    driver: Version
    """The lowest Linux driver that compiles this toolkit's PTX."""
    ptx_isa: tuple[int, int]
    targets: frozenset[int]

    def compiles(self, arch: Arch) -> bool:
        number = arch.capability.number
        if arch.suffix == "a" and (number < 90 or self.version < (12, 0)):
            return False
        if arch.suffix == "f" and (number < 100 or self.version < (12, 9)):
            return False
        return number in self.targets


_CUDA_12 = frozenset({50, 52, 53, 60, 61, 62, 70, 72, 75, 80, 86, 87, 89, 90})
_CUDA_13 = frozenset({75, 80, 86, 87, 88, 89, 90, 100, 103, 110, 120, 121})

TOOLKITS = {
    CudaVersion(*version): ToolkitRelease(CudaVersion(*version), Version(driver), isa, targets)
    for version, driver, isa, targets in (
        ((11, 8), "520.61.05", (7, 8), _CUDA_12 | {35, 37}),
        ((12, 0), "525.60.13", (8, 0), _CUDA_12),
        ((12, 1), "530.30.02", (8, 1), _CUDA_12),
        ((12, 2), "535.54.03", (8, 2), _CUDA_12),
        ((12, 3), "545.23.06", (8, 3), _CUDA_12),
        ((12, 4), "550.54.14", (8, 4), _CUDA_12),
        ((12, 5), "555.42.02", (8, 5), _CUDA_12),
        ((12, 6), "560.28.03", (8, 5), _CUDA_12),
        ((12, 8), "570.26", (8, 7), _CUDA_12 | {100, 101, 120}),
        ((12, 9), "575.51.03", (8, 8), _CUDA_12 | {100, 101, 103, 120, 121}),
        ((13, 0), "580.65.06", (9, 0), _CUDA_13),
        ((13, 1), "590.44.01", (9, 1), _CUDA_13),
        ((13, 2), "595.45.04", (9, 2), _CUDA_13),
        ((13, 3), "610.43.02", (9, 3), _CUDA_13),
        ((13, 4), "615", (9, 4), _CUDA_13 | {107}),
    )
}

CUBIN_DRIVER = {11: Version("450"), 12: Version("525.60.13"), 13: Version("580.65.06")}
"""By CUDA major version: the lowest Linux driver that loads its cubins."""
