"""Delete old prereleases and abandoned drafts."""

from collections.abc import Sequence

from pipeline.release.manifest import Release
from pipeline.release.stores.store import Draft


def prunable(
    releases: Sequence[Release], drafts: Sequence[Draft], recipe: str, keep: int
) -> tuple[list[Release], list[Draft]]:
    """Prereleases past the newest `keep`, and drafts that a later release has overtaken."""
    ours = [release for release in releases if release.manifest.recipe == recipe]
    newest = ours[0].manifest.date if ours else ""
    return (
        [release for release in ours if release.manifest.prerelease][keep:],
        # Not those of the newest one's own day, which may still be on their way.
        [draft for draft in drafts if draft.recipe == recipe and draft.date < newest],
    )
