"""pip, uv and twine, kept from this machine's settings and from every index but the given one."""

import os
import subprocess
import sys

from uv import find_uv_bin

from pipeline.cache import cached_folder
from pipeline.supply.packages import pip_install

PLATFORM = "x86_64-manylinux_2_28"


def tool(name):
    """How to start a tool from PyPI, with none of this machine's settings for installers."""
    site = cached_folder("test-tool", (name, sys.version), lambda folder: pip_install(folder, name))
    env = {k: v for k, v in os.environ.items() if not k.startswith(("PIP_", "UV_"))}
    env |= {"PYTHONPATH": str(site), "PIP_CONFIG_FILE": os.devnull}
    return [sys.executable, "-m", name.partition("=")[0]], env


def install(installer, index, target, requirement="my-lib"):
    """The TEXT of the wheel that the installer takes."""
    if installer == "pip":
        command, env = tool("pip==25.3")
        command += ["install", "--no-cache-dir", "--disable-pip-version-check", "--upgrade"]
        command += ["--platform", "manylinux_2_17_x86_64", "--only-binary", ":all:"]
    else:
        command = [find_uv_bin(), "pip", "install", "--no-config", "--no-cache", "--reinstall"]
        command += ["--upgrade", "--python", sys.executable, "--python-platform", PLATFORM]
        env = {}
    command += ["--target", target, "--index-url", index, requirement]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return (target / "my_lib.py").read_text().split("'")[1]
