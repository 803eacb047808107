"""Watch a running build: show its progress, report problems at once, and stop a hopeless one."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from threading import Event

from pipeline.build.compile_progress import CompileProgress
from pipeline.build.early_checks import EarlyChecks, Problem
from pipeline.build.inside.launcher import CompileRecord
from pipeline.build.log import Log
from pipeline.errors import BuildError
from pipeline.plan.job import Job

_POLL_SECONDS = 0.5
_PROGRESS_SECONDS = 30
# A small project finishes within this time. It then gets the gate's full report, which is better.
_SECONDS_BEFORE_STOP = 15


@contextmanager
def watching(job: Job, source: Path, results: Path, log: Log) -> Iterator[None]:
    """Watch the build that runs in the `with` block. `results` is where its launcher reports."""
    watcher = _Watcher(EarlyChecks(job, source, results), results, log)
    finished = Event()
    log.on_line = watcher.read_line
    with ThreadPoolExecutor(max_workers=1) as pool:
        thread = pool.submit(watcher.run_until, finished)
        try:
            yield
        except BuildError as error:
            error.message += _note_about_forced_archs(job, results)
            raise
        finally:
            finished.set()
            log.on_line = None
    thread.result()
    # The stop may have come just after the engine's last command. The gate then says the same.
    log.cancel_stop()


def _note_about_forced_archs(job: Job, results: Path) -> str:
    """A file can fail to compile for an arch that its project never asks for."""
    if job.settings.force_archs:
        for record in CompileRecord.read_all(results):
            if record.is_nvcc and record.exit_code > 0:
                return (
                    f"\nnote:  force-archs compiled {record.name} for {job.archs},"
                    " which may differ from the project's own archs for that file"
                )
    return ""


class _Watcher:
    def __init__(self, checks: EarlyChecks, results: Path, log: Log) -> None:
        self._checks = checks
        self._results = results
        self._log = log
        self._progress = CompileProgress()
        self._started = time.monotonic()
        self._records_seen = 0
        self._reported_at: dict[Problem, float] = {}

    @property
    def _now(self) -> float:
        return time.monotonic() - self._started

    def read_line(self, line: str) -> None:
        self._progress.read_line(line, self._now)

    def run_until(self, finished: Event) -> None:
        progress_shown_at = 0.0
        while not finished.wait(_POLL_SECONDS):
            self._report_new_problems()
            self._stop_if_hopeless()
            if self._now - progress_shown_at >= _PROGRESS_SECONDS and not self._log.verbose:
                progress_shown_at = self._now
                text = self._progress.describe(self._records_seen, self._now)
                self._log.progress.step(f"    {text}")
        self._report_new_problems()

    def _report_new_problems(self) -> None:
        new_records = CompileRecord.read_all(self._results, skip=self._records_seen)
        self._records_seen += len(new_records)
        self._checks.update(new_records)
        for problem in self._checks.problems.values():
            if problem not in self._reported_at:
                self._reported_at[problem] = self._now
                lines = [*_message_lines(problem), f"fix:   {problem.fix}"]
                self._log.progress.warn("\n  ".join(lines))

    def _stop_if_hopeless(self) -> None:
        for problem in self._checks.problems.values():
            waited = self._now - self._reported_at[problem]
            if problem.is_certain and waited >= _SECONDS_BEFORE_STOP:
                heading = "stopped the build, because the gate would refuse its wheel:"
                message = "\n".join([heading, *_message_lines(problem)])
                self._log.stop(BuildError(message, problem.fix))
                return


def _message_lines(problem: Problem) -> list[str]:
    first, *others = problem.message.split("\n")
    return [f"{first} [{problem.rule}]", *others]
