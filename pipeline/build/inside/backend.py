"""The build backend that cibuildwheel calls. It runs our build step, which runs the project's."""

import os
import subprocess
import sys
from pathlib import Path


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: object = None
) -> str:
    # These say where this backend is, and the project's would be looked for there too.
    ours = ("_PYPROJECT_HOOKS_", "PEP517_")
    env = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    step = [sys.executable, "-m", "pipeline_inside", "build", wheel_directory]
    if code := subprocess.call(step, env=env):
        sys.exit(code)
    return next(Path(wheel_directory).glob("*.whl")).name
