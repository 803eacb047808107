"""Choose the GCC for a build, and download it if the installed one does not fit."""

import platform
from dataclasses import dataclass
from pathlib import Path

from pipeline.cache import cached_folder
from pipeline.progress import Progress
from pipeline.supply.packages import conda_install, conda_linux_subdir, conda_versions
from pipeline.supply.supply import Supply

GCC_VERSION_COMMAND = '${CXX:-c++} -dM -E -x c++ /dev/null | grep -E "__(GNUC|clang)__ " || true'
"""This shell command prints the compiler's version macros, for `gcc_major` to read."""


@dataclass(frozen=True)
class Compiler:
    supply: Supply
    nvcc_host: Path | None = None
    """nvcc must use this downloaded g++. It is None if the installed compiler is used."""
    also_links: bool = True
    """This is False if only nvcc uses the downloaded GCC, and the installed GCC does the rest."""


def gcc_major(probe_output: str) -> int | None:
    """Return GCC's major version, or None if there is no compiler or the compiler is clang."""
    words = probe_output.split()
    if "__GNUC__" not in words or "__clang__" in words:  # clang defines __GNUC__ too.
        return None
    return int(words[words.index("__GNUC__") + 1])


def choose_compiler(
    requested: str | None, installed: int | None, newest_accepted: int | None, progress: Progress
) -> Compiler:
    """Use the installed GCC, unless the recipe requests another or nvcc does not accept it.

    `requested` is the recipe's choice, such as `gcc-13`. `installed` is the major version of the
    GCC where the build runs. `newest_accepted` is the newest major version that nvcc accepts.
    """
    if requested:
        major = int(requested.removeprefix("gcc-"))
        if major != installed:
            gxx, packages = fetch_gcc(major, progress)
            env = {"CC": str(gxx).removesuffix("g++") + "gcc", "CXX": str(gxx)}
            return Compiler(Supply(env=env, packages=packages), gxx)
    elif installed and newest_accepted and installed > newest_accepted:
        progress.step(
            f"  GCC {installed} is too new for this toolkit, so nvcc gets GCC {newest_accepted}"
        )
        gxx, packages = fetch_gcc(newest_accepted, progress)
        return Compiler(Supply(packages=packages), gxx, also_links=False)
    return Compiler(Supply())


def fetch_gcc(major: int, progress: Progress) -> tuple[Path, dict[str, str]]:
    """Download GCC from conda-forge. Return the path of g++, and `{"gcc": VERSION}`."""
    subdir = conda_linux_subdir()
    package = f"gxx_impl_{subdir}"
    specs = [f"{package}={major}", f"sysroot_{subdir}=2.28"]

    def fill(prefix: Path) -> None:
        progress.step(f"  fetching GCC {major}")
        conda_install(prefix, specs)

    prefix = cached_folder(f"gcc-{major}", specs, fill)
    gxx = prefix / "bin" / f"{platform.machine()}-conda-linux-gnu-g++"
    return gxx, {"gcc": conda_versions(prefix)[package]}
