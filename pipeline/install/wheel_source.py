"""Define WheelSource, a place whose wheels `pipeline` published and described."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from pipeline.download.client import file_url_to_path
from pipeline.errors import PipelineError
from pipeline.install.candidate import Candidate
from pipeline.install.siblings import Projects
from pipeline.progress import Progress
from pipeline.record import file_sha256


@dataclass(frozen=True)
class WheelSource:
    """A place that has published wheels. Its name and URLs never contain credentials."""

    name: str
    candidates: list[Candidate]
    """The wheels, each with an absolute URL."""
    projects: Projects
    """The projects of the whole site, even if `--from` names only one release or channel."""
    download: Callable[[Candidate, Path], None]
    is_one_release_or_channel: bool = False
    """True if `--from` names one release or channel. Prereleases in it then need no `--pre`."""
    login_note: str | None = None
    """What the user must know about logging in, before giving a wheel's URL to pip."""

    def fetch(self, candidate: Candidate, folder: Path, progress: Progress) -> Path:
        """Download the wheel to `folder` unless it is local. Check its digest; return its path."""
        if candidate.url.startswith("file:"):
            path = file_url_to_path(candidate.url)
        else:
            progress.step(f"downloading {candidate.file}")
            path = folder / candidate.file
            self.download(candidate, path)
        digest = file_sha256(path)
        if digest != candidate.sha256:
            raise PipelineError(
                f"{candidate.file} is not the file that was released, so it was not installed:\n"
                f"its SHA-256 is {digest}, but its manifest says {candidate.sha256}",
                "try again; if it fails again, tell the package's maintainers",
            )
        return path
