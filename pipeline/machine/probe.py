"""Print a description of this Python and its packages as one line of JSON.

`environment.py` runs this script with the user's Python, so it can use only the standard library
of Python 3.8. It must not import any installed package: the package may be the broken one that
the user is asking about, and importing torch takes seconds.
"""

# ruff: noqa: E402, T201
from __future__ import annotations

import sys

# `python -c` puts the working folder first in sys.path, as an empty string. Remove it, because a
# file in that folder could replace any module that is imported below.
sys.path[:] = [folder for folder in sys.path if folder]

import json
import os
import platform
import runpy
import sysconfig
from importlib.metadata import Distribution, distributions
from importlib.util import find_spec
from pathlib import Path


def describe_packages() -> list[dict[str, object]]:
    packages: list[dict[str, object]] = []
    for distribution in distributions():
        metadata = distribution.metadata
        # An interrupted uninstall can leave a dist-info folder without metadata.
        if not metadata or "Name" not in metadata or "Version" not in metadata:
            continue
        packages.append(
            {
                "name": metadata["Name"],
                "version": metadata["Version"],
                "folder": str(distribution.locate_file("")),
                "requires": distribution.requires or [],
                "pure": is_pure(distribution),
                "main_files": list_main_files(distribution),
            }
        )
    return packages


def is_pure(distribution: Distribution) -> bool:
    """Return True if the package's list of files proves that it has no compiled code."""
    record = distribution.read_text("RECORD")
    if record is None:
        return False
    for line in record.splitlines():
        # Each line is PATH,HASH,SIZE.
        path = line.rsplit(",", 2)[0]
        # A .pth file can point to compiled code in another folder.
        if ".so." in path or path.endswith((".so", ".dylib", ".pth")):
            return False
    return True


def list_main_files(distribution: Distribution) -> list[str]:
    """List the compiled files, and the Python files that `import NAME` runs first."""
    files = []
    for line in (distribution.read_text("RECORD") or "").splitlines():
        path = line.rsplit(",", 2)[0]
        is_top_module = path.endswith(".py") and path.partition("/")[2] in ("", "__init__.py")
        # The packages of one namespace, such as NVIDIA's, may each have an empty __init__.py.
        if path.endswith((".so", ".dylib")) or (is_top_module and not line.endswith(",0")):
            files.append(path)
    return files


def describe_torch() -> dict[str, object] | None:
    """Read torch's version and CUDA version from torch/version.py, without importing torch."""
    spec = find_spec("torch")
    if not spec or not spec.origin:
        return None
    version_file = Path(spec.origin).with_name("version.py")
    variables = runpy.run_path(str(version_file)) if version_file.exists() else {}
    return {
        "version": variables.get("__version__"),
        "cuda": variables.get("cuda"),
        "folder": str(version_file.parent),
    }


def system_version() -> str | None:
    """Return the version of macOS or of glibc. Return None on a Linux without glibc."""
    if sys.platform == "darwin":
        # macOS 11 and newer report 10.16 to a Python that was built with an old SDK.
        return platform.mac_ver()[0].replace("10.16", "11.0")
    try:
        # For example "glibc 2.36".
        name_and_version = os.confstr("CS_GNU_LIBC_VERSION") or ""
        return name_and_version.split()[1]
    except (AttributeError, IndexError, OSError, ValueError):
        return None


def main() -> None:
    description = {
        # This key must be the first one. `environment.py` uses it to find the line.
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
        "torch": describe_torch(),
        "packages": describe_packages(),
    }
    # Start a new line, in case a start-up hook printed text without one.
    print("\n" + json.dumps(description))


if __name__ == "__main__":
    main()
