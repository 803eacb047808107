"""Install a finished wheel in a new environment, away from the source, to test it there."""

import os
import re
import shutil
import tempfile
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from threading import Lock
from typing import Self

from pipeline.build import sdists
from pipeline.build.engines.engine import EngineForTests, Shell
from pipeline.build.inside.environment import prepend_folders
from pipeline.build.loaded_libraries import loader_log_variables, require_no_machine_libraries
from pipeline.build.log import Log
from pipeline.build.needed_wheels import constraints_text
from pipeline.cache import cache_dir
from pipeline.cuda.libraries import is_driver_library
from pipeline.errors import BuildError, UsageError
from pipeline.paths import expand_home
from pipeline.plan.axes import Flavor, PythonVersion
from pipeline.plan.job import Job
from pipeline.plan.placeholders import expand_placeholders
from pipeline.progress import Progress
from pipeline.source.snapshot import Source
from pipeline.supply.installed_torch import InstalledTorch
from pipeline.supply.pythons import find_python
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
_KEPT_IN_CLEAN_TEST = re.compile(
    r"VIRTUAL_ENV|PIPELINE_FLAVOR|PYTHONDONTWRITEBYTECODE|(CUDA|NVIDIA)_VISIBLE_DEVICES"
    r"|LANG|LC_\w+|TZ|USER|LOGNAME|(?i:(https?|all|no)_proxy)|SSL_CERT_FILE|REQUESTS_CA_BUNDLE"
)
# Several environments may be made at once, but one sdist's build can fill the machine.
_BUILDING_SDIST = Lock()


@dataclass(frozen=True)
class WheelEnvironment:
    """An environment in which the wheel is installed."""

    venv: Path
    folder: Path
    """The folder in which commands run. It holds only the recipe's `test-sources`."""
    env: Mapping[str, str]
    shell: Shell

    def with_log(self, log: Log) -> Self:
        return replace(self, shell=replace(self.shell, log=log))

    def run(self, commands: Sequence[str]) -> None:
        for command in commands:
            self.shell.run(["sh", "-c", _RUN_COMMAND, "sh", command], self.folder, self.env)

    def succeeds(self, command: str) -> bool:
        try:
            self.run([command])
        except BuildError:
            return False
        return True


def download_python_and_torch(
    job: Job, python: PythonVersion, engine: EngineForTests, progress: Progress
) -> None:
    """Fill the cache for `install_wheel`. In another thread, these downloads cannot be stopped."""
    if python not in engine.interpreters:
        find_python(python)
    if job.torch and not job.uses_installed_torch:
        supply_torch(job, python, engine.interpreters.get(python), progress)


@contextmanager
def install_wheel(
    wheel: Path,
    job: Job,
    recipe_root: Path,
    python: PythonVersion,
    source: Source | None,
    engine: EngineForTests,
    log: Log,
    *,
    gpu: bool,
    needed: Sequence[Path] = (),
) -> Iterator[WheelEnvironment]:
    """Install the wheel in a temporary environment, and copy the `test-sources` from `source`."""
    # This folder is next to uv's cache, so that uv can link files instead of copying them.
    parent = cache_dir() / "tests"
    parent.mkdir(parents=True, exist_ok=True)
    cuda_home = _own_toolkit(job, recipe_root)
    readable = [wheel.resolve(), cuda_home] if cuda_home else [wheel.resolve()]
    with (
        tempfile.TemporaryDirectory(dir=parent, ignore_cleanup_errors=True) as temporary,
        engine.open_for_tests(job, Path(temporary), [*readable, *needed], log, gpu=gpu) as place,
    ):
        shell = place.shell
        venv, folder = Path(temporary, "venv"), Path(temporary, "work")
        folder.mkdir()
        env = _test_variables(job, venv, shell.variables)
        if job.cuda and not place.has_driver:
            home = cuda_home or supply_toolkit(job.cuda, log.progress).home
            stubs = _link_stub_driver(home, Path(temporary, "driver"))
            prepend_folders(env, "LD_LIBRARY_PATH", [str(stubs)])

        uv: list[str | Path] = [place.uv, "--directory", "/"]
        base_python = engine.interpreters.get(python) or find_python(python)
        shell.run(
            [*uv, "venv", "--quiet", "--no-project", "--python", base_python, venv], folder, env
        )
        shell.make_writable(Path(temporary))
        test_requires = [expand_placeholders(text, job) for text in job.settings.test_requires]
        torch_arguments = _prepare_torch(job, python, engine, venv, log) if job.torch else []
        install = [*uv, "pip", "install", "--python", venv, *torch_arguments]
        if needed:
            constraints = Path(temporary, "other-parts.txt")
            constraints.write_text(constraints_text(needed), encoding="utf-8")
            install += ["--constraints", constraints]
        requirements: list[str | Path] = ["--", wheel.resolve(), *test_requires]
        if not sdists.install_without_building(install, requirements, folder, env, shell):
            log.progress.step("    a requirement has only an sdist; building it for this job")
            build_env = sdists.build_environment(
                job, recipe_root, python, engine, env, log.progress
            )
            with _BUILDING_SDIST:
                shell.run([*install, *requirements], folder, build_env)

        if source:
            for name in job.settings.test_sources:
                _copy_test_source(source, name, folder)

        # An image has none of this machine's variables, and its torch needs the image's own.
        if job.settings.clean_test and not engine.image:
            env = _clean_variables(job, env, venv, Path(temporary))
        watches_loader = job.settings.clean_test and job.flavor is not Flavor.MACOS
        logs = Path(temporary, "loader")
        if watches_loader:
            env |= loader_log_variables(logs)

        modules = _top_level_modules(wheel)
        shell.run([venv / "bin" / "python", "-c", _CHECK_IMPORTS, *modules], folder, env)
        yield WheelEnvironment(venv, folder, env, shell)
        if watches_loader:
            torch_sites = engine.installed_torch(python).sites if job.uses_installed_torch else ()
            require_no_machine_libraries(logs, wheel, job, [Path(temporary), *torch_sites])


def _own_toolkit(job: Job, recipe_root: Path) -> Path | None:
    """Return the folder that the recipe's `cuda-home` names."""
    if not job.settings.cuda_home:
        return None
    return (recipe_root / expand_home(job.settings.cuda_home)).resolve()


def _test_variables(job: Job, venv: Path, inherited: Mapping[str, str]) -> dict[str, str]:
    return {
        **inherited,
        "VIRTUAL_ENV": str(venv),
        "PATH": f"{venv / 'bin'}:{inherited.get('PATH', '')}",
        "PIPELINE_FLAVOR": job.flavor,
        "PYTHONDONTWRITEBYTECODE": "1",
    }


def _clean_variables(job: Job, env: Mapping[str, str], venv: Path, root: Path) -> dict[str, str]:
    """Drop whatever could lead to a toolkit or a library, such as CUDA_HOME and LD_PRELOAD."""
    clean = {"PATH": f"{venv / 'bin'}:{os.defpath}"}
    for name, folder in (("HOME", root / "home"), ("TMPDIR", root / "tmp")):
        folder.mkdir()
        clean[name] = str(folder)
    # Some machines find their driver only through this variable. The driver's stubs need it too.
    for entry in reversed(env.get("LD_LIBRARY_PATH", "").split(":")):
        if entry and any(is_driver_library(path.name) for path in Path(entry).glob("*.so.1")):
            prepend_folders(clean, "LD_LIBRARY_PATH", [entry])
    for name, value in env.items():
        if name in job.settings.pass_env or _KEPT_IN_CLEAN_TEST.fullmatch(name):
            clean[name] = value
    return clean


def _prepare_torch(
    job: Job, python: PythonVersion, engine: EngineForTests, venv: Path, log: Log
) -> list[str]:
    """Return the arguments that make `uv pip install` use exactly the torch of the build."""
    if job.uses_installed_torch:
        return _link_installed_torch(engine.installed_torch(python), venv)
    supply = supply_torch(job, python, engine.interpreters.get(python), log.progress)
    # Install torch as a user would. That also tests the RUNPATHs, and finds a clash with its pins.
    requirement = f"torch=={supply.packages['torch']}"
    index = torch_index(job)
    if not index:
        return [requirement]
    # PyTorch's index also has old copies of common packages, which must not hide PyPI's.
    return ["--index", index, "--index-strategy", "unsafe-first-match", requirement]


def _link_installed_torch(torch: InstalledTorch, venv: Path) -> list[str]:
    """Make the user's torch importable, and return the arguments that stop uv installing one."""
    site_packages = next(venv.glob("lib/python*/site-packages"))
    lines = [f"{folder}\n" for folder in torch.sites]
    (site_packages / "torch.pth").write_text("".join(lines), encoding="utf-8")
    excludes = venv / "supplied.txt"
    excludes.write_text("\n".join(torch.packages), encoding="utf-8")
    return ["--excludes", str(excludes)]


def _link_stub_driver(cuda_home: Path, folder: Path) -> Path:
    """Fill `folder` with the toolkit's stubs of the driver's libraries, and return it.

    A wheel that links the driver can then be imported on a machine without one. It finds no GPU.
    """
    folder.mkdir()
    for stub in (cuda_home / "lib64" / "stubs").glob("*.so"):
        # A full toolkit also has stubs of cuBLAS and others. The wheel must bring the real ones.
        if is_driver_library(f"{stub.name}.1"):
            (folder / f"{stub.name}.1").symlink_to(stub)
    return folder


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
