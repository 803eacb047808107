"""Run the recipe's `cmake` block: configure, build, and copy the results into the package."""

import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Callable
from pathlib import Path

from .spec import CmakeSpec


def run(
    spec: CmakeSpec,
    source: Path,
    build_dir: Path,
    on_configured: Callable[[Path], None] = lambda tree: None,
) -> None:
    """Build the CMake project for the current Python, and copy its results into `source`.

    All Pythons share one build tree. After the first, only what depends on Python is compiled.
    """
    tree = build_dir / "cmake"
    env = dict(os.environ)
    if "CMAKE_CUDA_ARCHITECTURES" in spec.unset:
        env.pop("CUDAARCHS", None)  # CMake would use it as that variable's default.
    env.setdefault("CMAKE_GENERATOR", "Ninja")
    _configure(spec, source, tree, env)
    on_configured(tree)
    _build(spec, tree, env)
    for pattern, folder in spec.stage.items():
        _copy_into(source / folder, _find_outputs(tree, pattern))


def _configure(spec: CmakeSpec, source: Path, tree: Path, env: dict[str, str]) -> None:
    arguments: list[str | Path] = ["-S", source / spec.source_dir, "-B", tree]
    # Make CMake forget the previous Python.
    arguments += ["-U*Python*", "-U*PYTHON*"]
    flags = shlex.split(env.get("CMAKE_ARGS", ""))
    defines = {"CMAKE_BUILD_TYPE": "Release"} | spec.defines
    flags += [f"-D{name}={value}" for name, value in defines.items()]
    arguments += [flag for flag in flags if _variable_name(flag) not in spec.unset]
    _run_cmake(arguments, env)


def _variable_name(flag: str) -> str:
    """Return NAME from `-DNAME=value` or `-DNAME:TYPE=value`."""
    name_and_type = flag.removeprefix("-D").partition("=")[0]
    return name_and_type.partition(":")[0]


def _build(spec: CmakeSpec, tree: Path, env: dict[str, str]) -> None:
    arguments: list[str | Path] = ["--build", tree]
    if spec.target:
        arguments += ["--target", *spec.target]
    if env.get("MAX_JOBS"):
        arguments += ["--parallel", env["MAX_JOBS"]]
    _run_cmake(arguments, env)


def _run_cmake(arguments: list[str | Path], env: dict[str, str]) -> None:
    command = ["cmake", *map(str, arguments)]
    print("+", shlex.join(command), file=sys.stderr, flush=True)
    subprocess.run(command, env=env, check=True)


def _find_outputs(tree: Path, pattern: str) -> list[Path]:
    """List the pattern's matches at the top of the build tree, or else at any depth."""
    matches = sorted(tree.glob(pattern))
    if not matches:
        nested = sorted(tree.rglob(pattern))
        matches = [path for path in nested if "CMakeFiles" not in path.relative_to(tree).parts]
    matches = [path for path in matches if not _is_for_another_python(path.name)]
    if not matches:
        libraries = sorted([*tree.rglob("*.so"), *tree.rglob("*.dylib")])
        raise _stage_error(f"{pattern} matches nothing that CMake built", tree, libraries)
    if len({path.name for path in matches}) < len(matches):
        raise _stage_error(f"{pattern} matches several files with one name", tree, matches)
    return matches


def _stage_error(problem: str, tree: Path, candidates: list[Path]) -> SystemExit:
    listed = ", ".join(str(path.relative_to(tree)) for path in candidates[:10])
    return SystemExit(
        f"error: cmake.stage's {problem}\n"
        f"  fix: give its path in the build tree, which holds {listed or 'no library'}"
    )


def _copy_into(folder: Path, paths: list[Path]) -> None:
    def names_to_skip(_folder: str, names: list[str]) -> list[str]:
        return [name for name in names if _is_for_another_python(name)]

    folder.mkdir(parents=True, exist_ok=True)
    for path in paths:
        target = folder / path.name
        if path.is_dir():
            shutil.copytree(path, target, ignore=names_to_skip, dirs_exist_ok=True)
        else:
            target.unlink(missing_ok=True)  # It may be a link that a manual build left behind.
            shutil.copy2(path, folder)


def _is_for_another_python(name: str) -> bool:
    """Recognise an extension module that an earlier Python's build left in the build tree."""
    return ".cpython-" in name and not name.endswith(sysconfig.get_config_var("EXT_SUFFIX"))
