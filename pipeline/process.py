"""Run a short command and capture its output. The output is shown only if the command fails."""

import subprocess
from collections.abc import Mapping
from pathlib import Path

from pipeline.errors import BuildError

_LINES_SHOWN_ON_FAILURE = 20


def capture(
    *command: str | Path,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    timeout: float | None = None,
) -> str:
    """Run a command and return its stdout. Raise BuildError if it is missing, fails or hangs."""
    tool = Path(command[0]).name
    try:
        result = subprocess.run(
            command,
            cwd=cwd,
            env=env,
            timeout=timeout,
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )
    except OSError as error:
        raise BuildError(
            f"cannot run {command[0]}: {error.strerror}", f"install {tool} and put it on PATH"
        ) from error
    except subprocess.TimeoutExpired as error:
        raise BuildError(f"{tool} gave no answer in {timeout:g} s") from error

    if result.returncode != 0:
        lines = _decode(result.stderr or result.stdout).strip().splitlines()
        last_lines = "\n".join(lines[-_LINES_SHOWN_ON_FAILURE:])
        raise BuildError(f"{tool} failed with exit code {result.returncode}:\n{last_lines}")
    return _decode(result.stdout)


def try_capture(
    *command: str | Path, cwd: Path | None = None, timeout: float | None = 30
) -> str | None:
    """Run a command that is allowed to fail. Return its stripped stdout, or None if it fails."""
    try:
        return capture(*command, cwd=cwd, timeout=timeout).strip()
    except BuildError:
        return None


def _decode(output: bytes) -> str:
    # subprocess's text mode would turn a carriage return in a file name into a newline.
    return output.decode("utf-8", "surrogateescape")
