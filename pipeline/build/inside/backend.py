"""Act as the build backend that cibuildwheel calls.

This backend runs our build step, which then runs the project's real backend.
"""

import os
import subprocess
import sys
from pathlib import Path

# These variables say where this backend is. The project's backend must not be looked for there.
_BACKEND_VARIABLES = ("_PYPROJECT_HOOKS_", "PEP517_")


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: object = None
) -> str:
    env = {
        name: value for name, value in os.environ.items() if not name.startswith(_BACKEND_VARIABLES)
    }
    step = [sys.executable, "-m", "pipeline_inside", "build", wheel_directory]
    exit_code = subprocess.call(step, env=env)
    if exit_code:
        sys.exit(exit_code)
    return next(Path(wheel_directory).glob("*.whl")).name
