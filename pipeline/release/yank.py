"""Yank the wheels of a published release."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from pipeline.errors import UsageError
from pipeline.release.manifest import Release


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
