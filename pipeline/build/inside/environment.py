"""Merge the variables for hooks and builds: ours, the project's and the recipe's."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

from .spec import PythonSpec, Spec

_TOOLKIT_VARIABLES = {"CUDA_HOME", "CUDA_PATH", "CUDACXX", "CUDAARCHS", "CUDAToolkit_ROOT"}
_SEARCH_PATHS = {"PATH", "CPATH", "LIBRARY_PATH", "LD_LIBRARY_PATH", "CMAKE_PREFIX_PATH"}
# A project may override these. Our other variables carry what the recipe promised.
_PROJECT_MAY_OVERRIDE = {"MAX_JOBS", "NVCC_THREADS", "CMAKE_BUILD_PARALLEL_LEVEL"}


def build_environment(spec: Spec, python: PythonSpec) -> dict[str, str]:
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    ours = python.env | {
        "PIPELINE_SOURCE_DIR": spec.source,
        "PIPELINE_BUILD_DIR": str(spec.build_dir),
        "VIRTUAL_ENV": str(spec.venv),
    }
    env |= ours
    if python.project_environment:
        env = _run_assignments(python.project_environment, env, spec.source)
        env |= {name: value for name, value in ours.items() if name not in _PROJECT_MAY_OVERRIDE}
    if ours["PIPELINE_FLAVOR"] != "linux-cuda":
        env = {name: value for name, value in env.items() if name not in _TOOLKIT_VARIABLES}

    merge_settings(env, python.flags, spec.env, python.paths)
    prepend_folders(env, "PATH", [str(spec.venv / "bin")])

    version_file = Path(spec.scratch, "version")
    if version_file.exists():
        env["PIPELINE_VERSION"] = version_file.read_text(encoding="utf-8")
    return env


def merge_settings(
    env: dict[str, str],
    flags: dict[str, str],
    recipe_env: dict[str, str],
    paths: dict[str, list[str]],
) -> None:
    """Add our flags, the recipe's `env` and our search paths to `env`."""
    # The project's flags come first, then ours, then the recipe's. CMake uses a name's last -D.
    for name, text in flags.items():
        _append_flags(env, name, text)
    for name, value in recipe_env.items():
        if name in flags:
            _append_flags(env, name, value)
        elif name in _SEARCH_PATHS or name in paths:
            prepend_folders(env, name, [value])
        else:
            env[name] = value
    for name, folders in paths.items():
        prepend_folders(env, name, folders)


def _append_flags(env: dict[str, str], name: str, flags: str) -> None:
    env[name] = f"{env.get(name, '')} {flags}".strip()


def prepend_folders(env: dict[str, str], name: str, folders: list[str]) -> None:
    entries = folders + env.get(name, "").split(":")
    # An empty entry would mean the current folder.
    env[name] = ":".join(entry for entry in entries if entry)


def _run_assignments(assignments: list[str], env: dict[str, str], folder: str) -> dict[str, str]:
    """Run the assignments in bash, and return the resulting variables.

    As in cibuildwheel, an assignment may use other variables and `$(commands)`.
    """
    dump = [sys.executable, "-I", "-c", "import json, os; print(json.dumps(dict(os.environ)))"]
    script = "".join(f"export {line}\n" for line in assignments) + shlex.join(dump)
    output = subprocess.check_output(["bash", "-ec", script], env=env, cwd=folder)
    return dict(json.loads(output))
