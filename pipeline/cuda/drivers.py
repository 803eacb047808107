"""Which driver device code and NVIDIA's packages need."""

import re
from typing import NamedTuple

from packaging.version import Version

from pipeline.cuda.arch import Capability
from pipeline.cuda.toolkits import CUBIN_DRIVER, TOOLKITS

_NEWEST = TOOLKITS[max(TOOLKITS)].driver
# The branches of CUDA 11.0 to 11.7, which are too old to build with but still met in wheels.
_OLD_PTX = dict(enumerate(("450", "455", "460", "465", "470", "495", "510", "515")))
_ZSTD = Version("550.54.14")
# By capability, where it is not the driver of the first toolkit in our table that has the target.
_FIRST_DRIVERS = {86: "455", 89: "520", 90: "520", 121: "580.65.06"}

PACKAGE_FLOORS = {"nvidia-cublas": (Version("13.5"), Version("590"))}
"""From this version on, the package needs this driver, which is above its CUDA major's."""


class Need(NamedTuple):
    """A floor on the driver. The greater of two is the one that counts."""

    driver: Version
    unknown: bool
    """The cause is newer than the tables: the floor is somewhere above `driver`."""
    cause: str

    def met_by(self, have: Version) -> bool | None:
        """None when the tables cannot say."""
        if self.unknown:
            return None if have.major > self.driver.major else False
        return meets(have, self.driver)

    @property
    def text(self) -> str | None:
        return None if self.unknown else spell_driver(self.driver)

    def __str__(self) -> str:
        return self.text or f"newer than {self.driver.major}"


def parse_driver(text: str) -> Version:
    """Read `580.65.06`, `580` or `R580`. Raises ValueError with a message for the user."""
    if match := re.fullmatch(r"[Rr]?([0-9]{3,4}(\.[0-9]{1,4}){0,2})", text.strip()):
        return Version(match[1])
    raise ValueError(
        f"{text!r} is no driver version; write nvidia-smi's 'Driver Version', as in 580.65.06,"
        " or its branch, 580"
    )


def spell_driver(driver: Version) -> str:
    """As NVIDIA writes it: 580.65.06, where `str` would give 580.65.6."""
    return ".".join(f"{part:02}" for part in driver.release)


def meets(have: Version, need: Version) -> bool:
    """Whether a driver is new enough. A bare branch, such as 580, stands for its newest release."""
    return have.major >= need.major if len(have.release) == 1 else have >= need


def major_need(major: int, what: str) -> Need:
    """What any cubin or runtime library of that CUDA major version needs."""
    known = CUBIN_DRIVER.get(max(major, min(CUBIN_DRIVER)))
    return Need(known or _NEWEST, not known, f"{what} CUDA {major}")


def gpu_need(gpu: Capability) -> Need | None:
    """The first driver that knows the GPU. None where any driver for CUDA 11 does, or none does."""
    cause = f"older drivers do not know GPUs of capability {gpu}"
    if gpu.number in _FIRST_DRIVERS:
        return Need(Version(_FIRST_DRIVERS[gpu.number]), False, cause)
    first = next((each for each in TOOLKITS.values() if gpu.number in each.targets), None)
    return Need(first.driver, False, cause) if first and first.version > min(TOOLKITS) else None


def ptx_need(isa: tuple[int, int]) -> Need:
    cause = f"its PTX has ISA {isa[0]}.{isa[1]}"
    if isa < (7, 8):
        return Need(Version(_OLD_PTX[isa[1] if isa[0] == 7 else 0]), False, cause)
    for release in TOOLKITS.values():
        if release.ptx_isa >= isa:
            return Need(release.driver, False, f"{cause}, from CUDA {release.version}")
    return Need(_NEWEST, True, f"{cause}, which is newer than this tool's tables")


def zstd_need() -> Need:
    return Need(_ZSTD, False, "its fatbins are compressed with --compress-mode size or balance")


def major_of_isa(isa: tuple[int, int]) -> int:
    """The CUDA major version that writes this PTX: ISA 7 is CUDA 11's, and 9 is CUDA 13's."""
    return isa[0] + 4
