"""One line of the doctor's report."""

from dataclasses import dataclass
from typing import Literal

Status = Literal["ok", "note", "warning", "error"]


@dataclass(frozen=True)
class Check:
    name: str
    """What was looked at: gpu, driver, toolkit and so on."""
    status: Status
    message: str
    fix: str | None = None
    job: str | None = None
    """The job that it is about, if it is about one."""


def gigabytes(size: int) -> str:
    return f"{size / 10**9:.1f} GB"
