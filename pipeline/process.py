"""Running a short-lived tool: quiet when it works, its own words when it fails."""

import subprocess
from collections.abc import Mapping
from pathlib import Path

from pipeline.errors import BuildError


def capture(
    *command: str | Path,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    timeout: float | None = None,
) -> str:
    """The command's standard output. Raises BuildError when it is missing, fails or hangs."""
    tool = Path(command[0]).name
    try:
        done = subprocess.run(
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
    # Not in text mode, which would turn a carriage return in a file's name into a newline.
    output, errors = (
        each.decode("utf-8", "surrogateescape") for each in (done.stdout, done.stderr)
    )
    if done.returncode:
        said = "\n".join((errors or output).strip().splitlines()[-20:])
        raise BuildError(f"{tool} failed with exit code {done.returncode}:\n{said}")
    return output


def ask(*command: str | Path, cwd: Path | None = None, timeout: float | None = 30) -> str | None:
    """The command's stripped output, or None where a failure is itself the answer."""
    try:
        return capture(*command, cwd=cwd, timeout=timeout).strip()
    except BuildError:
        return None
