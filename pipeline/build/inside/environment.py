"""The variables that hooks and builds get: ours, the project's and the recipe's, merged."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

from .spec import PythonSpec, Spec

_TOOLKIT = {"CUDA_HOME", "CUDA_PATH", "CUDACXX", "CUDAARCHS", "CUDAToolkit_ROOT"}
_SEARCH_PATHS = {"PATH", "CPATH", "LIBRARY_PATH", "LD_LIBRARY_PATH", "CMAKE_PREFIX_PATH"}
# A project may choose these for itself. The rest of ours is what the recipe promised.
_DEFAULTS = {"MAX_JOBS", "NVCC_THREADS", "CMAKE_BUILD_PARALLEL_LEVEL"}


def build_environment(spec: Spec, python: PythonSpec) -> dict[str, str]:
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    ours = python.env | {
        "PIPELINE_SOURCE_DIR": spec.source,
        "PIPELINE_BUILD_DIR": str(spec.build_dir),
        "VIRTUAL_ENV": str(spec.venv),
    }
    env |= ours
    if python.project_environment:
        env = _evaluate(python.project_environment, env, spec.source)
        env |= {name: value for name, value in ours.items() if name not in _DEFAULTS}
    if ours["PIPELINE_FLAVOR"] != "linux-cuda":
        env = {name: value for name, value in env.items() if name not in _TOOLKIT}

    # Of two -D flags for one name, CMake takes the last.
    for name, flags in python.flags.items():
        env[name] = f"{env.get(name, '')} {flags}".strip()
    for name, value in spec.env.items():
        if name in python.flags:
            value = f"{env.get(name, '')} {value}".strip()
        elif name in _SEARCH_PATHS or name in python.paths:
            value = _first([value], env.get(name))
        env[name] = value
    for name, folders in python.paths.items():
        env[name] = _first(folders, env.get(name))
    env["PATH"] = _first([str(spec.venv / "bin")], env.get("PATH"))
    known = Path(spec.scratch, "version")
    if known.exists():
        env["PIPELINE_VERSION"] = known.read_text(encoding="utf-8")
    return env


def _first(folders: list[str], rest: str | None) -> str:
    # An empty entry would mean the current folder.
    return ":".join(filter(None, (*folders, *(rest or "").split(":"))))


def _evaluate(assignments: list[str], env: dict[str, str], folder: str) -> dict[str, str]:
    """Assignments may use other variables and `$(commands)`, as they may in cibuildwheel."""
    dump = [sys.executable, "-I", "-c", "import json, os; print(json.dumps(dict(os.environ)))"]
    script = "".join(f"export {line}\n" for line in assignments) + shlex.join(dump)
    answer = subprocess.check_output(["bash", "-ec", script], env=env, cwd=folder)
    return dict(json.loads(answer))
