"""A release's date and number, and the versions that they give its wheels."""

from __future__ import annotations

import re
from dataclasses import dataclass
from datetime import UTC, datetime

from packaging.version import Version

from pipeline.errors import UsageError
from pipeline.plan.job import Job


def today() -> str:
    return f"{datetime.now(UTC):%Y%m%d}"


@dataclass(frozen=True, order=True)
class ReleaseDate:
    date: str
    """YYYYMMDD, in UTC."""
    build: int = 0
    """0 for the day's first release."""

    def __post_init__(self) -> None:
        try:
            valid = re.fullmatch(r"[0-9]{8}", self.date) and self.midnight.year >= 1980
        except ValueError:
            valid = False
        if not valid:
            raise UsageError(f"{self.date!r} is no date", f"write it as YYYYMMDD: {today()}")
        if not 0 <= self.build <= 99:
            raise UsageError(f"build number {self.build} is out of range", "give one from 0 to 99")

    def __str__(self) -> str:
        return f"{self.date}.{self.build}" if self.build else self.date

    @property
    def midnight(self) -> datetime:
        return datetime.strptime(self.date, "%Y%m%d").replace(tzinfo=UTC)

    def local(self, job: Job) -> str | None:
        """The local part of the job's versions, where it stamps one."""
        return f"{job.label}.{self}" if job.settings.stamp == "local" else None

    def version(self, job: Job, reported: str) -> Version:
        """The version of the job's wheels, given the one that the project's backend reported."""
        base = Version(job.settings.version or reported)
        local = self.local(job)
        return Version(f"{base.public}+{local}") if local else base

    def build_tag(self, job: Job) -> str | None:
        if job.settings.stamp != "build":
            return None
        return f"{self.date}{self.build:02}_{job.label.replace('.', '_')}"
