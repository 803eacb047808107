"""How long-running code tells its caller what it is doing, without printing."""

from typing import Protocol


class Progress(Protocol):
    def step(self, text: str) -> None:
        """Something has started or finished."""

    def warn(self, text: str) -> None:
        """Something is doubtful, and the work goes on."""
