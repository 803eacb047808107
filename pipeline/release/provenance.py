"""A release's in-toto statement, with a SLSA v1 predicate."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from pipeline.record import Checkout, WheelRecord
from pipeline.release.manifest import Manifest
from pipeline.release.stores.store import Asset

STATEMENT_TYPE = "https://in-toto.io/Statement/v1"
PREDICATE_TYPE = "https://slsa.dev/provenance/v1"
BUILD_TYPE = "urn:cuda-wheel-pipeline:build-type:release:v1"


def statement(
    manifest: Manifest, records: Sequence[WheelRecord], subjects: Iterable[Asset]
) -> bytes:
    """It holds no clock's time, so that the same wheels always give the same bytes."""
    jobs = {record.job: record for record in records}
    needs = [*_sources(manifest), *(need for record in records for need in _tools(record))]
    runs = sorted({record.runner["run"] for record in records if "run" in record.runner})
    predicate = {
        "buildDefinition": {
            "buildType": BUILD_TYPE,
            "externalParameters": {
                "recipe": {"name": manifest.recipe, "digest": {"sha256": manifest.recipe_sha256}},
                "jobs": list(jobs),
                "date": manifest.date,
                "build": manifest.build,
                "dirty": manifest.dirty,
            },
            "internalParameters": {"wheels": {record.file: _build(record) for record in records}},
            "resolvedDependencies": list({json.dumps(need): need for need in needs}.values()),
        },
        "runDetails": {
            "builder": {
                "id": f"urn:cuda-wheel-pipeline:builder:{'github-actions' if runs else 'local'}",
                "version": {"pipeline": records[0].toolchain.versions.get("pipeline", "unknown")},
            },
            "metadata": {"invocationId": runs[0] if runs else manifest.tag},
        },
    }
    document = {
        "_type": STATEMENT_TYPE,
        "subject": [{"name": each.name, "digest": {"sha256": each.sha256}} for each in subjects],
        "predicateType": PREDICATE_TYPE,
        "predicate": predicate,
    }
    return json.dumps(document, indent=2).encode() + b"\n"


def _build(record: WheelRecord) -> dict[str, Any]:
    return {
        "job": record.job,
        "archs": record.archs,
        "toolchain": record.toolchain.model_dump(),
        "runner": record.runner,
        "gate": {key: record.gate.get(key) for key in ("ok", "gpus", "findings")},
        "tests": [test.model_dump(exclude_none=True) for test in record.tests],
    }


def _sources(manifest: Manifest) -> Iterator[dict[str, Any]]:
    source = manifest.source
    for name, checkout in (("repository", source.repository), ("source", source.git)):
        if checkout:
            yield from _checkout(name, checkout)
    if source.pypi:
        digest = {"digest": {"sha256": source.sdist_sha256}} if source.sdist_sha256 else {}
        yield {"name": "source", "uri": f"pkg:pypi/{source.pypi.replace('==', '@')}", **digest}
    if source.tree_sha256:
        yield {"name": "files", "digest": {"sha256": source.tree_sha256}}


def _checkout(name: str, checkout: Checkout) -> Iterator[dict[str, Any]]:
    where = {"uri": f"git+{checkout.url}@{checkout.commit}"} if checkout.url else {}
    yield {"name": name, **where, "digest": {"gitCommit": checkout.commit}}
    for path, commit in checkout.submodules.items():
        yield {"name": f"{name}/{path}", "digest": {"gitCommit": commit}}


def _tools(record: WheelRecord) -> Iterator[dict[str, Any]]:
    toolchain = record.toolchain
    if toolchain.image:
        digest = (toolchain.image_digest or "").rpartition(":")[2]
        known = {"digest": {"sha256": digest}} if digest else {}
        yield {"name": "image", "uri": f"docker://{toolchain.image}", **known}
    for name, version in toolchain.packages.items():
        yield {"name": name, "uri": f"pkg:generic/{name}@{version}"}
    for name, version in toolchain.build_requires.items():
        yield {"name": name, "uri": f"pkg:pypi/{name}@{version}"}
