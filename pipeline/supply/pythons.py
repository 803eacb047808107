"""Find a Python interpreter of a given version on this machine, or download it from conda-forge."""

import json
import shutil
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from pipeline.cache import cached_folder
from pipeline.plan.axes import PythonVersion
from pipeline.process import try_capture
from pipeline.supply.packages import conda_install

_PROBE_SCRIPT = """
import json, os, sys, sysconfig
suffix = "t" if sysconfig.get_config_var("Py_GIL_DISABLED") else ""
print(json.dumps({
    "version": "%d.%d%s" % (*sys.version_info[:2], suffix),
    "is_cpython": sys.implementation.name == "cpython",
    "has_headers": os.path.exists(os.path.join(sysconfig.get_path("include"), "Python.h")),
    "executable": os.path.realpath(sys._base_executable),
}))
"""


@dataclass(frozen=True)
class _Interpreter:
    version: str
    is_cpython: bool
    has_headers: bool
    executable: str
    """This is the real interpreter, outside any virtual environment."""


def python_version(interpreter: Path) -> str | None:
    """Return the version, such as `3.12` or `3.14t`, or None if the program is not CPython."""
    cpython = _probe_cpython(interpreter)
    return cpython.version if cpython else None


@cache
def find_python(version: PythonVersion) -> Path:
    """Return an interpreter of this version that has the headers to build extensions."""
    for candidate in (sys.executable, shutil.which(f"python{version}")):
        cpython = _probe_cpython(Path(candidate)) if candidate else None
        if cpython and cpython.version == str(version) and cpython.has_headers:
            return Path(cpython.executable)
    specs = [f"python={version.number}", f"python_abi {version.number}.* *_{version.abi}"]
    prefix = cached_folder(f"python-{version}", specs, lambda folder: conda_install(folder, specs))
    return prefix / "bin" / "python"


@cache
def _probe_cpython(program: Path) -> _Interpreter | None:
    """Ask an interpreter about itself. Return None if the program is not a working CPython."""
    output = try_capture(program, "-I", "-B", "-c", _PROBE_SCRIPT) or ""
    last_line = output.rpartition("\n")[2]
    if not last_line.startswith('{"version"'):
        return None
    interpreter = _Interpreter(**json.loads(last_line))
    return interpreter if interpreter.is_cpython else None
