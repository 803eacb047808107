"""One job's log: everything that its commands print, and how long each stage took."""

import shlex
import subprocess
import time
from collections import deque
from collections.abc import Mapping, Sequence
from pathlib import Path
from threading import Thread

from pipeline.build.inside.spec import STAGE
from pipeline.doctor.redact import redact
from pipeline.errors import BuildError
from pipeline.progress import Progress

_REPLAYED_LINES = 40
_HEARTBEAT_SECONDS = 60
# The command gets a process group of its own, which ends when we close the pipe or are killed.
_TIED_TO_US = 'exec 9<&0 </dev/null; (cat <&9; kill 0) >/dev/null 2>&1 & exec "$@" 9<&-'


class Log:
    def __init__(
        self, path: Path, progress: Progress, verbose: bool = False, secrets: Sequence[str] = ()
    ) -> None:
        """`secrets` names the variables to mask, besides those that are named like secrets."""
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"")
        self.path = path
        self.progress = progress
        self.verbose = verbose
        self._secrets = secrets
        self._marks: list[tuple[str, float]] = []

    def stage(self, name: str) -> None:
        self._marks.append((name, time.monotonic()))
        self.progress.step(f"  {name}")

    def stages(self) -> list[tuple[str, float]]:
        """Each stage so far, with its seconds."""
        ends = [start for _, start in self._marks[1:]] + [time.monotonic()]
        return [(name, end - start) for (name, start), end in zip(self._marks, ends, strict=True)]

    def run(
        self,
        command: Sequence[str | Path],
        cwd: Path,
        env: Mapping[str, str],
        fix: str | None = None,
    ) -> None:
        """Quiet when it works. When it fails, the error replays the end of its output."""
        tail: deque[str] = deque(maxlen=_REPLAYED_LINES)
        said = time.monotonic()
        with (
            self.path.open("a", encoding="utf-8", buffering=1) as file,
            subprocess.Popen(
                ["sh", "-c", _TIED_TO_US, "sh", *command],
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
            assert process.stdin and process.stdout
            # What the command left running would hold its output open.
            Thread(target=_end_after, args=(process,), daemon=True).start()
            file.write(redact(f"$ {shlex.join(map(str, command))}\n", self._secrets))
            for line in process.stdout:
                # A short secret may be a part of the mark.
                mark = STAGE if line.startswith(STAGE) else ""
                line = mark + redact(line.removeprefix(mark), self._secrets).rstrip()
                file.write(f"{line}\n")
                if line.startswith(STAGE):
                    self.stage(line.removeprefix(STAGE))
                    tail.clear()
                elif line:
                    tail.append(line[:1000])
                    if self.verbose or time.monotonic() - said > _HEARTBEAT_SECONDS:
                        said = time.monotonic()
                        self.progress.step(f"    | {line if self.verbose else line[:90]}")
            code = process.wait()
        if code:
            lines = [f"{self._marks[-1][0]} failed; its output ends:", *(f"| {x}" for x in tail)]
            raise BuildError("\n".join(lines), fix, self.path)


def _end_after(process: subprocess.Popen[str]) -> None:
    process.wait()
    assert process.stdin
    process.stdin.close()
