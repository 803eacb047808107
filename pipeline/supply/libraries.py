"""Supplying a job's cuda-libs, pip-libs and native-deps, with no system package manager."""

import os
import re
import sys
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

from packaging.requirements import Requirement

from pipeline.cache import cached_folder
from pipeline.errors import BuildError
from pipeline.plan.job import Job
from pipeline.plan.placeholders import expand
from pipeline.progress import Progress
from pipeline.recipe.cuda_libs import find_cuda_library
from pipeline.supply.packages import conda_install, conda_versions, pip_install, pip_versions, uv
from pipeline.supply.supply import Supply

LIBRARY_PATH = "LIBRARY_PATH"
"""The linker's search path, which repair searches too."""

_SHARED = re.compile(r"lib.+\.(so[.\d]*|dylib)")


def supply_libraries(job: Job, progress: Progress) -> Supply:
    settings = job.settings
    supply = Supply()
    for key, fetch in (
        ("cuda-libs", _cuda_libs),
        ("pip-libs", _pip_libs),
        ("native-deps", _native_deps),
    ):
        wanted = [expand(text, job) for text in getattr(settings, key.replace("-", "_"))]
        if wanted:
            progress.step(f"{key}: {', '.join(wanted)}")
            supply += fetch(job, wanted)
    return supply


def _cuda_libs(job: Job, wanted: Sequence[str]) -> Supply:
    assert job.cuda
    cuda = job.cuda
    floored, others, extras = [], [], []
    for requirement in map(Requirement, wanted):
        library = find_cuda_library(requirement.name)
        text = f"{library.package(cuda.major)}{requirement.specifier}"
        if any(each.operator in (">=", ">", "~=") for each in requirement.specifier):
            floored.append(text)
        elif library.in_toolkit and not requirement.specifier:
            extras.append(library.name)
        else:
            others.append(text)

    def fill(folder: Path) -> None:
        # Built against the oldest version that it accepts, a wheel cannot use what that one lacks.
        pins = _resolve(floored, "--no-deps", "--resolution", "lowest-direct")
        pins |= _resolve(others, "--no-deps")
        if extras:
            pins = _resolve([f"cuda-toolkit[{','.join(extras)}]=={cuda}.*"]) | pins
        pins.pop("cuda-toolkit", None)
        pip_install(folder, "--no-deps", *(f"{name}=={version}" for name, version in pins.items()))
        link_prefix(folder / "prefix", sorted(folder.glob("nvidia/*")))

    try:
        folder = cached_folder("cuda-libs", (job.machine, str(cuda), wanted), fill)
    except BuildError as error:
        raise BuildError(
            f"cannot get cuda-libs {', '.join(wanted)} for CUDA {cuda}: {error.message}",
            "check that PyPI has those versions for this CUDA and machine",
        ) from error
    prefix = folder / "prefix"
    # Find modules for these two libraries never settled on one name for their root.
    roots = {
        f"{name.upper()}_{suffix}": str(prefix)
        for name in ("cudnn", "nccl")
        for suffix in ("ROOT", "ROOT_DIR", "PATH", "HOME")
        if (prefix / "include" / f"{name}.h").exists()
    }
    return _from_prefixes([prefix]) + Supply(
        env=roots, paths={"LD_LIBRARY_PATH": (prefix / "lib",)}, packages=pip_versions(folder)
    )


def _pip_libs(job: Job, wanted: Sequence[str]) -> Supply:
    def fill(site: Path) -> None:
        pip_install(site, "--no-deps", *wanted)
        for path in _shared_libraries(site):
            if not (link := path.with_name(_link_name(path))).exists():
                link.symlink_to(path.name)

    folder = cached_folder("pip-libs", (sys.platform, job.machine, wanted), fill)
    libraries = tuple(dict.fromkeys(path.parent for path in _shared_libraries(folder)))
    includes = sorted(path.parent for path in folder.rglob("include") if path.is_dir())
    prefixes = dict.fromkeys([*includes, *(each.parent for each in libraries)])
    return _from_prefixes(prefixes) + Supply(
        paths={LIBRARY_PATH: libraries, "LD_LIBRARY_PATH": libraries},
        site_packages=(folder,),
        packages=pip_versions(folder),
    )


def pip_libraries(job: Job, supply: Supply) -> dict[str, str]:
    """The shared libraries of the job's pip-libs, each with its folder from site-packages."""
    found = {}
    for site in supply.site_packages if job.settings.pip_libs else ():
        if site.name.startswith("pip-libs-"):
            for path in _shared_libraries(site):
                folder = path.parent.relative_to(site)
                # A wheel's `.data/data/lib` is installed in the environment's own lib folder.
                found[path.name] = str(folder) if folder != Path("lib") else "../.."
    return found


def _native_deps(job: Job, wanted: Sequence[str]) -> Supply:
    key = (sys.platform, job.machine, wanted)
    prefix = cached_folder("native-deps", key, lambda folder: conda_install(folder, wanted))
    # Not on PATH or LD_LIBRARY_PATH: its OpenSSL, libcurl or Python would replace the tools' own.
    return _from_prefixes([prefix]) + Supply(
        paths={"LD_RUN_PATH": (prefix / "lib",)}, packages=conda_versions(prefix)
    )


def _from_prefixes(prefixes: Iterable[Path]) -> Supply:
    """What compilers, CMake and pkg-config read by themselves."""
    prefixes = tuple(prefixes)
    places = {
        "CMAKE_PREFIX_PATH": ["."],
        "CPATH": ["include"],
        LIBRARY_PATH: ["lib"],
        "PKG_CONFIG_PATH": ["lib/pkgconfig", "share/pkgconfig"],
    }
    paths = {
        variable: tuple(
            each / name for each in prefixes for name in names if (each / name).is_dir()
        )
        for variable, names in places.items()
    }
    return Supply(paths={variable: folders for variable, folders in paths.items() if folders})


def _shared_libraries(site: Path) -> list[Path]:
    """Less the copies that a repair vendored, which are a package's private affair."""
    return [
        path
        for path in sorted(site.rglob("lib*"))
        if _SHARED.fullmatch(path.name) and not path.parent.name.endswith((".libs", ".dylibs"))
    ]


def _resolve(requirements: Sequence[str], *flags: str) -> dict[str, str]:
    """The versions that uv would install, by name."""
    if not requirements:
        return {}
    with tempfile.TemporaryDirectory() as folder:
        listed = Path(folder, "requirements.in")
        listed.write_text("\n".join(requirements), encoding="utf-8")
        quiet = ("--no-header", "--no-annotate", "--no-build")
        text = uv("pip", "compile", "--python", sys.executable, *quiet, *flags, listed)
    return dict(re.findall(r"^([\w.-]+)==(\S+)", text, re.MULTILINE))


def link_prefix(prefix: Path, packages: Iterable[Path]) -> None:
    """Gather NVIDIA's packages into one include and one lib folder, by links."""
    for kind in ("include", "lib"):
        (prefix / kind).mkdir(parents=True)
    for package in packages:
        for path in sorted([*package.glob("include/*"), *package.glob("lib/*")]):
            if not path.name.startswith("__"):
                for name in {path.name, _link_name(path)}:
                    link = prefix / path.parent.name / name
                    if not os.path.lexists(link):
                        link.symlink_to(path)


def _link_name(library: Path) -> str:
    """Wheels have `libcudnn.so.9` but no `libcudnn.so`, which is what `-lcudnn` looks for."""
    return re.sub(r"\.so[.\d]+$", ".so", library.name)
