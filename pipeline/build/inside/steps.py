"""Run the three steps of one Python's build: `before_build`, `build` and `repair`.

Every engine runs them in that order, each in a new process.
"""

import json
import os
import platform
import shutil
import subprocess
import sysconfig
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from zipfile import ZipFile

from build import BuildBackendException
from packaging.version import Version

from . import cmake, configuration, project
from .cmake_watch import watching_options
from .compilers import cache_server, kernels_by_size, wrap_compilers
from .environment import build_environment
from .launcher import KERNELS_FILE
from .project import PYTHON_VERSION
from .python_flags import save_python_flags
from .repair.wheel import repair_wheel
from .results import WheelResult
from .spec import FOR_SCCACHE, PythonSpec, Spec, announce_stage
from .version_rules import find_broken_rule


def _pop_sccache_variables() -> dict[str, str]:
    names = [name for name in os.environ if name.startswith(FOR_SCCACHE)]
    return {name.removeprefix(FOR_SCCACHE): os.environ.pop(name) for name in names}


# These leave the environment at once, so that no process except sccache's server inherits them.
_SCCACHE_VARIABLES = _pop_sccache_variables()
_INHERITED_ENV = dict(os.environ)


def before_build(spec: Spec) -> None:
    """Create the environment, and run the hooks and the `cmake` block."""
    python = spec.pythons[PYTHON_VERSION]
    spec.build_dir.mkdir(parents=True, exist_ok=True)
    announce_stage(f"environment for {PYTHON_VERSION}")
    project.make_venv(spec, python)
    # This file lists the source's files as the previous Python's hooks left them.
    kept_files = Path(spec.scratch, "snapshot.json")
    if kept_files.exists():
        _remove_other_files(spec, set(json.loads(kept_files.read_bytes())))
    else:
        _start_job(spec, python)

    def check_configuration(tree: Path) -> None:
        configuration.check_cmake_block(tree, Path(spec.package), Path(spec.results))

    with _compiler_environment(spec, python):
        project.install_requirements(spec, python)
        if "PIPELINE_VERSION" not in os.environ:
            _set_version_from_backend(spec, python)
        before_hooks = set(_list_source(spec))
        with _ignoring_failure_in_shard(spec):
            if python.project_before_build or spec.before_build:
                announce_stage(f"before-build for {PYTHON_VERSION}")
                _run_hooks(spec, python.project_before_build, spec.before_build)
            if spec.cmake:
                announce_stage(f"cmake for {PYTHON_VERSION}")
                with _watching_cmake(spec, spec.cmake_block_options):
                    cmake.run(spec.cmake, Path(spec.source), spec.build_dir, check_configuration)
    kept_files.write_text(json.dumps(_files_for_next_python(spec, before_hooks)), encoding="utf-8")


def build(spec: Spec, folder: Path) -> None:
    """Let the project's backend build a wheel into `folder`."""
    python = spec.pythons[PYTHON_VERSION]
    announce_stage(f"build for {PYTHON_VERSION}")
    if spec.cubin_archs:
        configuration.install_setuptools_plugin(
            project.site_packages(spec), Path(spec.package), Path(spec.results)
        )
    with _compiler_environment(spec, python, PYTHON_VERSION), _ignoring_failure_in_shard(spec):
        with _watching_cmake(spec, spec.cmake_backend_options):
            wheel = project.build_wheel(spec, python, folder)
        # A backend tags its wheel as pure if it does not know about a library that ctypes loads.
        # cibuildwheel would reject that wheel before repair could correct the tag.
        if wheel.name.endswith("-any.whl"):
            wheel.rename(str(wheel).removesuffix("any.whl") + f"{spec.platform_tag}.whl")
    if spec.selected_shard and not any(folder.glob("*.whl")):
        _write_empty_wheel(spec, folder)


def repair(spec: Spec, wheel: Path, folder: Path) -> None:
    """Repair the wheel into `folder`, and write its `WheelResult` for the host."""
    if spec.selected_shard:
        # A shard's wheel lacks the other shards' code, and will be thrown away.
        _move_for_engine(wheel, folder)
        return
    python = spec.pythons[PYTHON_VERSION]
    announce_stage(f"repair for {PYTHON_VERSION}")
    env = build_environment(spec, python)
    versions = _tool_versions(spec, env)
    build_tools_bin = Path(spec.uv).parent
    env["PATH"] = f"{build_tools_bin}:{env['PATH']}"
    env["PYTHONPATH"] = _INHERITED_ENV["PYTHONPATH"]
    _replace_environ(env)
    report = repair_wheel(wheel, folder, python.repair, Path(spec.results))
    (repaired,) = folder.glob("*.whl")
    result = WheelResult(
        file=repaired.name,
        python=PYTHON_VERSION,
        versions=versions,
        build_requires=project.installed_versions(spec),
        repair=report,
    )
    moved = _move_for_engine(repaired, folder)
    result.write(Path(spec.results), moved)


def _start_job(spec: Spec, python: PythonSpec) -> None:
    """Do the work that is done once for a job, during its first Python's build."""
    if spec.builds_sdist:
        _build_sdist(spec, python)
    if spec.version:
        _save_stamped_version(spec, spec.version)
    if python.project_before_all or spec.before_all:
        announce_stage("before-all")
        with _compiler_environment(spec, python):
            project.install(spec, python, ["pip"])
            _run_hooks(spec, python.project_before_all, spec.before_all)
        # Drop what the hooks installed, because the later Pythons will not have it either.
        project.make_venv(spec, python)
    save_python_flags(spec)
    kernels = kernels_by_size(spec) if spec.selected_shard else []
    Path(spec.scratch, KERNELS_FILE).write_text(json.dumps(kernels), encoding="utf-8")


def _build_sdist(spec: Spec, python: PythonSpec) -> None:
    """Make the sdist before any hook, so that it has nothing that a hook compiled."""
    announce_stage("sdist")
    files = set(_list_source(spec))
    with _compiler_environment(spec, python):
        if spec.version:
            os.environ["PIPELINE_VERSION"] = Version(spec.version).public
        project.install_requirements(spec, python)
        try:
            project.build_sdist(spec, python)
        except BuildBackendException as error:
            raise SystemExit(
                f"error: the project's backend cannot make an sdist: {error}\n"
                "  fix: see its message above, or remove release.sdist; meson-python needs git"
            ) from error
    _remove_other_files(spec, files)


def _run_hooks(spec: Spec, project_hook: str, recipe_hooks: list[str]) -> None:
    _run_hook(project_hook, spec.source)
    for command in recipe_hooks:
        _run_hook(command, spec.repo)


def _run_hook(command: str, folder: str) -> None:
    if command:
        print(f"+ {command}", flush=True)
        subprocess.run(["sh", "-ec", command], cwd=folder, check=True)


def _write_empty_wheel(spec: Spec, folder: Path) -> None:
    """Give the engine a wheel to pass to the next step, when a shard has built none."""
    abi = "cp" + PYTHON_VERSION.replace(".", "")
    python_tag = abi.removesuffix("t")
    ZipFile(folder / f"shard-0-{python_tag}-{abi}-{spec.platform_tag}.whl", "w").close()


def _tool_versions(spec: Spec, env: dict[str, str]) -> dict[str, str]:
    versions = {"python": platform.python_version()}
    compiler = shutil.which(env.get("CXX", "c++"), path=env["PATH"])
    for role, path in (("compiler", compiler), ("nvcc-host-compiler", spec.nvcc_host)):
        if path:
            output = subprocess.check_output([path, "--version"], text=True)
            versions[role] = output.split("\n")[0]
    return versions


def _move_for_engine(wheel: Path, folder: Path) -> Path:
    """Move the wheel into `folder`, and replace a plain `linux` tag in its name.

    cibuildwheel reuses a py3 or abi3 wheel for later Pythons only if it has a manylinux name.
    """
    name = wheel.name.replace("-linux_", "-manylinux_0_0_")
    return Path(shutil.move(wheel, folder / name))


def _replace_environ(env: dict[str, str]) -> None:
    os.environ.clear()
    os.environ.update(env)


@contextmanager
def _compiler_environment(
    spec: Spec, python: PythonSpec, backend_python: str | None = None
) -> Iterator[None]:
    """Set the build's variables, and run the compile cache's server."""
    _replace_environ(wrap_compilers(spec, build_environment(spec, python), backend_python))
    try:
        with cache_server(spec, _SCCACHE_VARIABLES):
            yield
    finally:
        _replace_environ(_INHERITED_ENV)


def _watching_cmake(spec: Spec, options: dict[str, str]) -> AbstractContextManager[None]:
    settings = spec.pythons[PYTHON_VERSION].config_settings
    other_settings = json.dumps([settings, spec.env, spec.cmake.defines if spec.cmake else {}])
    folder = Path(spec.scratch, "cmake-options")
    return watching_options(options, other_settings, folder, Path(spec.results))


@contextmanager
def _ignoring_failure_in_shard(spec: Spec) -> Iterator[None]:
    """A shard has empty objects for the other shards' files, so its link step often fails."""
    try:
        yield
    except (subprocess.CalledProcessError, BuildBackendException, SystemExit):
        if not spec.selected_shard:
            raise
        print("the shard stops here, because it only has to compile", flush=True)


def _set_version_from_backend(spec: Spec, python: PythonSpec) -> None:
    files = set(_list_source(spec))
    try:
        version = project.ask_backend_for_version(spec, python)
        os.environ["PIPELINE_VERSION"] = _save_stamped_version(spec, version)
    except Exception as error:  # Whatever the backend raises here, the build may still work.
        print(
            "PIPELINE_VERSION stays unset, because the recipe has no version"
            f" and the backend did not give one: {error}",
            flush=True,
        )
    _remove_other_files(spec, files)


def _save_stamped_version(spec: Spec, base: str) -> str:
    """Save the version for `build_environment`, which sets PIPELINE_VERSION in later steps."""
    broken = find_broken_rule(spec.version_rules, base)
    if broken:
        raise SystemExit("; ".join(broken))
    version = f"{Version(base).public}+{spec.local_version}" if spec.local_version else base
    Path(spec.scratch, "version").write_text(version, encoding="utf-8")
    return version


def _list_source(spec: Spec) -> list[str]:
    """List the files and folders of the source, except `.git`."""
    paths = []
    for parent, folders, files in os.walk(spec.source):
        folders[:] = [name for name in folders if name != ".git"]
        paths += [str(Path(parent, name)) for name in folders + files]
    return paths


def _files_for_next_python(spec: Spec, before_hooks: set[str]) -> list[str]:
    """List the source with what the hooks made, except the modules that only this Python loads."""
    suffix = sysconfig.get_config_var("EXT_SUFFIX")
    paths = _list_source(spec)
    return [path for path in paths if path in before_hooks or suffix not in Path(path).name]


def _remove_other_files(spec: Spec, kept: set[str]) -> None:
    """Remove what the backend left in the source, so that it is not in another Python's wheel."""
    for name in sorted(set(_list_source(spec)) - kept):
        path = Path(name)
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
