"""Find the CUDA toolkit, the C++ compiler and the headers that are installed on this machine."""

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

# Build systems do not find a toolkit that lacks one of these files. Each is listed with the
# places where it can be.
_REQUIRED_FILES = {
    "cuda_runtime.h": ("include/cuda_runtime.h",),
    "libcudart.so": ("lib64/libcudart.so", "lib/libcudart.so", "lib/*-gnu/libcudart.so"),
}

# The preprocessor turns this source into a line such as `family GCC 13 2 0`.
_COMPILER_VERSION_SOURCE = """\
#ifdef __clang__
family Clang __clang_major__ __clang_minor__ __clang_patchlevel__
#else
family GCC __GNUC__ __GNUC_MINOR__ __GNUC_PATCHLEVEL__
#endif
"""


@dataclass(frozen=True)
class InstalledToolkit:
    home: Path
    version: str | None
    """The version of nvcc, such as 13.0.88. It is None if the toolkit has no working nvcc."""
    newest_gcc: int | None = None
    """The newest major version of GCC that nvcc accepts."""
    missing_files: tuple[str, ...] = ()
    """The files that the toolkit lacks, and that build systems need in order to find it."""

    @property
    def cuda(self) -> CudaVersion | None:
        if not self.version:
            return None
        major, minor = self.version.split(".")[:2]
        return CudaVersion(int(major), int(minor))


@dataclass(frozen=True)
class InstalledCompiler:
    command: str
    family: str
    """Either `GCC` or `Clang`."""
    version: tuple[int, ...]
    headers: frozenset[str] = frozenset()
    """The headers that `find_compiler` was asked about, and that the compiler finds."""

    def __str__(self) -> str:
        version = ".".join(map(str, self.version))
        return f"{self.family} {version}"


def nvcc_version(nvcc: Path) -> str | None:
    """Return the version of nvcc, such as 13.0.88, or None if it does not run."""
    output = try_capture(nvcc, "--version") or ""
    match = re.search(r"\bV([0-9]+\.[0-9]+[0-9.]*)", output)
    return match[1] if match else None


def newest_gcc(home: Path) -> int | None:
    """Return the newest major version of GCC that the toolkit in `home` accepts."""
    header = _find_toolkit_file(home, "include/crt/host_config.h")
    if header is None:
        return None
    match = re.search(rb"#if __GNUC__ > (\d+)", header.read_bytes())
    return int(match[1]) if match else None


def inspect_toolkit(home: Path) -> InstalledToolkit:
    missing = []
    for name, places in _REQUIRED_FILES.items():
        if not any(_find_toolkit_file(home, place) for place in places):
            missing.append(name)
    return InstalledToolkit(home, nvcc_version(home / "bin/nvcc"), newest_gcc(home), tuple(missing))


def find_toolkit() -> InstalledToolkit | None:
    """Find the toolkit that a build would use if it were run without `pipeline`."""
    home = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH")
    if home:
        return inspect_toolkit(Path(home))
    nvcc = shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc")
    if not nvcc:
        return None
    bin_folder = _real_nvcc(nvcc).parent
    return inspect_toolkit(bin_folder.parent)


def _real_nvcc(nvcc: str) -> Path:
    """Return the path of nvcc itself, given a command that may be a link or a wrapper script."""
    # In a dry run, nvcc prints its folder on stderr.
    dry_run = try_capture("sh", "-c", '"$0" --dryrun -E -x cu /dev/null 2>&1; true', nvcc) or ""
    match = re.search(r"^#\$ _HERE_=(.+)", dry_run, re.MULTILINE)
    path = Path(match[1], "nvcc") if match else Path(nvcc)
    return path.resolve()


def _find_toolkit_file(home: Path, pattern: str) -> Path | None:
    # conda keeps a toolkit's files under targets/.
    for place in (pattern, f"targets/*/{pattern}"):
        for path in home.glob(place):
            if path.exists():
                return path
    return None


def find_compiler(headers: Sequence[str], folders: Sequence[Path]) -> InstalledCompiler | None:
    """Describe the compiler in $CXX, or else `c++`. Return None if it does not run.

    The result also says which of `headers` are on the compiler's include path or in `folders`.
    """
    command = os.environ.get("CXX") or "c++"
    source = _COMPILER_VERSION_SOURCE
    for header in headers:
        source += f'#if __has_include(<{header}>)\nhas "{header}"\n#endif\n'

    output = _preprocess(command, source, folders)
    match = re.search(r"family (\w+) (\d+) (\d+) (\d+)", output)
    if not match:
        return None
    family, *numbers = match.groups()
    return InstalledCompiler(
        command=command,
        family=family,
        version=tuple(int(number) for number in numbers),
        headers=frozenset(re.findall('has "(.+)"', output)),
    )


def _preprocess(command: str, source: str, include_folders: Sequence[Path]) -> str:
    """Run a compiler's preprocessor on `source`. Return its output, which is empty if it fails."""
    try:
        compiler = shlex.split(command)
    except ValueError:
        return ""
    include_flags = [f"-I{folder}" for folder in include_folders]
    with TemporaryDirectory() as folder:
        path = Path(folder, "probe.cpp")
        path.write_text(source, encoding="utf-8")
        return try_capture(*compiler, "-E", "-P", *include_flags, path) or ""
