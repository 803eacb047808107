"""Supplying the PyTorch that an extension is built against, with the headers that it needs."""

import json
import os
import re
import sys
from pathlib import Path
from typing import Any

from packaging.version import Version

from pipeline.cache import cached_folder
from pipeline.cuda.torch import pypi_has
from pipeline.errors import BuildError, UsageError
from pipeline.plan.axes import Flavor, PythonVersion, TorchVersion
from pipeline.plan.job import Job
from pipeline.process import capture
from pipeline.progress import Progress
from pipeline.supply.libraries import LIBRARY_PATH, link_prefix
from pipeline.supply.packages import pip_install, pip_versions, uv
from pipeline.supply.pythons import find_python
from pipeline.supply.supply import Supply

INDEX_VARIABLE = "PIPELINE_TORCH_INDEX"
_INDEX = "https://download.pytorch.org/whl"

# Importing torch would take seconds, and write caches into an environment that is not ours.
_LOOK = """
import importlib.util, json, runpy, site, sys, os
spec = importlib.util.find_spec("torch")
folder = spec and spec.origin and os.path.dirname(spec.origin)
found = runpy.run_path(os.path.join(folder, "version.py")) if folder else {}
print(json.dumps({
    "version": found.get("__version__"), "cuda": found.get("cuda"), "prefix": sys.prefix,
    "sites": [os.path.dirname(folder or ""), *filter(os.path.isdir, site.getsitepackages())],
}))
"""


def torch_requirement(job: Job) -> str:
    assert job.torch
    return f"torch=={job.torch}" + ("" if job.torch.is_exact else ".*")


def torch_index(job: Job) -> str | None:
    """The index that has the job's torch; None where PyPI's default build is the right one."""
    assert job.torch
    if job.flavor is Flavor.MACOS or pypi_has(str(job.torch.minor), job.cuda, job.machine):
        return None
    root = os.environ.get(INDEX_VARIABLE) or _INDEX
    return f"{root.rstrip('/')}/{job.cuda.tag if job.cuda else 'cpu'}"


def installed_torch(interpreter: Path) -> TorchVersion:
    """The version of the torch in that interpreter's environment, as in `2.11.0`."""
    return TorchVersion.parse(_look(interpreter)["version"])


def supply_torch(
    job: Job, python: PythonVersion, interpreter: Path | None, progress: Progress
) -> Supply:
    """`interpreter` is the one that builds, where that is on this machine."""
    if job.uses_installed_torch:
        if interpreter is None:
            raise UsageError(
                "torch: installed builds against an environment on this machine",
                "pass --engine host, and that environment's interpreter as --python",
            )
        return _installed(job, interpreter)
    return _fetched(job, python, interpreter, progress)


def _fetched(
    job: Job, python: PythonVersion, interpreter: Path | None, progress: Progress
) -> Supply:
    index = torch_index(job)
    at = ("--index", index) if index else ()
    requirement = torch_requirement(job)

    def fill(site: Path) -> None:
        progress.step(f"fetching {requirement} for Python {python}")
        # The flags of a free-threaded build can only be read from an interpreter.
        chosen = interpreter or (find_python(python) if python.free_threaded else None)
        target = [str(chosen)] if chosen else [sys.executable, "--python-version", str(python)]
        uv("pip", "install", "--python", *target, "--target", site, "--no-build", *at, requirement)
        _check_cuda(job, _read_cuda(site), f"the {requirement} that was fetched")

    try:
        site = cached_folder("torch", (requirement, python, sys.platform, job.machine, index), fill)
    except BuildError as error:
        raise BuildError(
            f"cannot get {requirement} for {job.id}, Python {python}: {error.message}",
            f"check that {'PyTorch' if index else 'PyPI'} has this build and can be reached;"
            f" {INDEX_VARIABLE} names a mirror of {_INDEX}",
        ) from error
    packages = pip_versions(site)
    nvidia = [f"{name}=={v}" for name, v in packages.items() if name.startswith("nvidia-")]

    def fill_nvidia(folder: Path) -> None:
        pip_install(folder, "--no-deps", *at, *nvidia)
        link_prefix(folder / "prefix", sorted(folder.glob("nvidia/*")))

    # Apart from torch, so that these headers have one path for all Pythons and the compile cache
    # hits. The files are links into uv's cache: they are neither fetched nor stored twice.
    prefixes = [cached_folder("torch-nvidia", nvidia, fill_nvidia) / "prefix"] if nvidia else []
    return _supply((site,), prefixes, packages)


def _installed(job: Job, interpreter: Path) -> Supply:
    found = _look(interpreter)
    _check_cuda(job, found["cuda"], f"the torch of {interpreter}")
    sites = tuple(dict.fromkeys(map(Path, found["sites"])))
    packages = {n: v for site in reversed(sites) for n, v in pip_versions(site).items()}
    packages = {n: v for n, v in packages.items() if n == "torch" or n.startswith("nvidia-")}
    nvidia = [path for site in sites for path in sorted(site.glob("nvidia/*"))]
    # A conda environment has cuDNN's and NCCL's headers in its own include folder.
    conda = [Path(found["prefix"])] if Path(found["prefix"], "conda-meta").is_dir() else []
    linked = cached_folder(
        "torch-nvidia", (nvidia, packages), lambda f: link_prefix(f / "prefix", nvidia)
    )
    unchanged = Supply(env={"PYTHONDONTWRITEBYTECODE": "1"})
    return _supply(sites, [linked / "prefix", *conda], packages) + unchanged


def _supply(sites: tuple[Path, ...], prefixes: list[Path], packages: dict[str, str]) -> Supply:
    # Unlike CPATH, these two are searched last, so the toolkit's and the recipe's headers win.
    includes = tuple(prefix / "include" for prefix in prefixes)
    return Supply(
        paths={
            "C_INCLUDE_PATH": includes,
            "CPLUS_INCLUDE_PATH": includes,
            LIBRARY_PATH: tuple(prefix / "lib" for prefix in prefixes),
            "CMAKE_PREFIX_PATH": tuple(prefixes),
        }
        if prefixes
        else {},
        site_packages=sites,
        packages=packages,
    )


def _look(interpreter: Path) -> dict[str, Any]:
    output = capture(interpreter, "-B", "-c", _LOOK, cwd=Path("/"), timeout=60)
    found: dict[str, Any] = json.loads(output.splitlines()[-1])
    if not found["version"]:
        raise UsageError(
            f"the recipe says torch: installed, but {interpreter} has no torch",
            "pass the interpreter of the environment that has it as --python",
        )
    return found


def _read_cuda(site: Path) -> str | None:
    text = (site / "torch" / "version.py").read_text(encoding="utf-8")
    match = re.search(r"^cuda\b.*= *['\"]([\d.]+)['\"]", text, re.MULTILINE)
    return match[1] if match else None


def _check_cuda(job: Job, cuda: str | None, what: str) -> None:
    """An extension is bound to torch's CUDA major version."""
    if job.cuda and (not cuda or Version(cuda).major != job.cuda.major):
        raise BuildError(
            f"{what} is built {f'for CUDA {cuda}' if cuda else 'without CUDA'},"
            f" and {job.id} is for CUDA {job.cuda}",
            f"set the recipe's cuda to {cuda}" if cuda else "install a CUDA build of torch there",
        )
