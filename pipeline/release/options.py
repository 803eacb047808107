"""Define the options of `pipeline release`."""

from dataclasses import dataclass
from pathlib import Path

from pipeline.build.options import BuildOptions
from pipeline.plan.job import Plan
from pipeline.release.stores.store import Store


@dataclass(frozen=True)
class ReleaseOptions:
    plan: Plan
    store: Store
    out: Path
    """The folder that holds the wheels and their build records."""
    build_options: BuildOptions | None = None
    """How to build the wheels. None releases the wheels that are already in `out`."""
    date: str | None = None
    build: int | None = None
    """The build number, which tells apart the releases of one day."""
    prerelease: bool = False
    missing: bool = False
    """Whether to add the wheels that a published release lacks, instead of making a release."""
    tag: str | None = None
    """The release to add to. None means the newest."""
    keep_going: bool = False
    """Whether to publish the other jobs' wheels when a job has failed."""
    skip_failed: bool = False
    allow_dirty: bool = False
    accept_loss: bool = False
    key: Path | None = None
    """The private key that signs the provenance."""
    attestation: Path | None = None
    """The bundle that `actions/attest` made for the staged files."""
    stage: Path | None = None
    """A folder to write the release's documents to, instead of publishing."""
    is_rehearsal: bool = False
    """Whether `stage` gets the wheels too, and the store is left as it is even after a failure."""
    dry_run: bool = False

    @property
    def skip_build(self) -> bool:
        return self.build_options is None

    @property
    def ignored_paths(self) -> list[Path]:
        """The paths that are not source: the release's output, and a key that no build may see."""
        paths = (self.out, self.store.folder, self.stage, self.attestation, self.key)
        return [path for path in paths if path]

    def site_url(self) -> str | None:
        """Return the URL of the release's pip index, or None if it will not have an index."""
        settings = self.plan.recipe.release
        if self.store.folder or settings.pages or settings.index_url:
            return self.store.site_url()
        return None
