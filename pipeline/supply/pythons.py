"""An interpreter of a given version: one that this machine has, else one from conda-forge."""

import json
import shutil
import sys
from functools import cache
from pathlib import Path

from packaging import tags
from packaging.utils import parse_wheel_filename

from pipeline.cache import cached
from pipeline.process import ask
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
def find_python(version: str) -> Path:
    """One that can build extensions, so with its headers."""
    for candidate in filter(None, (sys.executable, shutil.which(f"python{version}"))):
        facts = _probe(Path(candidate))
        if python_version(Path(candidate)) == version and facts["headers"]:
            return Path(str(facts["executable"]))
    number = version.removesuffix("t")
    specs = [f"python={number}", f"python_abi {number}.* *_cp{version.replace('.', '')}"]
    return cached(f"python-{version}", specs, lambda at: conda_install(at, specs)) / "bin/python"


@cache
def _probe(interpreter: Path) -> dict[str, object]:
    answer = ask(interpreter, "-I", "-B", "-c", _PROBE) or ""
    last = answer.rpartition("\n")[2]
    return dict(json.loads(last)) if last.startswith('{"version"') else {}


def serves(wheel_name: str, python: str) -> bool:
    """Whether that Python can install the wheel, platform aside: one abi3 wheel serves many."""
    number = (3, int(python[2:].removesuffix("t")))
    abi = f"cp{python.replace('.', '')}"
    accepted = (
        *tags.cpython_tags(number, [abi], ["any"]),
        *tags.compatible_tags(number, abi.removesuffix("t"), ["any"]),
    )
    offered = {(tag.interpreter, tag.abi) for tag in parse_wheel_filename(wheel_name)[3]}
    return any((tag.interpreter, tag.abi) in offered for tag in accepted)
