"""This machine's NVIDIA GPUs and driver, as nvidia-smi reports them."""

import os
import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from packaging.version import Version

from pipeline.cuda.arch import Capability
from pipeline.errors import BuildError
from pipeline.process import capture

# WSL keeps the driver's tools in a folder that sudo and ssh leave off PATH.
_WSL = "/usr/lib/wsl/lib"
_QUERY = ("--query-gpu=name,compute_cap,driver_version,uuid", "--format=csv,noheader")
_ROW = re.compile(r"^(.+), *(\d+)\.(\d), *(\d+(?:\.\d+)*), *(\S+)\s*$", re.MULTILINE)


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: Capability
    uuid: str = ""

    def __str__(self) -> str:
        number = str(self.capability)
        return self.name if self.name.endswith(number) else f"{self.name} ({number})"


@dataclass(frozen=True)
class Devices:
    gpus: tuple[Gpu, ...] = ()
    """Those that a CUDA program may use."""
    driver: Version | None = None
    hidden: tuple[Gpu, ...] = ()
    """Those that CUDA_VISIBLE_DEVICES keeps from it."""
    fault: str | None = None
    """What nvidia-smi said, when it is installed and does not work."""


def find_devices() -> Devices:
    tool = shutil.which("nvidia-smi") or shutil.which("nvidia-smi", path=_WSL)
    if not tool:
        return Devices()
    try:
        return parse_devices(capture(tool, *_QUERY, timeout=60), os.environ)
    except BuildError as error:
        if "No devices were found" in error.message:
            return Devices()
        return Devices(fault=" ".join(error.message.split()))


def distinct(gpus: Sequence[Gpu]) -> list[Gpu]:
    """One of each compute capability, in order."""
    return list({gpu.capability: gpu for gpu in gpus}.values())


def parse_devices(answer: str, env: Mapping[str, str]) -> Devices:
    rows = _ROW.findall(answer)
    if not rows:
        return Devices(fault=f"nvidia-smi named no GPU: {' '.join(answer.split())}")
    gpus = [
        Gpu(name.strip(), Capability(int(major), int(minor)), uuid)
        for name, major, minor, _, uuid in rows
    ]
    visible = _visible(gpus, env)
    hidden = tuple(gpu for gpu in gpus if gpu not in visible)
    return Devices(tuple(visible), Version(rows[0][3]), hidden)


def _visible(gpus: Sequence[Gpu], env: Mapping[str, str]) -> Sequence[Gpu]:
    """CUDA's own rule, which nvidia-smi ignores: the list ends at its first invalid entry."""
    if (wanted := env.get("CUDA_VISIBLE_DEVICES")) is None:
        return gpus
    same_order = (
        env.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID" or len({gpu.capability for gpu in gpus}) == 1
    )
    chosen: list[Gpu] = []
    for word in map(str.strip, wanted.split(",")):
        if word.isdecimal() and int(word) < len(gpus):
            # CUDA numbers unlike GPUs by a speed that only it knows, so any may be meant.
            chosen += [gpus[int(word)]] if same_order else gpus
        elif word.startswith("MIG-"):
            chosen += gpus
        elif word and (named := [gpu for gpu in gpus if gpu.uuid.startswith(word)]):
            chosen += named
        else:
            break
    return list(dict.fromkeys(chosen))
