"""Turn the built wheels into an addition to a published release."""

from pathlib import Path

from packaging.version import Version

from pipeline.errors import ReleaseError
from pipeline.record import WheelRecord
from pipeline.release.built_wheels import find_planned_wheels
from pipeline.release.manifest import Manifest, Release
from pipeline.release.missing import find_release_to_fill
from pipeline.release.options import ReleaseOptions
from pipeline.release.pins import require_same_source
from pipeline.release.plan import require_same_kind
from pipeline.release.resolve import StoreState
from pipeline.release.signing import load_private_key, public_pem
from pipeline.versions import public_version


def find_base(options: ReleaseOptions, state: StoreState) -> Release | None:
    """Return the release that `--missing` means, or else the one that the built wheels are for."""
    plan = options.plan
    releases = state.releases_for(plan.recipe.name)
    if options.missing:
        base = find_release_to_fill(plan, releases, options.tag, options.prerelease)
        if base is None and not plan.file.follows_upstream:
            raise no_release_error(options)
        return base
    for record in find_planned_wheels(plan, options.out).values():
        for release in releases:
            if _belongs_to(record, release.manifest, options):
                require_same_kind(release, options.prerelease)
                return release
    return None


def _belongs_to(record: WheelRecord, manifest: Manifest, options: ReleaseOptions) -> bool:
    if manifest.source.project_key != record.source.project_key:
        return False
    if manifest.version:
        return Version(manifest.version) == public_version(record.version)
    # A failed job has been run again, after the other jobs' wheels were published.
    return options.keep_going and (manifest.date, manifest.build) == (record.date, record.build)


def no_release_error(options: ReleaseOptions) -> ReleaseError:
    kind = "prerelease" if options.prerelease else "release"
    return ReleaseError(
        f"{options.store.name} has no {kind} of {options.plan.recipe.name} to add wheels to",
        "leave out --missing, to make the first one",
    )


def find_signer_change(base: Release, key_path: Path | None) -> str | None:
    """Describe the harm if a signed release gets an addition without its key.

    A person may still want that, for example because the key is lost.
    """
    public_key = public_pem(load_private_key(key_path).public_key()) if key_path else None
    if base.manifest.public_key in (None, public_key):
        return None
    return (
        f"{base.manifest.tag} is signed, but its addition will not have the same key, "
        "so `pipeline verify --key` will refuse the whole folder"
    )


def as_addition(new: Manifest, base: Release, number: int) -> Manifest:
    """Give the new wheels' manifest the identity of the release that they are added to."""
    old = base.manifest
    require_same_source(old.tag, old.source, new.source)
    wheels = []
    for wheel in new.wheels:
        if wheel.download and wheel.download.file in base.urls:
            # A job for another minor version of CUDA has given the release that file.
            wheel = wheel.model_copy(update={"download": None})
        wheels.append(wheel)

    published_jobs = {wheel.job for wheel in old.wheels}
    identity = old.model_dump(include={"tag", "version", "date", "build", "prerelease"})
    omitted = tuple(job for job in new.omitted if job not in published_jobs)
    changed = identity | {"wheels": tuple(wheels), "omitted": omitted}
    return new.model_copy(update=changed).as_addition(number)
