"""Look at a setuptools project's extensions before they are compiled, to see if any has CUDA.

This file is copied into the build's environment, so it must not import from its package.
"""

from __future__ import annotations

import json
import os
import sys
from pathlib import Path
from typing import Any, NamedTuple

SETTINGS_FILE = "pipeline-plugin.txt"
"""This file beside the plugin has two lines: the package's folder and the results folder."""
_NO_CUDA_FILE = "no-cuda.json"
_HOST_SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".pyx")
# The commands of these packages compile only the sources that an extension lists.
_KNOWN_COMMANDS = {"setuptools", "distutils", "wheel", "torch", "pybind11", "Cython"}


class NoCuda(NamedTuple):
    """A report to the host that the build, as configured, compiles no CUDA."""

    description: str
    is_certain: bool
    """False if a later part of the build may still compile kernels."""

    def write(self, results: Path) -> None:
        partial = results / f"{_NO_CUDA_FILE}.{os.getpid()}"
        partial.write_text(json.dumps(self._asdict()), encoding="utf-8")
        partial.replace(results / _NO_CUDA_FILE)

    @classmethod
    def read(cls, results: Path) -> NoCuda | None:
        path = results / _NO_CUDA_FILE
        return cls(**json.loads(path.read_bytes())) if path.exists() else None


def check_extensions(distribution: Any) -> None:
    settings = Path(__file__).with_name(SETTINGS_FILE).read_text(encoding="utf-8")
    package, results = map(Path, settings.split("\n"))
    # A setup.py may leave its extensions out when it is asked only for metadata.
    if "bdist_wheel" not in sys.argv or Path.cwd() != package.resolve():
        return
    extensions = distribution.ext_modules
    if extensions and all(_has_only_host_sources(extension) for extension in extensions):
        has_own_commands = _has_own_commands(distribution, package)
        setup_py = package / "setup.py"
        if has_own_commands and setup_py.exists() and b"nvcc" in setup_py.read_bytes():
            return  # One of its commands probably runs nvcc.
        description = "setup.py has configured its extensions, and none has a .cu source"
        NoCuda(description, not has_own_commands).write(results)


def _has_only_host_sources(extension: Any) -> bool:
    sources = getattr(extension, "sources", None)
    if not sources or extension.extra_objects:
        return False
    return all(str(source).endswith(_HOST_SUFFIXES) for source in sources)


def _has_own_commands(distribution: Any, package: Path) -> bool:
    """Return whether the project has setuptools commands of its own, which could run nvcc."""
    for command in distribution.cmdclass.values():
        if command.__module__.partition(".")[0] not in _KNOWN_COMMANDS:
            return True
    # setuptools reads these two files after it calls the plugin.
    files = [package / "setup.cfg", package / "pyproject.toml"]
    return any(path.exists() and b"cmdclass" in path.read_bytes() for path in files)
