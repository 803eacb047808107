"""The CUDA toolkit, C++ compiler and headers that a machine already has."""

import os
import re
import shlex
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from pipeline.cuda.toolkits import CudaVersion
from pipeline.process import try_capture


@dataclass(frozen=True)
class InstalledToolkit:
    home: Path
    version: str | None
    """nvcc's own, such as 13.0.88. None when it has no nvcc that runs."""
    newest_gcc: int | None = None
    lacks: tuple[str, ...] = ()
    """The files without which build systems do not find it."""

    @property
    def cuda(self) -> CudaVersion | None:
        return CudaVersion(*map(int, self.version.split(".")[:2])) if self.version else None


@dataclass(frozen=True)
class InstalledCompiler:
    command: str
    family: str
    """GCC or Clang."""
    version: tuple[int, ...]
    headers: frozenset[str] = frozenset()
    """Those that it finds, of the ones asked for."""

    def __str__(self) -> str:
        return f"{self.family} {'.'.join(map(str, self.version))}"


def nvcc_version(nvcc: Path) -> str | None:
    found = re.search(r"\bV([0-9]+\.[0-9]+[0-9.]*)", try_capture(nvcc, "--version") or "")
    return found[1] if found else None


def newest_gcc(home: Path) -> int | None:
    """The newest GCC that the toolkit's nvcc accepts."""
    header = _find(home, "include/crt/host_config.h")
    found = header and re.search(rb"#if __GNUC__ > (\d+)", header.read_bytes())
    return int(found[1]) if found else None


def inspect_toolkit(home: Path) -> InstalledToolkit:
    needed = {
        "cuda_runtime.h": ("include/cuda_runtime.h",),
        "libcudart.so": ("lib64/libcudart.so", "lib/libcudart.so", "lib/*-gnu/libcudart.so"),
    }
    lacks = (name for name, places in needed.items() if not any(_find(home, p) for p in places))
    return InstalledToolkit(home, nvcc_version(home / "bin/nvcc"), newest_gcc(home), tuple(lacks))


def find_toolkit() -> InstalledToolkit | None:
    """The one that a build by hand would use."""
    if named := os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH"):
        return inspect_toolkit(Path(named))
    if not (nvcc := shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc")):
        return None
    # What is on PATH may be a script that runs the real one, which says on stderr where it is.
    steps = try_capture("sh", "-c", '"$0" --dryrun -E -x cu /dev/null 2>&1; true', nvcc) or ""
    here = re.search(r"^#\$ _HERE_=(.+)", steps, re.MULTILINE)
    real = Path(here[1], "nvcc") if here else Path(nvcc)
    return inspect_toolkit(real.resolve().parents[1])


def _find(home: Path, pattern: str) -> Path | None:
    """conda keeps a toolkit's files under targets/."""
    found = (path for place in (pattern, f"targets/*/{pattern}") for path in home.glob(place))
    return next(filter(Path.exists, found), None)


def find_compiler(headers: Sequence[str], folders: Sequence[Path]) -> InstalledCompiler | None:
    """$CXX or c++, and which of `headers` it finds on its own path and in `folders`."""
    command = os.environ.get("CXX") or "c++"
    program = [
        "#ifdef __clang__",
        "family Clang __clang_major__ __clang_minor__ __clang_patchlevel__",
        "#else",
        "family GCC __GNUC__ __GNUC_MINOR__ __GNUC_PATCHLEVEL__",
        "#endif",
        *(f'#if __has_include(<{name}>)\nhas "{name}"\n#endif' for name in headers),
    ]
    try:
        words = shlex.split(command)
    except ValueError:
        return None
    with TemporaryDirectory() as folder:
        source = Path(folder, "probe.cpp")
        source.write_text("\n".join(program) + "\n", encoding="utf-8")
        answer = try_capture(*words, "-E", "-P", *(f"-I{each}" for each in folders), source) or ""
    if not (found := re.search(r"family (\w+) (\d+) (\d+) (\d+)", answer)):
        return None
    version = tuple(map(int, found.groups()[1:]))
    return InstalledCompiler(
        command, found[1], version, frozenset(re.findall('has "(.+)"', answer))
    )
