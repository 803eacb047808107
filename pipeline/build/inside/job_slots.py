"""Limit how many compilers run at once, and notice when one runs out of memory."""

import fcntl
import re
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedWriter
from pathlib import Path

_SIGKILL_EXIT_CODES = (-9, 137)
_OUT_OF_MEMORY = re.compile(
    rb"(?m)Killed signal terminated program|^Killed$|died due to signal 9|killed by signal 9"
    rb"|signal: 9|cc1(plus)?: out of memory|virtual memory exhausted|LLVM ERROR: out of memory"
)


def ran_out_of_memory(result: subprocess.CompletedProcess[bytes]) -> bool:
    if result.returncode in _SIGKILL_EXIT_CODES:
        return True
    return result.returncode != 0 and bool(_OUT_OF_MEMORY.search(result.stderr))


def lower_job_limit(scratch: Path, job_limit: int) -> None:
    """Tell every launcher of this build to run at most `job_limit` compilers."""
    (scratch / f"at-most-{job_limit}").touch()


def _current_job_limit(scratch: Path, jobs: int) -> int:
    lowered = [int(path.name.removeprefix("at-most-")) for path in scratch.glob("at-most-*")]
    return min([jobs, *lowered])


def wait_for_slot(scratch: Path, jobs: int) -> tuple[BufferedWriter, int]:
    """Wait until another compiler may run. Return its slot, and the current limit on jobs.

    A slot is a locked file. Closing the file frees the slot.
    """
    jobs = max(jobs, 1)
    while True:
        job_limit = _current_job_limit(scratch, jobs)
        slot = _try_to_take_slot(scratch, jobs, job_limit)
        if slot:
            return slot, job_limit
        time.sleep(0.05)


def count_free_slots(scratch: Path, jobs: int) -> int:
    """Return how many more compilers could start now."""
    with _locking_free_slots(scratch, jobs) as free_slots:
        running = jobs - len(free_slots)
    return max(_current_job_limit(scratch, jobs) - running, 0)


def _try_to_take_slot(scratch: Path, jobs: int, job_limit: int) -> BufferedWriter | None:
    with _locking_free_slots(scratch, jobs) as free_slots:
        running = jobs - len(free_slots)
        return free_slots.pop() if running < job_limit else None


@contextmanager
def _locking_free_slots(scratch: Path, jobs: int) -> Iterator[list[BufferedWriter]]:
    """Yield the free slots. Those that stay in the list are free again afterwards."""
    # Only one launcher at a time may count the slots, because counting locks the free ones.
    with (scratch / "slots").open("wb") as counting_lock:
        fcntl.flock(counting_lock, fcntl.LOCK_EX)
        # Check all the slots: compilers that started before the limit was lowered count too.
        attempts = [_try_lock(scratch / f"slot-{number}") for number in range(jobs)]
        free_slots = [slot for slot in attempts if slot]
        yield free_slots
        for slot in free_slots:
            slot.close()


def _try_lock(path: Path) -> BufferedWriter | None:
    file = path.open("wb")
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        return None
    return file
