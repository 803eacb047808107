"""Provide the torch that an extension is built against, with the NVIDIA headers that it needs."""

import json
import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from pipeline.cache import cached_folder
from pipeline.cuda.torch import pypi_has_build
from pipeline.errors import BuildError, UsageError
from pipeline.plan.axes import Flavor, PythonVersion, TorchVersion
from pipeline.plan.job import Job
from pipeline.process import capture
from pipeline.progress import Progress
from pipeline.supply.libraries import LIBRARY_PATH, link_prefix
from pipeline.supply.packages import pip_install, pip_versions, run_uv
from pipeline.supply.pythons import find_python
from pipeline.supply.supply import Supply

_INDEX_VARIABLE = "PIPELINE_TORCH_INDEX"
_PYTORCH_INDEX = "https://download.pytorch.org/whl"

# This script does not import torch. That would take seconds, and would write cache files into the
# user's environment.
_PROBE_SCRIPT = """
import importlib.util, json, runpy, site, sys, os
spec = importlib.util.find_spec("torch")
folder = os.path.dirname(spec.origin) if spec and spec.origin else ""
values = runpy.run_path(os.path.join(folder, "version.py")) if folder else {}
print(json.dumps({
    "version": values.get("__version__"), "cuda": values.get("cuda"), "prefix": sys.prefix,
    "sites": [os.path.dirname(folder), *filter(os.path.isdir, site.getsitepackages())],
}))
"""


@dataclass(frozen=True)
class _TorchEnvironment:
    """This is a user's Python environment that has torch."""

    version: str
    cuda: str | None
    prefix: Path
    sites: tuple[Path, ...]
    """These are the environment's site-packages folders. The first one holds torch."""


def torch_index(job: Job) -> str | None:
    """Return the index that has the job's torch, or None if PyPI has the right build."""
    assert job.torch
    if job.flavor is Flavor.MACOS or pypi_has_build(str(job.torch.minor), job.cuda, job.machine):
        return None
    root = os.environ.get(_INDEX_VARIABLE) or _PYTORCH_INDEX
    build = job.cuda.tag if job.cuda else "cpu"
    return f"{root.rstrip('/')}/{build}"


def installed_torch(interpreter: Path) -> TorchVersion:
    """Return the version of torch in the interpreter's environment, such as `2.11.0`."""
    return TorchVersion.parse(_probe_environment(interpreter).version)


def supply_torch(
    job: Job, python: PythonVersion, interpreter: Path | None, progress: Progress
) -> Supply:
    """Provide the job's torch. `interpreter` is the build's Python, if it is on this machine."""
    if not job.uses_installed_torch:
        site = _download_torch(job, python, interpreter, progress)
        packages = pip_versions(site)
        prefixes = _download_nvidia_prefixes(job, packages)
        return _make_supply((site,), prefixes, packages)
    if interpreter is None:
        raise UsageError(
            "torch: installed builds against an environment on this machine",
            "pass --engine host, and that environment's interpreter as --python",
        )
    return _supply_installed_torch(job, interpreter)


def _download_torch(
    job: Job, python: PythonVersion, interpreter: Path | None, progress: Progress
) -> Path:
    """Download torch and its dependencies, and return the folder that holds them."""
    assert job.torch
    index = torch_index(job)
    requirement = f"torch=={job.torch}" if job.torch.is_exact else f"torch=={job.torch}.*"

    def fill(site: Path) -> None:
        progress.step(f"fetching {requirement} for Python {python}")
        flags = [*_python_flags(python, interpreter), "--target", str(site), "--no-build"]
        run_uv("pip", "install", *flags, *_index_flags(index), requirement)
        _require_matching_cuda(job, _read_cuda_version(site), f"the downloaded {requirement}")

    try:
        return cached_folder("torch", (requirement, python, sys.platform, job.machine, index), fill)
    except BuildError as error:
        index_name = "PyTorch" if index else "PyPI"
        raise BuildError(
            f"cannot get {requirement} for {job.id}, Python {python}: {error.message}",
            f"check that {index_name} has this build and can be reached;"
            f" to use a mirror of {_PYTORCH_INDEX}, set {_INDEX_VARIABLE}",
        ) from error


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
    pins = [f"{name}=={version}" for name, version in packages.items() if _is_nvidia(name)]
    if not pins:
        return []

    def fill(folder: Path) -> None:
        pip_install(folder, "--no-deps", *_index_flags(torch_index(job)), *pins)
        link_prefix(folder / "prefix", sorted(folder.glob("nvidia/*")))

    return [cached_folder("torch-nvidia", pins, fill) / "prefix"]


def _is_nvidia(package: str) -> bool:
    return package.startswith("nvidia-")


def _supply_installed_torch(job: Job, interpreter: Path) -> Supply:
    environment = _probe_environment(interpreter)
    _require_matching_cuda(job, environment.cuda, f"the torch of {interpreter}")
    packages = _torch_and_nvidia_versions(environment.sites)
    nvidia_folders = []
    for site in environment.sites:
        nvidia_folders += sorted(site.glob("nvidia/*"))

    def fill(folder: Path) -> None:
        link_prefix(folder / "prefix", nvidia_folders)

    prefixes = [cached_folder("torch-nvidia", (nvidia_folders, packages), fill) / "prefix"]
    if (environment.prefix / "conda-meta").is_dir():
        # A conda environment has the headers of cuDNN and NCCL in its include folder.
        prefixes.append(environment.prefix)
    leave_environment_unchanged = Supply(env={"PYTHONDONTWRITEBYTECODE": "1"})
    return _make_supply(environment.sites, prefixes, packages) + leave_environment_unchanged


def _torch_and_nvidia_versions(sites: tuple[Path, ...]) -> dict[str, str]:
    versions = {}
    for site in reversed(sites):  # An earlier folder wins, as it does for an import.
        for name, version in pip_versions(site).items():
            if name == "torch" or _is_nvidia(name):
                versions[name] = version
    return versions


def _make_supply(sites: tuple[Path, ...], prefixes: list[Path], packages: dict[str, str]) -> Supply:
    if not prefixes:
        return Supply(site_packages=sites, packages=packages)
    includes = tuple(prefix / "include" for prefix in prefixes)
    paths = {
        # Unlike CPATH, these two are searched last. So the toolkit's and the recipe's headers win.
        "C_INCLUDE_PATH": includes,
        "CPLUS_INCLUDE_PATH": includes,
        LIBRARY_PATH: tuple(prefix / "lib" for prefix in prefixes),
        "CMAKE_PREFIX_PATH": tuple(prefixes),
    }
    return Supply(paths=paths, site_packages=sites, packages=packages)


def _probe_environment(interpreter: Path) -> _TorchEnvironment:
    """Describe the interpreter's environment. Raise UsageError if it has no torch."""
    output = capture(interpreter, "-B", "-c", _PROBE_SCRIPT, cwd=Path("/"), timeout=60)
    facts = json.loads(output.splitlines()[-1])
    if not facts["version"]:
        raise UsageError(
            f"the recipe says torch: installed, but {interpreter} has no torch",
            "pass the interpreter of an environment that has torch as --python",
        )
    sites = tuple(dict.fromkeys(Path(site) for site in facts["sites"]))
    return _TorchEnvironment(facts["version"], facts["cuda"], Path(facts["prefix"]), sites)


def _read_cuda_version(site: Path) -> str | None:
    """Return the CUDA version of the torch in `site`, or None for a build without CUDA."""
    text = (site / "torch" / "version.py").read_text(encoding="utf-8")
    match = re.search(r"^cuda\b.*= *['\"]([\d.]+)['\"]", text, re.MULTILINE)
    return match[1] if match else None


def _require_matching_cuda(job: Job, torch_cuda: str | None, which_torch: str) -> None:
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
