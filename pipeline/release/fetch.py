"""Get files back from a published release, with their digests checked."""

import shutil
from collections.abc import Collection
from pathlib import Path

from pipeline.build.needed_wheels import published_folder
from pipeline.build.output_folder import create_output_folder
from pipeline.errors import ReleaseError, UsageError
from pipeline.progress import Progress
from pipeline.record import file_sha256
from pipeline.release.manifest import Release, find_release
from pipeline.release.stores.store import Store


def choose_release(store: Store, recipe: str, tag: str | None) -> Release:
    """Return the recipe's release with this tag, or else its newest that is not a prerelease."""
    releases = [release for release in store.releases() if release.manifest.recipe == recipe]
    if tag:
        return find_release(releases, tag)
    for release in releases:
        if not release.manifest.prerelease:
            return release
    raise UsageError(f"{store.name} has no release of {recipe}", "run pipeline release first")


def fetch_file(store: Store, tag: str, sha256: str, target: Path) -> None:
    """Download the release's file that has the name of `target`, unless it is there already."""
    if target.is_file() and file_sha256(target) == sha256:
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{target.name}.partial")
    try:
        store.download(tag, target.name, partial)
        if file_sha256(partial) != sha256:
            raise ReleaseError(
                f"{target.name} in {store.name} does not match its digest in the manifest of {tag}",
                "run this again; if it is still wrong, restore the file from a copy",
            )
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def fetch_wheels_of_jobs(
    store: Store, release: Release, job_ids: Collection[str], out: Path, progress: Progress
) -> dict[Path, str]:
    """Put the release's wheels of these jobs where a build finds them. Return each one's job."""
    manifest = release.manifest
    folder = published_folder(out, manifest.recipe)
    wheels = {
        folder / each.job / each.file: each for each in manifest.wheels if each.job in job_ids
    }
    # The wheels of another release must not stand in for those that this one lacks.
    for job_folder in folder.glob("*/"):
        if any(path not in wheels for path in job_folder.iterdir()):
            shutil.rmtree(job_folder)
    for path, wheel in wheels.items():
        create_output_folder(out)
        progress.step(f"getting {wheel.file} from {manifest.tag}")
        fetch_file(store, manifest.tag, wheel.sha256, path)
    return {path: wheel.job for path, wheel in wheels.items()}
