"""Find this machine's NVIDIA GPUs and driver version with nvidia-smi."""

import os
import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from packaging.version import Version

from pipeline.cuda.arch import Capability
from pipeline.errors import BuildError
from pipeline.process import capture

# On WSL, the driver's tools are in this folder. It is not on PATH under sudo or ssh.
_WSL_TOOLS = "/usr/lib/wsl/lib"
_QUERY = ("--query-gpu=name,compute_cap,driver_version,uuid", "--format=csv,noheader")
# For example: NVIDIA H100 80GB HBM3, 9.0, 580.65.06, GPU-5e1c
_ROW = re.compile(
    r"^(?P<name>.+), *(?P<major>\d+)\.(?P<minor>\d),"
    r" *(?P<driver>\d+(?:\.\d+)*), *(?P<uuid>\S+)\s*$",
    re.MULTILINE,
)


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: Capability
    uuid: str = ""

    def __str__(self) -> str:
        capability = str(self.capability)
        return self.name if self.name.endswith(capability) else f"{self.name} ({capability})"


@dataclass(frozen=True)
class Devices:
    """The GPUs and the driver of a machine."""

    gpus: tuple[Gpu, ...] = ()
    """The GPUs that a CUDA program can use."""
    driver: Version | None = None
    hidden: tuple[Gpu, ...] = ()
    """The GPUs that CUDA_VISIBLE_DEVICES hides."""
    fault: str | None = None
    """The error from nvidia-smi, if it is installed but does not work."""


def find_devices() -> Devices:
    nvidia_smi = shutil.which("nvidia-smi") or shutil.which("nvidia-smi", path=_WSL_TOOLS)
    if not nvidia_smi:
        return Devices()
    try:
        output = capture(nvidia_smi, *_QUERY, timeout=60)
    except BuildError as error:
        if "No devices were found" in error.message:
            return Devices()
        return Devices(fault=_on_one_line(error.message))
    return parse_devices(output, os.environ)


def one_per_capability(gpus: Sequence[Gpu]) -> list[Gpu]:
    """List one GPU for each compute capability, in the order that the capabilities appear."""
    by_capability = {gpu.capability: gpu for gpu in gpus}
    return list(by_capability.values())


def parse_devices(output: str, env: Mapping[str, str]) -> Devices:
    """Parse the output of nvidia-smi, and apply the CUDA_VISIBLE_DEVICES in `env`."""
    rows = list(_ROW.finditer(output))
    if not rows:
        return Devices(fault=f"nvidia-smi listed no GPU: {_on_one_line(output)}")
    gpus = []
    for row in rows:
        capability = Capability(int(row["major"]), int(row["minor"]))
        gpus.append(Gpu(row["name"].strip(), capability, row["uuid"]))
    visible = _visible_gpus(gpus, env)
    hidden = tuple(gpu for gpu in gpus if gpu not in visible)
    return Devices(tuple(visible), Version(rows[0]["driver"]), hidden)


def _visible_gpus(gpus: Sequence[Gpu], env: Mapping[str, str]) -> Sequence[Gpu]:
    """Apply CUDA_VISIBLE_DEVICES as CUDA does. nvidia-smi ignores that variable."""
    setting = env.get("CUDA_VISIBLE_DEVICES")
    if setting is None:
        return gpus
    visible: list[Gpu] = []
    for entry in setting.split(","):
        matches = _gpus_matching(entry.strip(), gpus, env)
        if not matches:
            # CUDA stops reading the list at its first invalid entry.
            break
        visible += matches
    return list(dict.fromkeys(visible))


def _gpus_matching(entry: str, gpus: Sequence[Gpu], env: Mapping[str, str]) -> Sequence[Gpu]:
    """List the GPUs that one entry of CUDA_VISIBLE_DEVICES may refer to."""
    if not entry:
        return []
    if entry.isdecimal() and int(entry) < len(gpus):
        if env.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID" or len(one_per_capability(gpus)) == 1:
            return [gpus[int(entry)]]
        # CUDA numbers GPUs of different kinds by their speed, which only CUDA knows. So the index
        # may refer to any of them.
        return gpus
    if entry.startswith("MIG-"):
        # The query does not say which GPU a MIG instance belongs to.
        return gpus
    return [gpu for gpu in gpus if gpu.uuid.startswith(entry)]


def _on_one_line(text: str) -> str:
    return " ".join(text.split())
