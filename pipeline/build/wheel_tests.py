"""Installing a finished wheel in a fresh environment, away from the source, to test it there."""

import ctypes.util
import shutil
import tempfile
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from uv import find_uv_bin

from pipeline.build.log import Log
from pipeline.build.secrets import without_secrets
from pipeline.cache import cache_dir
from pipeline.errors import BuildError, UsageError
from pipeline.paths import expand_home
from pipeline.plan.axes import PythonVersion
from pipeline.plan.job import Job
from pipeline.plan.placeholders import expand
from pipeline.source.snapshot import Source
from pipeline.supply.packages import pip_versions, uv_variables
from pipeline.supply.pythons import find_python
from pipeline.supply.toolkit import supply_toolkit
from pipeline.supply.torch import supply_torch, torch_index

# A test that imported the source tree, or a copy that the machine has, would prove nothing.
_IMPORTS_THE_WHEEL = """
import importlib.util, sys
for name in sys.argv[1:]:
    origin = getattr(importlib.util.find_spec(name), "origin", None)
    if origin and origin.startswith("/") and not origin.startswith(sys.prefix):
        sys.exit(f"import {name} finds {origin}, and not the wheel's: take it out of test-sources")
"""


@dataclass(frozen=True)
class Installed:
    folder: Path
    env: Mapping[str, str]
    log: Log

    def run(self, commands: Sequence[str]) -> None:
        for command in commands:
            script = 'sh -ec "$1" || { echo "$1 failed with exit code $?"; exit 1; }'
            self.log.run(["sh", "-c", script, "sh", command], self.folder, self.env)

    def succeeds(self, command: str) -> bool:
        try:
            self.run([command])
        except BuildError:
            return False
        return True


@contextmanager
def installed(
    wheel: Path,
    job: Job,
    python: PythonVersion,
    source: Source | None,
    interpreter: Path | None,
    log: Log,
    *,
    gpu: bool,
) -> Iterator[Installed]:
    """`source` holds the recipe's `test-sources`."""
    parent = cache_dir() / "tests"  # beside uv's cache, so that installing is linking
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=parent, ignore_cleanup_errors=True) as temporary:
        venv, folder = Path(temporary, "venv"), Path(temporary, "work")
        folder.mkdir()
        env = without_secrets(job.settings.pass_env) | uv_variables()
        env |= {"VIRTUAL_ENV": str(venv), "PATH": f"{venv / 'bin'}:{env.get('PATH', '')}"}
        env |= {"PIPELINE_FLAVOR": job.flavor, "PYTHONDONTWRITEBYTECODE": "1"}
        if not gpu:  # some machines reach their driver through it
            env.pop("LD_LIBRARY_PATH", None)
            env |= _stand_in_driver(job, Path(temporary), log)

        uv: list[str | Path] = [find_uv_bin(), "--directory", "/"]
        base = interpreter or find_python(python)
        log.run([*uv, "venv", "--quiet", "--no-project", "--python", base, venv], folder, env)
        wanted = [expand(text, job) for text in job.settings.test_requires]
        flags = _reach_torch(job, python, interpreter, venv, log) if job.torch else []
        install = [*uv, "pip", "install", "--python", venv, *flags, "--", wheel.absolute(), *wanted]
        log.run(install, folder, env)

        if source:
            for name in job.settings.test_sources:
                _copy(source, name, folder)
        log.run([venv / "bin" / "python", "-c", _IMPORTS_THE_WHEEL, *_modules(wheel)], folder, env)
        yield Installed(folder, env, log)


def _reach_torch(
    job: Job, python: PythonVersion, interpreter: Path | None, venv: Path, log: Log
) -> list[str]:
    """Test against the very torch that the wheel was built for, and install no other."""
    supply = supply_torch(job, python, interpreter, log.progress)
    if not job.uses_installed_torch:
        # Installed as a user would, so that RUNPATHs and a clash with torch's own pins are tested.
        # PyTorch's index also holds old copies of common packages, which must not hide PyPI's.
        index = torch_index(job)
        flags = ["--index", index, "--index-strategy", "unsafe-first-match"] if index else []
        return [*flags, f"torch=={supply.packages['torch']}"]
    folders = supply.site_packages
    site_packages = next(venv.glob("lib/python*/site-packages"))
    (site_packages / "torch.pth").write_text("".join(f"{path}\n" for path in folders), "utf-8")
    supplied = (name for path in folders for name in pip_versions(path))
    kept = [name for name in supplied if name == "torch" or name.startswith("nvidia-")]
    (venv / "supplied.txt").write_text("\n".join(kept), encoding="utf-8")
    return ["--excludes", str(venv / "supplied.txt")]


def _stand_in_driver(job: Job, folder: Path, log: Log) -> dict[str, str]:
    """Where there is no driver, a wheel that links it can still be imported, and finds no GPU."""
    if not job.cuda or ctypes.util.find_library("cuda"):
        return {}
    named = job.settings.cuda_home
    home = expand_home(named) if named else supply_toolkit(job.cuda, log.progress).home
    stub = home.absolute() / "lib64" / "stubs" / "libcuda.so"
    (folder / "driver").mkdir()
    (folder / "driver" / "libcuda.so.1").symlink_to(stub)
    return {"LD_LIBRARY_PATH": str(folder / "driver")}


def _copy(source: Source, name: str, folder: Path) -> None:
    """The snapshot's files count. The original adds those that git ignores, such as test data."""
    paths = [top / name for top in (source.original, source.folder) if (top / name).exists()]
    if not paths or Path(name).is_absolute() or ".." in Path(name).parts:
        fix = "test-sources are paths inside the source"
        raise UsageError(f"test-sources names {name}, which {source.original} does not hold", fix)
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    for path in paths:
        if path.is_dir():
            ignore = shutil.ignore_patterns("__pycache__", ".git")
            shutil.copytree(
                path, folder / name, dirs_exist_ok=True, ignore=ignore, copy_function=_replace
            )
        else:
            _replace(path, folder / name)


def _replace(path: str | Path, target: str | Path) -> None:
    Path(target).unlink(missing_ok=True)  # it may be read-only
    shutil.copy2(path, target)


def _modules(wheel: Path) -> list[str]:
    with zipfile.ZipFile(wheel) as archive:
        paths = [PurePosixPath(name) for name in archive.namelist()]
    tops = {path.parts[0] for path in paths if path.suffix in (".py", ".so")}
    names = {top.partition(".")[0] if top.endswith((".py", ".so")) else top for top in tops}
    return sorted(name for name in names if name.isidentifier() and name not in ("test", "tests"))
