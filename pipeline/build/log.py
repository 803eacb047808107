"""Run a job's commands, and log their output and the time that each stage takes."""

import os
import shlex
import signal
import subprocess
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Thread
from typing import TextIO

from pipeline.build.failure import CommandError, describe_failure
from pipeline.build.inside.spec import STAGE
from pipeline.doctor.causes import find_causes_in_text
from pipeline.doctor.redact import redact
from pipeline.errors import BuildError
from pipeline.progress import Labelled, Progress

_REPLAYED_LINES = 40
# Each command runs in a new process group, through this script. A background `cat` waits on our
# stdin pipe. When we close the pipe or are killed, `cat` ends and the whole group is killed.
_END_WITH_PARENT = 'exec 9<&0 </dev/null; (cat <&9; kill 0) >/dev/null 2>&1 & exec "$@" 9<&-'


class Log:
    def __init__(
        self, path: Path, progress: Progress, verbose: bool = False, secrets: Sequence[str] = ()
    ) -> None:
        """Start an empty log file.

        `secrets` names variables to mask. Those whose names look like secrets are always masked.
        """
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"")
        self.path = path
        self.progress = progress
        self.verbose = verbose
        self._secrets = secrets
        self._stage_names: list[str] = []
        self._stage_starts: list[float] = []
        self._output_start = 0
        """The place in the file where the output of the last command or stage starts."""
        self.on_line: Callable[[str], None] | None = None
        """This is called with each line that a command prints."""
        self._process: subprocess.Popen[str] | None = None
        self._stop_reason: BuildError | None = None

    def for_background(self, path: Path, stage: str) -> "Log":
        """Start a log for another thread, which works on a stage that has not been announced."""
        log = Log(path, Labelled(self.progress, stage), self.verbose, self._secrets)
        log._stage_names.append(stage)
        return log

    def append(self, other: "Log") -> None:
        with self.path.open("ab") as file:
            file.write(other.path.read_bytes())

    def stop(self, reason: BuildError) -> None:
        """End the running command from another thread. `run` then raises `reason`."""
        self._stop_reason = reason
        process = self._process
        if process and process.stdin:
            process.stdin.close()
            _end_session(process)

    def cancel_stop(self) -> None:
        self._stop_reason = None

    def start_stage(self, name: str) -> None:
        self._stage_names.append(name)
        self._stage_starts.append(time.monotonic())
        self.progress.step(f"  {name}")

    def stage_times(self) -> list[tuple[str, float]]:
        """List the name and the seconds of each stage so far."""
        ends = [*self._stage_starts[1:], time.monotonic()]
        stages = zip(self._stage_names, self._stage_starts, ends, strict=True)
        return [(name, end - start) for name, start, end in stages]

    def run(self, command: Sequence[str | Path], cwd: Path, env: Mapping[str, str]) -> None:
        """Run a command quietly. If it fails, raise BuildError with its first error."""
        with (
            self.path.open("a", encoding="utf-8", buffering=1) as file,
            subprocess.Popen(
                ["sh", "-c", _END_WITH_PARENT, "sh", *command],
                cwd=cwd,
                env=env,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,
                encoding="utf-8",
                errors="replace",
            ) as process,
        ):
            assert process.stdout
            self._process = process
            if self._stop_reason:
                self.stop(self._stop_reason)
            Thread(target=_kill_leftovers_on_exit, args=(process,), daemon=True).start()
            file.write(redact(f"$ {shlex.join(map(str, command))}\n", self._secrets))
            self._output_start = file.tell()
            last_lines = self._copy_output(process.stdout, file)
            exit_code = process.wait()
        self._process = None
        if self._stop_reason:
            raise self._stop_reason
        if exit_code:
            stage = self._stage_names[-1]
            raise describe_failure(stage, self.path, self._output_start, last_lines, cwd)

    def _copy_output(self, output: Iterable[str], file: TextIO) -> deque[str]:
        """Copy a command's output into the log, and return the last lines of its last stage."""
        last_lines: deque[str] = deque(maxlen=_REPLAYED_LINES)
        for raw_line in output:
            # The stage prefix is not masked, because a short secret may be a part of it.
            prefix = STAGE if raw_line.startswith(STAGE) else ""
            line = prefix + redact(raw_line.removeprefix(prefix), self._secrets).rstrip()
            file.write(f"{line}\n")
            if line.startswith(STAGE):
                self.start_stage(line.removeprefix(STAGE))
                self._output_start = file.tell()
                last_lines.clear()
            elif line:
                last_lines.append(line[:1000])
                if self.verbose:
                    self.progress.step(f"    | {line}")
                if self.on_line:
                    self.on_line(line)
        return last_lines


def _end_session(process: subprocess.Popen[str]) -> None:
    """End all that a command started. Programs such as `timeout` leave its process group."""
    for path in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):  # The process has ended.
            if os.getsid(int(path.name)) == process.pid:
                os.kill(int(path.name), signal.SIGTERM)


def _kill_leftovers_on_exit(process: subprocess.Popen[str]) -> None:
    """Kill what the command leaves running, because that would keep its output open."""
    process.wait()
    assert process.stdin
    process.stdin.close()


@contextmanager
def explaining_failures() -> Iterator[None]:
    """Add to a BuildError the path of its log, and the first known cause of the failure."""
    try:
        yield
    except BuildError as error:
        if error.log:
            # The whole log is not searched, because a harmless probe may show a cause too.
            if isinstance(error, CommandError):
                causes = error.causes
            else:
                causes = find_causes_in_text(error.message)
            if causes:
                error.message += f"\ncause: {causes[0].message}"
                error.fix = causes[0].fix
            error.message += f"\nlog:   {error.log}"
        raise
