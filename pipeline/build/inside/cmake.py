"""The recipe's `cmake` block: configure, build, and copy the results into the package."""

import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import Any


def run(spec: dict[str, Any], source: Path, build_dir: Path) -> None:
    """Called before each Python's build. They share one tree, so after the first only what
    depends on the Python is compiled."""
    tree = build_dir / "cmake"
    _build(spec, source, tree)
    for pattern, folder in spec["stage"].items():
        _stage(tree, pattern, source / folder)


def _build(spec: dict[str, Any], source: Path, tree: Path) -> None:
    defines = {"CMAKE_BUILD_TYPE": "Release"} | spec["defines"]
    unset = set(spec["unset"])
    environment = dict(os.environ)
    if "CMAKE_CUDA_ARCHITECTURES" in unset:
        environment.pop("CUDAARCHS", None)  # CMake would take that as the variable's default
    environment.setdefault("CMAKE_GENERATOR", "Ninja")
    inherited = [
        word
        for word in shlex.split(environment.get("CMAKE_ARGS", ""))
        if word.removeprefix("-D").partition("=")[0].partition(":")[0] not in unset
    ]
    own = [
        f"-D{name}={value}"
        for name, value in defines.items()
        if name.partition(":")[0] not in unset
    ]
    last_python = ["-U*Python*", "-U*PYTHON*"]
    folders = ["-S", source / spec["source_dir"], "-B", tree]
    _cmake(environment, *folders, *last_python, *inherited, *own)
    targets = ["--target", *spec["target"]] if spec["target"] else []
    jobs = ["--parallel", environment["MAX_JOBS"]] if environment.get("MAX_JOBS") else []
    _cmake(environment, "--build", tree, *targets, *jobs)


def _cmake(environment: dict[str, str], *words: str | Path) -> None:
    command = ["cmake", *map(str, words)]
    print("+", shlex.join(command), file=sys.stderr, flush=True)
    subprocess.run(command, env=environment, check=True)


def _stage(tree: Path, pattern: str, folder: Path) -> None:
    """A pattern that matches nothing at the top of the build tree is tried at any depth."""
    matches = sorted(tree.glob(pattern)) or sorted(
        path for path in tree.rglob(pattern) if "CMakeFiles" not in path.relative_to(tree).parts
    )
    matches = [each for each in matches if not _is_for_another_python(each.name)]
    names = [path.name for path in matches]
    if not matches or len(set(names)) < len(names):
        seen = matches or sorted([*tree.rglob("*.so"), *tree.rglob("*.dylib")])
        listed = ", ".join(str(path.relative_to(tree)) for path in seen[:10]) or "no library"
        raise SystemExit(
            f"error: cmake.stage's {pattern} matches "
            f"{'several files with one name' if matches else 'nothing that CMake built'}\n"
            f"  fix: give its path in the build tree, which holds {listed}"
        )
    folder.mkdir(parents=True, exist_ok=True)
    for path in matches:
        if path.is_dir():
            shutil.copytree(
                path,
                folder / path.name,
                ignore=lambda _, names: list(filter(_is_for_another_python, names)),
                dirs_exist_ok=True,
            )
        else:
            (folder / path.name).unlink(missing_ok=True)  # it may be a link left by a manual build
            shutil.copy2(path, folder)


def _is_for_another_python(name: str) -> bool:
    """The build tree still holds the extension modules of the Pythons before this one."""
    return ".cpython-" in name and not name.endswith(sysconfig.get_config_var("EXT_SUFFIX"))
