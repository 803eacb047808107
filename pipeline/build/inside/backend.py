"""The build backend that cibuildwheel calls. It runs our build step, which runs the project's."""

import subprocess
import sys
from pathlib import Path


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: object = None
) -> str:
    if code := subprocess.call([sys.executable, "-m", "pipeline_inside", "build", wheel_directory]):
        sys.exit(code)
    return next(Path(wheel_directory).glob("*.whl")).name
