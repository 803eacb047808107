"""The three steps of one Python's build. Every engine runs them in this order."""

import json
import os
import platform
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from zipfile import ZipFile

from build import BuildBackendException
from packaging.version import Version

from . import cmake, project
from .compilers import cache_server, kernels_by_size, wrap_compilers
from .environment import build_environment
from .repair.wheel import repair_wheel
from .results import WheelResult
from .spec import FOR_SCCACHE, PythonSpec, Spec, announce_stage

PYTHON = f"3.{sys.version_info.minor}{'t' if sysconfig.get_config_var('Py_GIL_DISABLED') else ''}"
# Taken out of the environment at once, so that no process but sccache's server inherits them.
_FOR_SCCACHE = {
    name.removeprefix(FOR_SCCACHE): os.environ.pop(name)
    for name in list(os.environ)
    if name.startswith(FOR_SCCACHE)
}
_INHERITED = dict(os.environ)


def before_build(spec: Spec) -> None:
    python = spec.pythons[PYTHON]
    spec.build_dir.mkdir(parents=True, exist_ok=True)
    announce_stage(f"environment for {PYTHON}")
    project.make_venv(spec, python)
    snapshot = Path(spec.scratch, "snapshot.json")
    if snapshot.exists():
        _remove_all_but(spec, set(json.loads(snapshot.read_bytes())))
    else:
        if spec.version:
            _note_version(spec, spec.version)
        _before_all(spec, python)
        kernels = kernels_by_size(spec) if spec.selected_shard else []
        Path(spec.scratch, "kernels.json").write_text(json.dumps(kernels), encoding="utf-8")

    with _compiling(spec, python):
        project.install_requirements(spec, python)
        if "PIPELINE_VERSION" not in os.environ:
            _ask_version(spec, python)
        before_hooks = set(_files(spec))
        with _only_what_compiles(spec):
            if python.project_before_build or spec.before_build:
                announce_stage(f"before-build for {PYTHON}")
                _run_hooks(spec, python.project_before_build, spec.before_build)
            if spec.cmake:
                announce_stage(f"cmake for {PYTHON}")
                cmake.run(spec.cmake, Path(spec.source), spec.build_dir)
    # The next Python finds what the hooks have made, except the modules that only this one loads.
    suffix = sysconfig.get_config_var("EXT_SUFFIX")
    kept = [path for path in _files(spec) if path in before_hooks or suffix not in Path(path).name]
    snapshot.write_text(json.dumps(kept), encoding="utf-8")


def build(spec: Spec, folder: Path) -> None:
    python = spec.pythons[PYTHON]
    announce_stage(f"build for {PYTHON}")
    with _compiling(spec, python), _only_what_compiles(spec):
        wheel = project.build_wheel(spec, python, folder)
        # A backend that knows nothing of a library loaded by ctypes calls its wheel pure, and
        # cibuildwheel refuses that before repair could correct it.
        if wheel.name.endswith("-any.whl"):
            wheel.rename(str(wheel).removesuffix("any.whl") + f"{spec.platform_tag}.whl")
    if spec.selected_shard and not any(folder.glob("*.whl")):
        abi = f"cp{PYTHON.replace('.', '')}"
        ZipFile(folder / f"shard-0-{abi.rstrip('t')}-{abi}-{spec.platform_tag}.whl", "w").close()


def repair(spec: Spec, wheel: Path, folder: Path) -> None:
    if spec.selected_shard:  # what it linked has holes, and is thrown away
        _hand_over(wheel, folder)
        return
    python = spec.pythons[PYTHON]
    announce_stage(f"repair for {PYTHON}")
    env = build_environment(spec, python)
    compiler = shutil.which(env.get("CXX", "c++"), path=env["PATH"])
    versions = {"python": platform.python_version()}
    for role, path in (("compiler", compiler), ("nvcc-host-compiler", spec.nvcc_host)):
        if path:
            versions[role] = subprocess.check_output([path, "--version"], text=True).split("\n")[0]
    kit = {"PYTHONPATH": _INHERITED["PYTHONPATH"], "PATH": f"{Path(spec.uv).parent}:{env['PATH']}"}
    _use(env | kit)
    report = repair_wheel(wheel, folder, python.repair)
    (repaired,) = folder.glob("*.whl")
    result = WheelResult(repaired.name, PYTHON, versions, project.installed(spec), report)
    result.write(Path(spec.results), _hand_over(repaired, folder))


def _hand_over(wheel: Path, folder: Path) -> Path:
    """cibuildwheel lets a py3 or abi3 wheel serve later Pythons only under a manylinux name."""
    return Path(shutil.move(wheel, folder / wheel.name.replace("-linux_", "-manylinux_0_0_")))


def _use(env: dict[str, str]) -> None:
    os.environ.clear()
    os.environ.update(env)


@contextmanager
def _compiling(spec: Spec, python: PythonSpec) -> Iterator[None]:
    _use(wrap_compilers(spec, build_environment(spec, python)))
    try:
        with cache_server(spec, _FOR_SCCACHE):
            yield
    finally:
        _use(_INHERITED)


@contextmanager
def _only_what_compiles(spec: Spec) -> Iterator[None]:
    """A shard has empty objects for the others' files, so its link may well fail."""
    try:
        yield
    except (subprocess.CalledProcessError, BuildBackendException, SystemExit):
        if not spec.selected_shard:
            raise
        print("a shard goes no further than this", flush=True)


def _before_all(spec: Spec, python: PythonSpec) -> None:
    if python.project_before_all or spec.before_all:
        announce_stage("before-all")
        with _compiling(spec, python):
            project.install(spec, python, ["pip"])
            _run_hooks(spec, python.project_before_all, spec.before_all)
        project.make_venv(spec, python)  # the first Python gets no more than the others will


def _run_hooks(spec: Spec, projects: str, recipes: list[str]) -> None:
    hooks = [(projects, spec.source), *((command, spec.repo) for command in recipes)]
    for command, folder in hooks:
        if command:
            print(f"+ {command}", flush=True)
            subprocess.run(["sh", "-ec", command], cwd=folder, check=True)


def _ask_version(spec: Spec, python: PythonSpec) -> None:
    before = set(_files(spec))
    try:
        os.environ["PIPELINE_VERSION"] = _note_version(spec, project.reported_version(spec, python))
    except Exception as error:  # whatever the backend raises, the build itself may still work
        print(
            f"PIPELINE_VERSION stays unset, as the recipe has no version and: {error}", flush=True
        )
    _remove_all_but(spec, before)


def _note_version(spec: Spec, base: str) -> str:
    version = f"{Version(base).public}+{spec.local_version}" if spec.local_version else base
    Path(spec.scratch, "version").write_text(version, encoding="utf-8")
    return version


def _files(spec: Spec) -> list[str]:
    found = []
    for top, folders, files in os.walk(spec.source):
        folders[:] = [name for name in folders if name != ".git"]
        found += [str(Path(top, name)) for name in folders + files]
    return found


def _remove_all_but(spec: Spec, kept: set[str]) -> None:
    """What the backend left in the source for one Python must not end up in another's wheel."""
    for path in map(Path, sorted(set(_files(spec)) - kept)):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
