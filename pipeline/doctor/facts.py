"""Gather the facts about a machine that the checks need. The checks themselves do no I/O."""

import os
import platform
import re
import shutil
import tempfile
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from ctypes.util import find_library
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from pipeline.cache import cache_dir
from pipeline.machine import resources
from pipeline.machine.container_engines import CONTAINER_ENGINES, ContainerEngine, inspect_engine
from pipeline.machine.environment import Environment
from pipeline.machine.gpus import Devices, find_devices
from pipeline.machine.toolchain import (
    InstalledCompiler,
    InstalledToolkit,
    find_compiler,
    find_toolkit,
    inspect_toolkit,
)

LIBRARY_HEADERS = {"cudnn": "cudnn.h", "nccl": "nccl.h"}
"""The headers that builds most often lack, by library. They are not part of any toolkit."""

# The report shows only these variables. A list of variables to hide could miss a secret.
_REPORTED_VARIABLES = re.compile(
    r"CUDA_(HOME|PATH|VISIBLE_DEVICES|DEVICE_ORDER)|CUDA(CXX|HOSTCXX|ARCHS)|CUDNN_PATH"
    r"|NVIDIA_VISIBLE_DEVICES|TORCH_CUDA_ARCH_LIST|NVCC_(AP|PRE)PEND_FLAGS|CC|CXX|MAX_JOBS"
    r"|CPATH|C(PLUS)?_INCLUDE_PATH|(LD_)?LIBRARY_PATH|LD_PRELOAD|PYTHONPATH"
    r"|CMAKE_\w+_COMPILER_LAUNCHER|\w+_USE_CCACHE|PIPELINE_(CACHE_DIR|ENGINE)"
)


class DiskPurpose(StrEnum):
    CACHE = "cache"
    TEMPORARY = "temporary"


@dataclass(frozen=True)
class Disk:
    """A folder that builds write to."""

    purpose: DiskPurpose
    folder: Path
    free_bytes: int
    writable: bool = True


@dataclass(frozen=True)
class Facts:
    """Everything that the doctor knows about a machine and one Python environment on it."""

    environment: Environment
    os_name: str = ""
    devices: Devices = field(default_factory=Devices)
    toolkit: InstalledToolkit | None = None
    """The toolkit that a build would use if it were run without `pipeline`."""
    compiler: InstalledCompiler | None = None
    has_python_headers: bool = True
    pip_headers: Mapping[str, Path] = field(default_factory=dict)
    """For each library in LIBRARY_HEADERS that pip has installed, the folder with its header."""
    system_libraries: frozenset[str] = frozenset()
    """The libraries in LIBRARY_HEADERS that the system's loader finds."""
    engines: tuple[ContainerEngine, ...] = ()
    """The container engines that `--engine` allows, including those that do not answer."""
    has_git: bool = True
    cores: int = 1
    memory: int = 0
    """The memory that a build can use, in bytes."""
    cpu_has_bf16: bool | None = None
    """True if the CPU has bfloat16 instructions. It is None if that is not known."""
    disks: tuple[Disk, ...] = ()
    variables: Mapping[str, str] = field(default_factory=dict)
    """The environment variables that affect CUDA builds."""
    recipe_toolkits: Mapping[str, InstalledToolkit] = field(default_factory=dict)
    """The toolkits that the recipe names, by the value of `cuda-home`."""

    @property
    def is_linux(self) -> bool:
        return self.environment.target.system == "Linux"

    @property
    def working_engine(self) -> str | None:
        """The name of the first container engine that answers."""
        return next((engine.name for engine in self.engines if engine.answers), None)


def gather_facts(environment: Environment, engine: str, cuda_homes: Mapping[str, Path]) -> Facts:
    """Inspect this machine.

    `engine` is the value of `--engine`. Only the container engines that it allows are inspected.
    `cuda_homes` gives the folder for each `cuda-home` in the recipe.
    """
    engine_names = [name for name in CONTAINER_ENGINES if engine in ("auto", name)]
    # nvidia-smi and the engines can take seconds or time out, so they run in the background.
    with ThreadPoolExecutor() as pool:
        devices = pool.submit(find_devices)
        engines = pool.map(inspect_engine, engine_names)
        toolkit = find_toolkit()
        include_folders = [toolkit.home / "include"] if toolkit else []
        return Facts(
            environment=environment,
            os_name=_os_name(),
            toolkit=toolkit,
            compiler=find_compiler(list(LIBRARY_HEADERS.values()), include_folders),
            has_python_headers=(environment.include / "Python.h").exists(),
            pip_headers=_find_pip_headers(environment),
            system_libraries=frozenset(name for name in LIBRARY_HEADERS if find_library(name)),
            has_git=bool(shutil.which("git")),
            cores=resources.usable_cores(),
            memory=resources.usable_memory(),
            cpu_has_bf16=_cpu_has_bf16(),
            disks=(
                _inspect_disk(DiskPurpose.CACHE, cache_dir()),
                _inspect_disk(DiskPurpose.TEMPORARY, Path(tempfile.gettempdir())),
            ),
            variables=_reported_variables(),
            recipe_toolkits={name: inspect_toolkit(home) for name, home in cuda_homes.items()},
            # These two wait for the background work, so they come last.
            devices=devices.result(),
            engines=tuple(engines),
        )


def _os_name() -> str:
    try:
        distribution = platform.freedesktop_os_release()["PRETTY_NAME"]
    except OSError:
        return platform.platform(terse=True)
    return f"{distribution}, kernel {platform.release()}"


def _cpu_has_bf16() -> bool | None:
    try:
        return "bf16" in Path("/proc/cpuinfo").read_text(errors="replace")
    except OSError:
        return None


def _find_pip_headers(environment: Environment) -> dict[str, Path]:
    site_folders = {package.folder for package in environment.packages}
    header_folders = {}
    for site in sorted(site_folders):
        for library, header in LIBRARY_HEADERS.items():
            for path in site.glob(f"nvidia/*/include/{header}"):
                header_folders[library] = path.parent
    return header_folders


def _inspect_disk(purpose: DiskPurpose, folder: Path) -> Disk:
    existing = resources.nearest_existing_path(folder)
    writable = existing.is_dir() and os.access(existing, os.W_OK)
    return Disk(purpose, folder, resources.free_disk(folder), writable)


def _reported_variables() -> dict[str, str]:
    names = [name for name in os.environ if _REPORTED_VARIABLES.fullmatch(name)]
    return {name: os.environ[name] for name in sorted(names)}
