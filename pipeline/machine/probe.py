"""Runs in the Python that is being looked at, and prints what it is and holds as one JSON line.

It has only the standard library of Python 3.8. It imports no installed package, because the one
that is broken may be the reason for looking, and importing torch takes seconds.
"""

# ruff: noqa: E402, T201
from __future__ import annotations

import sys

# With -c the working folder comes first, and a file there could stand in for any module.
sys.path[:] = filter(None, sys.path)

import json
import os
import platform
import runpy
import sysconfig
from importlib.metadata import Distribution, distributions
from importlib.util import find_spec
from pathlib import Path


def package(found: Distribution) -> dict[str, object] | None:
    metadata = found.metadata
    if not metadata or "Name" not in metadata or "Version" not in metadata:
        return None
    record = found.read_text("RECORD")
    files = [line.rsplit(",", 2)[0] for line in (record or "").splitlines()]
    return {
        "name": metadata["Name"],
        "version": metadata["Version"],
        "folder": str(found.locate_file("")),
        "requires": found.requires or [],
        "pure": record is not None
        and not any(".so." in name or name.endswith((".so", ".dylib", ".pth")) for name in files),
    }


def torch() -> dict[str, object] | None:
    spec = find_spec("torch")
    if not spec or not spec.origin:
        return None
    facts = Path(spec.origin).with_name("version.py")
    names = runpy.run_path(str(facts)) if facts.exists() else {}
    return {"version": names.get("__version__"), "cuda": names.get("cuda")}


def system_version() -> str | None:
    if sys.platform == "darwin":
        # A Python built with an old SDK is told 10.16 on any newer macOS.
        return platform.mac_ver()[0].replace("10.16", "11.0")
    try:
        return (os.confstr("CS_GNU_LIBC_VERSION") or "").split()[1]
    except (AttributeError, IndexError, OSError, ValueError):
        return None


def main() -> None:
    facts = {
        "implementation": sys.implementation.name,
        "python": ".".join(map(str, sys.version_info[:3])),
        "free_threaded": bool(sysconfig.get_config_var("Py_GIL_DISABLED")),
        "system": platform.system(),
        "machine": platform.machine(),
        "system_version": system_version(),
        "executable": sys.executable,
        "prefix": sys.prefix,
        "include": sysconfig.get_path("include"),
        "pip": find_spec("pip") is not None,
        "torch": torch(),
        "packages": list(filter(None, map(package, distributions()))),
    }
    print("\n" + json.dumps(facts))


if __name__ == "__main__":
    main()
