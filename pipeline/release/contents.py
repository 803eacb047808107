"""Make all the files of a release from its built wheels."""

import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePrivateKey
from packaging.version import Version

from pipeline.errors import ReleaseError, UsageError
from pipeline.plan.job import Job, Plan
from pipeline.plan.pypi import without_pypi
from pipeline.plan.release_date import ReleaseDate
from pipeline.record import WheelRecord, download_copy_path, symbols_path
from pipeline.release import signing
from pipeline.release.built_wheels import Wheels, tests_not_run
from pipeline.release.download_copies import make_download_copy
from pipeline.release.manifest import (
    ATTESTATION,
    MANIFEST,
    METADATA_SUFFIX,
    NOTES,
    PROVENANCE,
    SBOM_SUFFIX,
    SIGNATURE,
    SUMS,
    Manifest,
    Wheel,
    read_document,
    sums_text,
)
from pipeline.release.provenance import make_provenance
from pipeline.release.resolve import is_dirty
from pipeline.release.sbom import make_sbom
from pipeline.release.sdists import choose_sdists
from pipeline.release.stores.store import Asset, Contents, release_identity
from pipeline.release.variants import list_variant_assets


def read_metadata(wheels: Wheels) -> dict[str, Asset]:
    """Return each wheel's METADATA as a separate file (PEP 658), by the wheel's file name."""
    metadata = {}
    for path in wheels:
        with zipfile.ZipFile(path) as archive:
            member = next(filter(_is_metadata, archive.namelist()))
            data = archive.read(member)
        metadata[path.name] = Asset.document(path.name + METADATA_SUFFIX, data)
    return metadata


def _is_metadata(member: str) -> bool:
    return member.count("/") == 1 and member.endswith(".dist-info/METADATA")


def make_manifest(
    plan: Plan,
    wheels: Wheels,
    metadata: Mapping[str, Asset],
    prerelease: bool,
    key: EllipticCurvePrivateKey | None,
) -> Manifest:
    """Make the manifest, without the changes since the previous release."""
    if prerelease:
        plan = without_pypi(plan)
    recipe = plan.recipe
    jobs = {job.id: job for job in plan.jobs}
    job_order = list(jobs)
    paths = sorted(wheels, key=lambda path: (job_order.index(wheels[path].job), path.name))
    entries = []
    resolved = {}
    for path in paths:
        record = wheels[path]
        job = jobs[record.job]
        entries.append(_wheel_entry(job, path, record, metadata[record.file]))
        if job.torch_build:
            resolved[job.id] = record.toolchain.packages.get("torch", job.torch_build.version)

    first = wheels[paths[0]]
    version = Version(first.version).public
    release_date = ReleaseDate(first.date, first.build)
    repository = first.source.repository
    return Manifest(
        recipe=recipe.name,
        recipe_sha256=plan.file.sha256,
        tag=recipe.release.tag_for(recipe.name, version, str(release_date)),
        version=version if recipe.release.by_version else None,
        date=release_date.date,
        build=release_date.build,
        prerelease=prerelease,
        commit=repository.commit if repository else None,
        dirty=is_dirty(first.source),
        source=first.source,
        wheels=tuple(entries),
        sdists=choose_sdists(plan, wheels),
        omitted=tuple(job.id for job in plan.all_jobs if job.id not in jobs),
        resolved=resolved,
        public_key=signing.public_pem(key.public_key()) if key else None,
    )


def _wheel_entry(job: Job, path: Path, record: WheelRecord, metadata: Asset) -> Wheel:
    # The record has the exact torch version (2.11.0). The wheel shows only the minor version.
    torch = Version(record.torch) if record.torch else None
    return Wheel(
        file=record.file,
        sha256=record.sha256,
        size=record.size,
        compatibility=replace(record.compatibility, torch=torch),
        distribution=record.distribution,
        project=record.project,
        part=job.part,
        needs=job.needs,
        pypi=job.for_pypi,
        version=record.version,
        job=record.job,
        flavor=record.flavor,
        machine=record.machine,
        channel=record.channel,
        cuda=record.cuda,
        archs=record.archs,
        pythons=record.pythons,
        metadata_sha256=metadata.sha256,
        debug_symbols=record.debug_symbols,
        tests=tuple(test for test in record.tests if test.sha256 == record.sha256),
        tests_not_run=tests_not_run(job, record),
        download=make_download_copy(job, path, record),
    )


def make_contents(
    manifest: Manifest,
    wheels: Wheels,
    metadata: Mapping[str, Asset],
    notes: str,
    key: EllipticCurvePrivateKey | None,
) -> Contents:
    """Make the release's files.

    The provenance covers every file that is added before it. SHA256SUMS covers all the others.
    """
    paths = {path.name: path for path in wheels}
    records = [wheels[paths[wheel.file]] for wheel in manifest.wheels]

    assets = [
        Asset(record.file, record.size, record.sha256, paths[record.file]) for record in records
    ]
    for record in records:
        if symbols := record.debug_symbols:
            path = symbols_path(paths[record.file])
            assets.append(Asset(path.name, symbols.size, symbols.sha256, path))
    for wheel in manifest.wheels:
        if copy := wheel.download:
            path = download_copy_path(paths[wheel.file])
            assets.append(Asset(copy.file, copy.size, copy.sha256, path))
    folders = {record.job: path.parent for path, record in wheels.items()}
    for sdist in manifest.sdists:
        assets.append(Asset(sdist.file, sdist.size, sdist.sha256, folders[sdist.job] / sdist.file))
    assets += list_variant_assets(manifest, paths)
    assets += [metadata[record.file] for record in records]
    assets += [Asset.document(record.file + SBOM_SUFFIX, make_sbom(record)) for record in records]
    assets.append(Asset.document(manifest.document(MANIFEST), manifest.encode()))
    assets.append(Asset.document(manifest.document(NOTES), notes.encode()))

    provenance = make_provenance(manifest, records, assets)
    assets.append(Asset.document(manifest.document(PROVENANCE), provenance))
    if key:
        assets.append(Asset.document(manifest.document(SIGNATURE), signing.sign(provenance, key)))

    identity = release_identity(manifest.recipe_sha256, manifest.source.key, manifest.prerelease)
    return Contents(manifest, _with_sums(manifest, assets), notes, identity)


def with_attestation(contents: Contents, path: Path) -> Contents:
    """Add the bundle that `actions/attest` made from the staged SHA256SUMS."""
    bundle = read_document(path)
    try:
        statement = signing.verify_bundle(bundle, key=None)
        attested_digests = signing.statement_digests(statement)
    except ValueError as error:
        raise UsageError(
            f"{path} is not an attestation: {error}",
            "pass the file that actions/attest names in its bundle-path output",
        ) from error

    manifest = contents.manifest
    assets = [asset for asset in contents.assets if asset.name != manifest.document(SUMS)]
    for asset in assets:
        if attested_digests.get(asset.name) != asset.sha256:
            raise ReleaseError(
                f"{path} does not attest this release's {asset.name}",
                "run the release with --stage and the same flags, and attest its SHA256SUMS again",
            )
    assets.append(Asset.document(manifest.document(ATTESTATION), bundle))
    return replace(contents, assets=_with_sums(manifest, assets))


def _with_sums(manifest: Manifest, assets: Sequence[Asset]) -> tuple[Asset, ...]:
    sums = sums_text({asset.name: asset.sha256 for asset in assets})
    return (*assets, Asset.document(manifest.document(SUMS), sums))
