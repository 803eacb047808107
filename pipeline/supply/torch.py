"""Download the torch that an extension is built against, with the NVIDIA headers that it needs."""

import os
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from packaging.version import Version

from pipeline.cache import cached_folder
from pipeline.cuda.torch import pypi_has_build
from pipeline.download.torch_builds import MIRROR_FIX, pytorch_index
from pipeline.errors import BuildError
from pipeline.plan.axes import Flavor, PythonVersion
from pipeline.plan.job import Job
from pipeline.process import capture
from pipeline.progress import Progress
from pipeline.supply.libraries import LIBRARY_PATH, link_prefix, list_nvidia_files
from pipeline.supply.packages import pip_install, pip_versions, run_uv
from pipeline.supply.pythons import find_python
from pipeline.supply.supply import Supply

_HEADER_TIME = 1_577_836_800  # 1 January 2020
_SECONDS_TO_IMPORT = 120


def torch_index(job: Job) -> str | None:
    """Return the index that has the job's torch, or None if PyPI has the right build."""
    assert job.torch
    build = job.torch_build
    if build:
        nightly = job.torch.is_nightly
        return None if build.on_pypi else pytorch_index(build.variant, nightly=nightly)
    if job.flavor is Flavor.MACOS or pypi_has_build(str(job.torch.minor), job.cuda, job.machine):
        return None
    return pytorch_index(job.cuda.tag if job.cuda else "cpu", nightly=False)


def supply_torch(
    job: Job, python: PythonVersion, interpreter: Path | None, progress: Progress
) -> Supply:
    """Download the job's torch. `interpreter` is the build's Python, if it is on this machine."""
    site = _download_torch(job, python, interpreter, progress)
    packages = pip_versions(site)
    paths = searched_last(_download_nvidia_prefixes(job, packages))
    return Supply(paths=paths, site_packages=(site,), packages=packages)


def searched_last(prefixes: Sequence[Path]) -> dict[str, tuple[Path, ...]]:
    """Return the search paths for these prefixes. The toolkit's and the recipe's files win."""
    if not prefixes:
        return {}
    includes = tuple(prefix / "include" for prefix in prefixes)
    return {
        # Unlike CPATH, these two are searched last.
        "C_INCLUDE_PATH": includes,
        "CPLUS_INCLUDE_PATH": includes,
        LIBRARY_PATH: tuple(prefix / "lib" for prefix in prefixes),
        "CMAKE_PREFIX_PATH": tuple(prefixes),
    }


def _download_torch(
    job: Job, python: PythonVersion, interpreter: Path | None, progress: Progress
) -> Path:
    """Download torch and its dependencies, and return the folder that holds them."""
    assert job.torch
    index = torch_index(job)
    requirement = f"torch=={job.torch}" if job.torch.is_exact else f"torch=={job.torch}.*"
    if job.torch_build:
        requirement = f"torch=={job.torch_build.version}"

    def fill(site: Path) -> None:
        progress.step(f"fetching {requirement} for Python {python}")
        flags = [*_python_flags(python, interpreter), "--target", str(site), "--no-build"]
        run_uv("pip", "install", *flags, *_index_flags(index), requirement)
        require_matching_cuda(job, _read_cuda_version(site), f"the downloaded {requirement}")
        _give_headers_one_time(site)
        _write_bytecode(site, python, interpreter)

    key = (requirement, python, sys.platform, job.machine, index, _HEADER_TIME)
    try:
        return cached_folder("torch", key, fill)
    except BuildError as error:
        index_name = "PyTorch" if index else "PyPI"
        raise BuildError(
            f"cannot get {requirement} for {job.id}, Python {python}: {error.message}",
            f"check that {index_name} has this build and can be reached; {MIRROR_FIX}",
        ) from error


def _give_headers_one_time(site: Path) -> None:
    """Make torch's headers preprocess to the same text for every Python, so that the cache hits.

    With `#pragma once`, GCC skips a header that has the content and the time of an earlier one.
    torch has such twins, and unpacking may or may not write them in the same second.
    """
    for path in (site / "torch" / "include").rglob("*"):
        os.utime(path, (_HEADER_TIME, _HEADER_TIME))


def _write_bytecode(site: Path, python: PythonVersion, interpreter: Path | None) -> None:
    """Import what a setup.py imports, so that Python saves the bytecode of those modules.

    A container cannot write here. Without bytecode, each run of setup.py takes seconds longer.
    """
    code = "import sys; sys.path.append(sys.argv[1]); import torch.utils.cpp_extension"
    with suppress(BuildError):  # That costs only time.
        program = interpreter or find_python(python)
        capture(program, "-IS", "-c", code, site, env={}, timeout=_SECONDS_TO_IMPORT)


def _python_flags(python: PythonVersion, interpreter: Path | None) -> list[str]:
    """Return the flags that make uv choose wheels for this Python version."""
    if interpreter:
        return ["--python", str(interpreter)]
    if python.free_threaded:
        # uv can learn the tags of a free-threaded Python only from a real interpreter.
        return ["--python", str(find_python(python))]
    return ["--python", sys.executable, "--python-version", str(python)]


def _index_flags(index: str | None) -> list[str]:
    return ["--index", index] if index else []


def _download_nvidia_prefixes(job: Job, packages: dict[str, str]) -> list[Path]:
    """Install torch's NVIDIA packages in a separate folder. List its prefix, if there are any.

    In that folder, the headers have the same path for every Python version, so the compile cache
    hits. The files are links into uv's cache, so they are not downloaded or stored twice.
    """
    pins = [f"{name}=={packages[name]}" for name in packages if name.startswith("nvidia-")]
    if not pins:
        return []

    def fill(folder: Path) -> None:
        pip_install(folder, "--no-deps", *_index_flags(torch_index(job)), *pins)
        link_prefix(folder / "prefix", list_nvidia_files(folder))

    return [cached_folder("torch-nvidia", pins, fill) / "prefix"]


def _read_cuda_version(site: Path) -> str | None:
    """Return the CUDA version of the torch in `site`, or None for a build without CUDA."""
    text = (site / "torch" / "version.py").read_text(encoding="utf-8")
    match = re.search(r"^cuda\b.*= *['\"]([\d.]+)['\"]", text, re.MULTILINE)
    return match[1] if match else None


def require_matching_cuda(job: Job, torch_cuda: str | None, which_torch: str) -> None:
    """Raise BuildError unless torch has the job's CUDA major version, as an extension requires."""
    if not job.cuda:
        return
    if not torch_cuda:
        raise BuildError(
            f"{which_torch} is built without CUDA, and {job.id} is for CUDA {job.cuda}",
            "install a CUDA build of torch there",
        )
    if Version(torch_cuda).major != job.cuda.major:
        raise BuildError(
            f"{which_torch} is built for CUDA {torch_cuda}, and {job.id} is for CUDA {job.cuda}",
            f"set the recipe's cuda to {torch_cuda}",
        )
