"""An interpreter of a given version: one that this machine has, else one from conda-forge."""

import json
import shutil
import sys
from functools import cache
from pathlib import Path

from pipeline.cache import cached_folder
from pipeline.plan.axes import PythonVersion
from pipeline.process import try_capture
from pipeline.supply.packages import conda_install

_PROBE = """
import json, os, sys, sysconfig
free = "t" if sysconfig.get_config_var("Py_GIL_DISABLED") else ""
print(json.dumps({
    "version": "%d.%d%s" % (*sys.version_info[:2], free),
    "cpython": sys.implementation.name == "cpython",
    "headers": os.path.exists(os.path.join(sysconfig.get_path("include"), "Python.h")),
    "executable": os.path.realpath(sys._base_executable),
}))
"""


def python_version(interpreter: Path) -> str | None:
    """`3.12` or `3.14t`; None for what is no CPython."""
    facts = _probe(interpreter)
    return str(facts["version"]) if facts.get("cpython") else None


@cache
def find_python(version: PythonVersion) -> Path:
    """One that can build extensions, so with its headers."""
    for candidate in filter(None, (sys.executable, shutil.which(f"python{version}"))):
        facts = _probe(Path(candidate))
        if python_version(Path(candidate)) == str(version) and facts["headers"]:
            return Path(str(facts["executable"]))
    specs = [f"python={version.number}", f"python_abi {version.number}.* *_{version.abi}"]
    return (
        cached_folder(f"python-{version}", specs, lambda at: conda_install(at, specs))
        / "bin/python"
    )


@cache
def _probe(interpreter: Path) -> dict[str, object]:
    answer = try_capture(interpreter, "-I", "-B", "-c", _PROBE) or ""
    last = answer.rpartition("\n")[2]
    return dict(json.loads(last)) if last.startswith('{"version"') else {}
