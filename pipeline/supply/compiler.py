"""A GCC that the toolkit accepts, or that the recipe names."""

import platform
from dataclasses import dataclass
from pathlib import Path

from pipeline.cache import cached_folder
from pipeline.progress import Progress
from pipeline.supply.packages import conda_install, conda_versions
from pipeline.supply.supply import Supply

PROBE = '${CXX:-c++} -dM -E -x c++ /dev/null | grep -E "__(GNUC|clang)__ " || true'
"""A shell command whose output `gcc_major` reads."""


@dataclass(frozen=True)
class Compiler:
    supply: Supply
    nvcc_host: Path | None = None
    links: bool = True
    """False when it only stands in for nvcc's passes, beside a newer one that does the rest."""


def gcc_major(probed: str) -> int | None:
    """None for no compiler, and for clang, which also calls itself GCC."""
    words = probed.split()
    gcc = "__GNUC__" in words and "__clang__" not in words
    return int(words[words.index("__GNUC__") + 1]) if gcc else None


def choose_compiler(
    named: str | None, present: int | None, newest: int | None, progress: Progress
) -> Compiler:
    """`present` is the GCC where the build runs, and `newest` the last that nvcc accepts."""
    if named and (wanted := int(named.removeprefix("gcc-"))) != present:
        gxx, packages = fetch_gcc(wanted, progress)
        env = {"CC": str(gxx).removesuffix("g++") + "gcc", "CXX": str(gxx)}
        return Compiler(Supply(env=env, packages=packages), gxx)
    if not named and present and newest and present > newest:
        progress.step(f"  GCC {present} is too new for this toolkit, so nvcc gets GCC {newest}")
        gxx, packages = fetch_gcc(newest, progress)
        return Compiler(Supply(packages=packages), gxx, links=False)
    return Compiler(Supply())


def fetch_gcc(major: int, progress: Progress) -> tuple[Path, dict[str, str]]:
    machine = platform.machine()
    subdir = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}[machine]
    specs = [f"gxx_impl_{subdir}={major}", f"sysroot_{subdir}=2.28"]

    def fill(prefix: Path) -> None:
        progress.step(f"  fetching GCC {major}")
        conda_install(prefix, specs)

    prefix = cached_folder(f"gcc-{major}", specs, fill)
    version = conda_versions(prefix)[f"gxx_impl_{subdir}"]
    return prefix / "bin" / f"{machine}-conda-linux-gnu-g++", {"gcc": version}
