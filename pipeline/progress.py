"""Define how long-running code reports its progress. The caller decides what to print."""

from dataclasses import dataclass
from typing import Protocol


class Progress(Protocol):
    def step(self, text: str) -> None:
        """Report that a step has started or finished."""

    def warn(self, text: str) -> None:
        """Report a problem that does not stop the work."""


@dataclass(frozen=True)
class Labelled:
    """The Progress of work that runs beside other work. Each message says where it belongs."""

    progress: Progress
    label: str

    def step(self, text: str) -> None:
        self.progress.step(f"    [{self.label}] {text.lstrip()}")

    def warn(self, text: str) -> None:
        self.progress.warn(f"[{self.label}] {text}")


class Silent:
    """The Progress of a caller that prints nothing."""

    def step(self, text: str) -> None:
        pass

    def warn(self, text: str) -> None:
        pass
