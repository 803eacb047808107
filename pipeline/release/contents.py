"""From built wheels to every file of their release."""

import zipfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePrivateKey
from packaging.version import Version

from pipeline.errors import ReleaseError, UsageError
from pipeline.plan.job import Job, Plan
from pipeline.plan.jobs import make_plan
from pipeline.plan.release_date import ReleaseDate
from pipeline.record import WheelRecord
from pipeline.release import manifest as names
from pipeline.release.diff import compare_sets, current_wheels
from pipeline.release.manifest import Manifest, Release, Wheel
from pipeline.release.preflight import Wheels, tests_not_run
from pipeline.release.provenance import statement
from pipeline.release.resolve import is_dirty, source_key
from pipeline.release.sbom import sbom
from pipeline.release.signing import sign, signed_payload, subjects
from pipeline.release.stores.store import Asset, Contents, identity


def read_metadata(wheels: Wheels) -> dict[str, Asset]:
    """Each wheel's METADATA as a file of its own (PEP 658), by the wheel's name."""
    found = {}
    for path in wheels:
        with zipfile.ZipFile(path) as archive:
            member = next(
                name
                for name in archive.namelist()
                if name.count("/") == 1 and name.endswith(".dist-info/METADATA")
            )
            data = archive.read(member)
        found[path.name] = Asset.document(path.name + names.METADATA_SUFFIX, data)
    return found


def first_manifest(plan: Plan, wheels: Wheels, metadata: Mapping[str, Asset]) -> Manifest:
    """What the wheels alone decide."""
    jobs = {job.id: job for job in plan.jobs}
    records = sorted(wheels.values(), key=lambda each: (list(jobs).index(each.job), each.file))
    first, recipe = records[0], plan.recipe
    release_date = ReleaseDate(first.date, first.build)
    repository = first.source.repository
    return Manifest(
        recipe=recipe.name,
        recipe_sha256=plan.file.sha256,
        tag=recipe.release.tag_for(recipe.name, Version(first.version).public, str(release_date)),
        date=release_date.date,
        build=release_date.build,
        commit=repository.commit if repository else None,
        dirty=is_dirty(first.source),
        source=first.source,
        wheels=tuple(_wheel(jobs[each.job], each, metadata[each.file]) for each in records),
        omitted=tuple(job.id for job in make_plan(plan.file).jobs if job.id not in jobs),
    )


def _wheel(job: Job, record: WheelRecord, metadata: Asset) -> Wheel:
    # The job knows its torch exactly (2.11.0), where the bytes show only the minor version.
    torch = Version(record.torch) if record.torch else None
    return Wheel(
        file=record.file,
        sha256=record.sha256,
        size=record.size,
        compatibility=replace(record.compatibility, torch=torch),
        distribution=record.distribution,
        version=record.version,
        job=record.job,
        flavor=record.flavor,
        machine=record.machine,
        channel=record.channel,
        cuda=record.cuda,
        archs=record.archs,
        pythons=record.pythons,
        metadata_sha256=metadata.sha256,
        tests=tuple(test for test in record.tests if test.sha256 == record.sha256),
        tests_not_run=tests_not_run(job, record),
    )


def with_changes(manifest: Manifest, earlier: Sequence[Release]) -> Manifest:
    """`earlier` is the releases that this one follows, newest first."""
    if not earlier:
        return manifest
    changes = compare_sets(current_wheels(earlier), manifest.wheels, manifest.omitted)
    return manifest.model_copy(
        update={"previous": earlier[0].manifest.tag, "changes": tuple(changes)}
    )


def assemble(
    manifest: Manifest,
    wheels: Wheels,
    metadata: Mapping[str, Asset],
    notes: str,
    key: EllipticCurvePrivateKey | None,
) -> Contents:
    """The provenance covers every file before it, and SHA256SUMS covers all."""
    paths = {path.name: path for path in wheels}
    records = [wheels[paths[wheel.file]] for wheel in manifest.wheels]
    assets = [
        *(Asset(each.file, each.size, each.sha256, paths[each.file]) for each in records),
        *(metadata[each.file] for each in records),
        *(Asset.document(each.file + names.SBOM_SUFFIX, sbom(each)) for each in records),
        Asset.document(names.MANIFEST, manifest.encode()),
        Asset.document(names.NOTES, notes.encode()),
    ]
    provenance = statement(manifest, records, assets)
    assets.append(Asset.document(names.PROVENANCE, provenance))
    if key:
        assets.append(Asset.document(names.SIGNATURE, sign(provenance, key)))
    same = identity(manifest.recipe_sha256, source_key(manifest.source), manifest.prerelease)
    return Contents(manifest, _with_sums(assets), notes, same)


def with_attestation(contents: Contents, path: Path) -> Contents:
    """Add the bundle that `actions/attest` made of the staged SHA256SUMS."""
    bundle = names.read_document(path)
    try:
        attested = subjects(signed_payload(bundle, None))
    except ValueError as error:
        raise UsageError(
            f"{path} is no attestation: {error}", "give the bundle-path of actions/attest"
        ) from error
    assets = [asset for asset in contents.assets if asset.name != names.SUMS]
    for asset in assets:
        if attested.get(asset.name) != asset.sha256:
            raise ReleaseError(
                f"{path} does not attest this release's {asset.name}",
                "run --stage with the same flags, and attest its SHA256SUMS again",
            )
    return replace(
        contents, assets=_with_sums([*assets, Asset.document(names.ATTESTATION, bundle)])
    )


def _with_sums(assets: Iterable[Asset]) -> tuple[Asset, ...]:
    listed = tuple(assets)
    sums = names.sums_text({asset.name: asset.sha256 for asset in listed})
    return (*listed, Asset.document(names.SUMS, sums))
