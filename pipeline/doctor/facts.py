"""Looking at a machine. All of the doctor's I/O is here."""

import os
import platform
import re
import shutil
import tempfile
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from ctypes.util import find_library
from dataclasses import dataclass, field
from pathlib import Path

from pipeline.cache import cache_dir
from pipeline.machine import resources
from pipeline.machine.container_engines import CONTAINER_ENGINES, Engine, ask_engine
from pipeline.machine.environment import Environment
from pipeline.machine.gpus import Devices, find_devices
from pipeline.machine.toolchain import (
    InstalledCompiler,
    InstalledToolkit,
    find_compiler,
    find_toolkit,
    inspect_toolkit,
)

HEADERS = {"cudnn": "cudnn.h", "nccl": "nccl.h"}
"""By library: the headers that no toolkit has, and that builds most often miss."""

# A list of what to show, not of what to hide, so that no unknown secret gets into a report.
_VARIABLES = re.compile(
    r"CUDA_(HOME|PATH|VISIBLE_DEVICES|DEVICE_ORDER)|CUDA(CXX|HOSTCXX|ARCHS)|CUDNN_PATH"
    r"|NVIDIA_VISIBLE_DEVICES|TORCH_CUDA_ARCH_LIST|NVCC_(AP|PRE)PEND_FLAGS|CC|CXX|MAX_JOBS"
    r"|CPATH|C(PLUS)?_INCLUDE_PATH|(LD_)?LIBRARY_PATH|LD_PRELOAD|PYTHONPATH"
    r"|CMAKE_\w+_COMPILER_LAUNCHER|\w+_USE_CCACHE|PIPELINE_(CACHE_DIR|ENGINE)"
)


@dataclass(frozen=True)
class Disk:
    purpose: str
    folder: Path
    free: int
    writable: bool = True


@dataclass(frozen=True)
class Facts:
    environment: Environment
    os: str = ""
    devices: Devices = field(default_factory=Devices)
    toolkit: InstalledToolkit | None = None
    compiler: InstalledCompiler | None = None
    python_headers: bool = True
    pip_headers: Mapping[str, Path] = field(default_factory=dict)
    """By library: the include folder of its wheel in the environment."""
    system_libraries: frozenset[str] = frozenset()
    """The libraries of HEADERS that the system's loader finds."""
    engines: tuple[Engine, ...] = ()
    """Those that were asked."""
    git: bool = True
    cores: int = 1
    memory: int = 0
    bf16: bool | None = None
    """Whether the CPU computes bfloat16; None where that is not known."""
    disks: tuple[Disk, ...] = ()
    variables: Mapping[str, str] = field(default_factory=dict)
    named_toolkits: Mapping[str, InstalledToolkit] = field(default_factory=dict)
    """By a recipe's `cuda-home`."""


def gather_facts(
    environment: Environment, engine: str, cuda_homes: Mapping[str, Path] | None = None
) -> Facts:
    """`engine` is as `--engine` gives it: only one that a build could use is asked."""
    asked = [name for name in CONTAINER_ENGINES if engine in ("auto", name)]
    # Each of these may take seconds, or wait out its timeout.
    with ThreadPoolExecutor() as pool:
        devices = pool.submit(find_devices)
        engines = pool.map(ask_engine, asked)
        toolkit = find_toolkit()
        includes = [toolkit.home / "include"] if toolkit else []
        return Facts(
            environment=environment,
            os=_os(),
            toolkit=toolkit,
            compiler=find_compiler(list(HEADERS.values()), includes),
            python_headers=(environment.include / "Python.h").exists(),
            pip_headers=_pip_headers({package.folder for package in environment.packages}),
            system_libraries=frozenset(filter(find_library, HEADERS)),
            git=bool(shutil.which("git")),
            cores=resources.cores(),
            memory=resources.memory(),
            bf16=_bf16(),
            disks=(_disk("cache", cache_dir()), _disk("temporary", Path(tempfile.gettempdir()))),
            variables={k: v for k, v in sorted(os.environ.items()) if _VARIABLES.fullmatch(k)},
            named_toolkits={k: inspect_toolkit(home) for k, home in (cuda_homes or {}).items()},
            devices=devices.result(),
            engines=tuple(engines),
        )


def _os() -> str:
    with suppress(OSError):
        return f"{platform.freedesktop_os_release()['PRETTY_NAME']}, kernel {platform.release()}"
    return platform.platform(terse=True)


def _bf16() -> bool | None:
    with suppress(OSError):
        return "bf16" in Path("/proc/cpuinfo").read_text(errors="replace")
    return None


def _pip_headers(sites: Iterable[Path]) -> dict[str, Path]:
    return {
        library: path.parent
        for site in sorted(sites)
        for library, header in HEADERS.items()
        for path in site.glob(f"nvidia/*/include/{header}")
    }


def _disk(purpose: str, folder: Path) -> Disk:
    existing = resources.nearest_folder(folder)
    writable = existing.is_dir() and os.access(existing, os.W_OK)
    return Disk(purpose, folder, resources.free_disk(folder), writable)
