"""Write a release's provenance: an in-toto statement with a SLSA v1 predicate."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from pipeline.record import Checkout, SourceRecord, Toolchain, WheelRecord
from pipeline.release.manifest import Manifest
from pipeline.release.stores.store import Asset

STATEMENT_TYPE = "https://in-toto.io/Statement/v1"
PREDICATE_TYPE = "https://slsa.dev/provenance/v1"
BUILD_TYPE = "urn:cuda-wheel-pipeline:build-type:release:v1"

_Json = dict[str, Any]


def make_provenance(
    manifest: Manifest, records: Sequence[WheelRecord], assets: Iterable[Asset]
) -> bytes:
    """Return the statement that covers `assets`.

    It has no timestamp, so the same wheels always give the same bytes.
    """
    statement = {
        "_type": STATEMENT_TYPE,
        "subject": [{"name": asset.name, "digest": {"sha256": asset.sha256}} for asset in assets],
        "predicateType": PREDICATE_TYPE,
        "predicate": {
            "buildDefinition": _build_definition(manifest, records),
            "runDetails": _run_details(manifest, records),
        },
    }
    return json.dumps(statement, indent=2).encode() + b"\n"


def _build_definition(manifest: Manifest, records: Sequence[WheelRecord]) -> _Json:
    dependencies = list(_source_dependencies(manifest.source))
    for record in records:
        dependencies += _tool_dependencies(record.toolchain)
    unique_dependencies = {json.dumps(dependency): dependency for dependency in dependencies}
    wheels = {record.file: _describe_build(record) for record in records}
    parameters = {
        "recipe": {"name": manifest.recipe, "digest": {"sha256": manifest.recipe_sha256}},
        "jobs": list(dict.fromkeys(record.job for record in records)),
        "date": manifest.date,
        "build": manifest.build,
        "dirty": manifest.dirty,
    }
    if manifest.addition:
        parameters |= {"tag": manifest.tag, "addition": manifest.addition}
    return {
        "buildType": BUILD_TYPE,
        "externalParameters": parameters,
        "internalParameters": {"wheels": wheels},
        "resolvedDependencies": list(unique_dependencies.values()),
    }


def _run_details(manifest: Manifest, records: Sequence[WheelRecord]) -> _Json:
    run_urls = [record.runner["run"] for record in records if "run" in record.runner]
    builder = "github-actions" if run_urls else "local"
    return {
        "builder": {
            "id": f"urn:cuda-wheel-pipeline:builder:{builder}",
            "version": {"pipeline": records[0].toolchain.versions.get("pipeline", "unknown")},
        },
        "metadata": {"invocationId": min(run_urls, default=manifest.tag)},
    }


def _describe_build(record: WheelRecord) -> _Json:
    return {
        "job": record.job,
        "archs": record.archs,
        "toolchain": record.toolchain.model_dump(),
        "runner": record.runner,
        **({"needs": record.needs} if record.needs else {}),
        **({"sdist": record.sdist.model_dump(exclude={"compiled"})} if record.sdist else {}),
        "gate": {key: record.gate.get(key) for key in ("ok", "gpus", "findings")},
        "tests": [test.model_dump(exclude_none=True) for test in record.tests],
    }


def _source_dependencies(source: SourceRecord) -> Iterator[_Json]:
    if source.repository:
        yield from _checkout_dependencies("repository", source.repository)
    if source.git:
        yield from _checkout_dependencies("source", source.git)
    if source.pypi:
        uri = f"pkg:pypi/{source.pypi.replace('==', '@')}"
        yield _dependency("source", uri=uri, sha256=source.sdist_sha256)
    for path, sha256 in source.patches.items():
        yield _dependency(f"patch/{path}", sha256=sha256)
    if source.tree_sha256:
        yield _dependency("files", sha256=source.tree_sha256)


def _checkout_dependencies(name: str, checkout: Checkout) -> Iterator[_Json]:
    uri = f"git+{checkout.url}@{checkout.commit}" if checkout.url else None
    yield _dependency(name, uri=uri, commit=checkout.commit)
    for path, commit in checkout.submodules.items():
        yield _dependency(f"{name}/{path}", commit=commit)


def _tool_dependencies(toolchain: Toolchain) -> Iterator[_Json]:
    if toolchain.image:
        sha256 = (toolchain.image_digest or "").rpartition(":")[2]
        yield _dependency("image", uri=f"docker://{toolchain.image}", sha256=sha256)
    for name, version in toolchain.packages.items():
        yield _dependency(name, uri=f"pkg:generic/{name}@{version}")
    for name, version in toolchain.build_requires.items():
        yield _dependency(name, uri=f"pkg:pypi/{name}@{version}")


def _dependency(
    name: str, uri: str | None = None, sha256: str | None = None, commit: str | None = None
) -> _Json:
    """Return an in-toto resource descriptor that has only the values that are known."""
    descriptor: _Json = {"name": name}
    if uri:
        descriptor["uri"] = uri
    if sha256:
        descriptor["digest"] = {"sha256": sha256}
    elif commit is not None:
        descriptor["digest"] = {"gitCommit": commit}
    return descriptor
