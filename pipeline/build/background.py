"""Start a stage's work early, in another thread, and finish it when its turn comes."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Generic, TypeVar

from pipeline.build.log import Log
from pipeline.errors import BuildError

Value = TypeVar("Value")


@dataclass(frozen=True)
class BackgroundWork(Generic[Value]):
    """A context manager that another thread is entering."""

    future: Future[Value]
    clean_up: ExitStack
    own_log: Log
    job_log: Log

    def wait(self) -> None:
        wait([self.future])

    def stop(self) -> None:
        """End the work's commands, and do not wait for its thread."""
        if not self.future.done():
            self.own_log.stop(BuildError("the work in the background was stopped"))

    @contextmanager
    def take_over(self) -> Iterator[Value]:
        """Act as if the context manager were entered now: log its output, and raise its error."""
        self.wait()
        self.job_log.append(self.own_log)
        try:
            value = self.future.result()
        except BuildError as error:
            if error.log == self.own_log.path:
                error.log = self.job_log.path
            raise
        with self.clean_up:
            yield value


@contextmanager
def start_in_background(
    stages: Iterable[tuple[str, Callable[[Log], AbstractContextManager[Value]]]], log: Log
) -> Iterator[list[BackgroundWork[Value]]]:
    """Enter each stage's work in a new thread, with its own log, so that outputs do not mix."""
    # One thread may be waiting for another. So `stops` ends them all before `threads` joins any.
    with ExitStack() as threads, ExitStack() as stops:
        started = []
        for stage, work in stages:
            folder = threads.enter_context(TemporaryDirectory())
            clean_up = threads.enter_context(ExitStack())
            thread = threads.enter_context(ThreadPoolExecutor(1))
            own_log = log.for_background(Path(folder, "log"), stage)
            future = thread.submit(clean_up.enter_context, work(own_log))
            background = BackgroundWork(future, clean_up, own_log, log)
            stops.callback(background.stop)
            started.append(background)
        yield started
