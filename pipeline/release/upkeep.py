"""Looking after published releases: what to yank, and what to prune."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from pipeline.errors import UsageError, suggest
from pipeline.release.manifest import Release
from pipeline.release.stores.store import Draft


def find_release(releases: Sequence[Release], tag: str) -> Release:
    for release in releases:
        if release.manifest.tag == tag:
            return release
    tags = [release.manifest.tag for release in releases[:20]]
    raise UsageError(f"no release has the tag {tag}", suggest(tag, tags) if tags else None)


def chosen_wheels(release: Release, patterns: Sequence[str]) -> list[str]:
    """The files that these job ids or file patterns name; with none, all."""
    wheels = release.manifest.wheels
    chosen = []
    for pattern in patterns or ["*"]:
        found = [w.file for w in wheels if pattern == w.job or fnmatchcase(w.file, pattern)]
        if not found:
            jobs = dict.fromkeys(wheel.job for wheel in wheels)
            raise UsageError(
                f"no wheel of {release.manifest.tag} matches {pattern}",
                f"give a file's name, a pattern with *, or one of {', '.join(jobs)}",
            )
        chosen += found
    return list(dict.fromkeys(chosen))


def rightful_latest(releases: Sequence[Release]) -> Release | None:
    """Of one recipe's releases, newest first: the first that is neither pre nor wholly yanked."""
    for release in releases:
        if release.served and not release.manifest.prerelease:
            return release
    return None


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
