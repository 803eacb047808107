"""A CUDA toolkit at the recipe's version, with no root and no system CUDA."""

import platform
from dataclasses import dataclass, replace
from pathlib import Path

from pipeline.cache import cached_folder
from pipeline.cuda.libraries import NVIDIA_LIBRARIES
from pipeline.cuda.toolkits import CudaVersion
from pipeline.errors import BuildError, UsageError
from pipeline.machine.toolchain import nvcc_version
from pipeline.progress import Progress
from pipeline.supply.packages import conda_install, conda_versions, pip_install, pip_versions
from pipeline.supply.supply import Supply

_CONDA_SUBDIR = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}


@dataclass(frozen=True)
class Toolkit:
    home: Path
    packages: dict[str, str]
    mounts: tuple[Path, ...] = ()

    @property
    def nvcc(self) -> Path:
        return self.home / "bin" / "nvcc"

    @property
    def version(self) -> str:
        """nvcc's own, such as 13.0.88."""
        return nvcc_version(self.nvcc) or "unknown"

    @property
    def supply(self) -> Supply:
        libraries = self.home / "lib64"
        names = ("CUDA_HOME", "CUDA_PATH", "CUDAToolkit_ROOT")
        return Supply(
            env=dict.fromkeys(names, str(self.home)) | {"CUDACXX": str(self.nvcc)},
            paths={
                "PATH": (self.nvcc.parent,),
                "LIBRARY_PATH": (libraries, libraries / "stubs"),
                # Never the stubs: a program that loads one finds no GPU.
                "LD_LIBRARY_PATH": (libraries,),
            },
            cmake_args=(f"-DCUDAToolkit_ROOT={self.home}",),
            mounts=self.mounts,
            packages=self.packages,
        )


def supply_toolkit(cuda: CudaVersion, progress: Progress) -> Toolkit:
    # NVIDIA's CUDA 12 wheels have no nvcc.
    fetch = _from_pypi if cuda.major >= 13 else _from_conda

    def fill(folder: Path) -> None:
        progress.step(f"fetching the CUDA {cuda} toolkit")
        fetch(folder, cuda)

    folder = cached_folder(f"cuda-{cuda}", [platform.machine(), "layout 2"], fill)
    if cuda.major >= 13:
        packages = pip_versions(folder / "wheels")
    else:
        packages = conda_versions(folder / "conda")
        packages = {name: version for name, version in packages.items() if "cuda" in name}
        packages[NVIDIA_LIBRARIES["cudart"].package(cuda.major)] = packages["cuda-cudart"]
    return Toolkit((folder / "home").resolve(), packages)


def installed_toolkit(home: Path, cuda: CudaVersion) -> Toolkit:
    """The toolkit that `cuda-home` names, which must be the version that the job promises."""
    toolkit = Toolkit(home.resolve(), {})
    if not toolkit.nvcc.exists():
        fix = "point cuda-home at a toolkit, or remove the key to have one fetched"
        raise UsageError(f"cuda-home has no {toolkit.nvcc}", fix)
    if not toolkit.version.startswith(f"{cuda}."):
        raise UsageError(
            f"{home} holds CUDA {toolkit.version}, and the recipe says {cuda}",
            "make cuda and cuda-home agree",
        )
    return replace(toolkit, mounts=(toolkit.home,))


def _from_pypi(folder: Path, cuda: CudaVersion) -> None:
    extras = "nvcc,cccl,cudart,crt,nvvm,culibos,nvtx,profiler"
    pip_install(folder / "wheels", f"cuda-toolkit[{extras}]=={cuda}.*")
    home = folder / "wheels" / "nvidia" / f"cu{cuda.major}"
    if not (home / "bin" / "nvcc").exists():
        raise BuildError(f"NVIDIA's wheels for CUDA {cuda} have no nvcc", "use cuda-home")
    # Wheels cannot hold links. Without these CMake finds no CUDA, and many projects then fall
    # back to the CPU in silence.
    for library in sorted((home / "lib").glob("*.so.*")):
        link = library.with_name(library.name.partition(".so.")[0] + ".so")
        if not link.exists():
            link.symlink_to(library.name)
    (home / "lib64").symlink_to("lib")
    # With -dlto, the device linker loads nvvm/lib64/libnvvm.so.
    if not (home / "nvvm" / "lib64").exists():
        (home / "nvvm" / "lib64").symlink_to("../lib")
    # No wheel has the stub that -lcuda links against.
    stubs = f"cuda-driver-dev_{_CONDA_SUBDIR[platform.machine()]}"
    conda_install(folder / "conda", [f"{stubs} >={cuda.major}.0,<{cuda.major}.{cuda.minor + 1}"])
    (home / "lib" / "stubs").symlink_to(next(folder.glob("conda/targets/*/lib/stubs")))
    (folder / "home").symlink_to(home)


def _from_conda(folder: Path, cuda: CudaVersion) -> None:
    parts = ["nvcc-impl", "cudart-dev", "cudart-static", "driver-dev", "profiler-api"]
    prefix, home = folder / "conda", folder / "home"
    conda_install(prefix, [f"cuda-version={cuda}", *(f"cuda-{part}" for part in parts)])
    # conda spreads a toolkit over a prefix that also has its own libstdc++. This is NVIDIA's
    # usual layout, which is what build systems look for.
    target = next(prefix.glob("targets/*"))
    (home / "bin").mkdir(parents=True)
    for tool in (prefix / "bin").iterdir():
        if tool.name == "nvcc":  # it finds the rest from where it really lies
            (home / "bin" / tool.name).hardlink_to(tool.resolve())
        elif tool.name != "nvcc.profile":
            (home / "bin" / tool.name).symlink_to(tool)
    (home / "bin" / "nvcc.profile").write_text(_NVCC_PROFILE, encoding="utf-8")
    links = {"include": target / "include", "lib": target / "lib", "lib64": target / "lib"}
    for name, real in (links | {"nvvm": prefix / "nvvm"}).items():
        (home / name).symlink_to(real)


_NVCC_PROFILE = """\
TOP = $(_HERE_)/..
CICC_PATH = $(TOP)/nvvm/bin
NVVMIR_LIBRARY_DIR = $(TOP)/nvvm/libdevice
PATH += $(CICC_PATH):$(_HERE_):
INCLUDES += "-I$(TOP)/include" $(_SPACE_)
LIBRARIES =+ $(_SPACE_) "-L$(TOP)/lib64/stubs" "-L$(TOP)/lib64"
"""
