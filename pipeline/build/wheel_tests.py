"""Install a finished wheel in a new environment, away from the source, to test it there."""

import ctypes.util
import shutil
import tempfile
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from uv import find_uv_bin

from pipeline.build import sdists
from pipeline.build.inside.torch_packages import comes_with_torch
from pipeline.build.log import Log
from pipeline.build.secrets import without_secrets
from pipeline.cache import cache_dir
from pipeline.cuda.libraries import is_driver_library
from pipeline.errors import BuildError, UsageError
from pipeline.paths import expand_home
from pipeline.plan.axes import PythonVersion
from pipeline.plan.job import Job
from pipeline.plan.placeholders import expand_placeholders
from pipeline.source.snapshot import Source
from pipeline.supply.packages import pip_versions, uv_variables
from pipeline.supply.pythons import find_python
from pipeline.supply.supply import Supply
from pipeline.supply.toolkit import supply_toolkit
from pipeline.supply.torch import supply_torch, torch_index

# A test proves nothing if it imports the source tree, or a copy that the machine already has.
_CHECK_IMPORTS = """
import importlib.util, sys
for name in sys.argv[1:]:
    origin = getattr(importlib.util.find_spec(name), "origin", None)
    if origin and origin.startswith("/") and not origin.startswith(sys.prefix):
        sys.exit(f"import {name} finds {origin}, and not the wheel's: take it out of test-sources")
"""
_RUN_COMMAND = 'sh -ec "$1" || { echo "$1 failed with exit code $?"; exit 1; }'
_MODULE_SUFFIXES = (".py", ".so")


@dataclass(frozen=True)
class WheelEnvironment:
    """An environment in which the wheel is installed."""

    venv: Path
    folder: Path
    """The folder in which commands run. It holds only the recipe's `test-sources`."""
    env: Mapping[str, str]
    log: Log

    def run(self, commands: Sequence[str]) -> None:
        for command in commands:
            self.log.run(["sh", "-c", _RUN_COMMAND, "sh", command], self.folder, self.env)

    def succeeds(self, command: str) -> bool:
        try:
            self.run([command])
        except BuildError:
            return False
        return True


@contextmanager
def install_wheel(
    wheel: Path,
    job: Job,
    recipe_root: Path,
    python: PythonVersion,
    source: Source | None,
    interpreter: Path | None,
    log: Log,
    *,
    gpu: bool,
) -> Iterator[WheelEnvironment]:
    """Install the wheel in a temporary environment, and copy the `test-sources` from `source`."""
    # This folder is next to uv's cache, so that uv can link files instead of copying them.
    parent = cache_dir() / "tests"
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=parent, ignore_cleanup_errors=True) as temporary:
        venv, folder = Path(temporary, "venv"), Path(temporary, "work")
        folder.mkdir()
        env = _test_variables(job, venv)
        # A GPU test keeps LD_LIBRARY_PATH, because some machines need it to find their driver.
        if not gpu:
            env.pop("LD_LIBRARY_PATH", None)
            env |= _link_stub_driver(job, recipe_root, Path(temporary, "driver"), log)

        uv: list[str | Path] = [find_uv_bin(), "--directory", "/"]
        base_python = interpreter or find_python(python)
        log.run(
            [*uv, "venv", "--quiet", "--no-project", "--python", base_python, venv], folder, env
        )
        test_requires = [expand_placeholders(text, job) for text in job.settings.test_requires]
        torch_arguments = _prepare_torch(job, python, interpreter, venv, log) if job.torch else []
        install = [*uv, "pip", "install", "--python", venv, *torch_arguments]
        requirements: list[str | Path] = ["--", wheel.absolute(), *test_requires]
        if not sdists.install_without_building(install, requirements, folder, env, log):
            log.progress.step("    a requirement has only an sdist; building it for this job")
            build_env = sdists.build_environment(
                job, recipe_root, python, interpreter, env, log.progress
            )
            log.run([*install, *requirements], folder, build_env)

        if source:
            for name in job.settings.test_sources:
                _copy_test_source(source, name, folder)
        modules = _top_level_modules(wheel)
        log.run([venv / "bin" / "python", "-c", _CHECK_IMPORTS, *modules], folder, env)
        yield WheelEnvironment(venv, folder, env, log)


def _test_variables(job: Job, venv: Path) -> dict[str, str]:
    env = without_secrets(job.settings.pass_env) | uv_variables()
    return env | {
        "VIRTUAL_ENV": str(venv),
        "PATH": f"{venv / 'bin'}:{env.get('PATH', '')}",
        "PIPELINE_FLAVOR": job.flavor,
        "PYTHONDONTWRITEBYTECODE": "1",
    }


def _prepare_torch(
    job: Job, python: PythonVersion, interpreter: Path | None, venv: Path, log: Log
) -> list[str]:
    """Return the arguments that make `uv pip install` use exactly the torch of the build."""
    supply = supply_torch(job, python, interpreter, log.progress)
    if job.uses_installed_torch:
        return _link_installed_torch(supply, venv)
    # Install torch as a user would. That also tests the RUNPATHs, and finds a clash with its pins.
    requirement = f"torch=={supply.packages['torch']}"
    index = torch_index(job)
    if not index:
        return [requirement]
    # PyTorch's index also has old copies of common packages, which must not hide PyPI's.
    return ["--index", index, "--index-strategy", "unsafe-first-match", requirement]


def _link_installed_torch(supply: Supply, venv: Path) -> list[str]:
    """Make the user's torch importable, and return the arguments that stop uv installing one."""
    site_packages = next(venv.glob("lib/python*/site-packages"))
    lines = [f"{folder}\n" for folder in supply.site_packages]
    (site_packages / "torch.pth").write_text("".join(lines), encoding="utf-8")
    names = []
    for folder in supply.site_packages:
        names += [name for name in pip_versions(folder) if comes_with_torch(name)]
    excludes = venv / "supplied.txt"
    excludes.write_text("\n".join(names), encoding="utf-8")
    return ["--excludes", str(excludes)]


def _link_stub_driver(job: Job, recipe_root: Path, folder: Path, log: Log) -> dict[str, str]:
    """If the machine has no driver, return the variables that load the toolkit's stubs instead.

    A wheel that links the driver can then be imported, and finds no GPU.
    """
    if not job.cuda or ctypes.util.find_library("cuda"):
        return {}
    if job.settings.cuda_home:
        home = recipe_root / expand_home(job.settings.cuda_home)
    else:
        home = supply_toolkit(job.cuda, log.progress).home
    folder.mkdir()
    for stub in (home.absolute() / "lib64" / "stubs").glob("*.so"):
        # A full toolkit also has stubs of cuBLAS and others. The wheel must bring the real ones.
        if is_driver_library(f"{stub.name}.1"):
            (folder / f"{stub.name}.1").symlink_to(stub)
    return {"LD_LIBRARY_PATH": str(folder)}


def _copy_test_source(source: Source, name: str, folder: Path) -> None:
    """Copy a file or folder from the user's source, and then from the snapshot.

    So the snapshot's files win. The user's source adds those that git ignores, such as test data.
    """
    paths = [root / name for root in (source.original, source.folder) if (root / name).exists()]
    if not paths or Path(name).is_absolute() or ".." in Path(name).parts:
        fix = "test-sources are paths inside the source"
        raise UsageError(f"test-sources names {name}, which {source.original} does not hold", fix)
    target = folder / name
    target.parent.mkdir(parents=True, exist_ok=True)
    ignore = shutil.ignore_patterns("__pycache__", ".git")
    for path in paths:
        if path.is_dir():
            shutil.copytree(
                path, target, dirs_exist_ok=True, ignore=ignore, copy_function=_replace_file
            )
        else:
            _replace_file(path, target)


def _replace_file(path: str | Path, target: str | Path) -> None:
    Path(target).unlink(missing_ok=True)  # It may be read-only.
    shutil.copy2(path, target)


def _top_level_modules(wheel: Path) -> list[str]:
    """List the names that the wheel makes importable, except `test` and `tests`."""
    with zipfile.ZipFile(wheel) as archive:
        paths = [PurePosixPath(name) for name in archive.namelist()]
    names = set()
    for path in paths:
        if path.suffix in _MODULE_SUFFIXES:
            top = path.parts[0]
            names.add(top.partition(".")[0] if top.endswith(_MODULE_SUFFIXES) else top)
    return sorted(name for name in names - {"test", "tests"} if name.isidentifier())
