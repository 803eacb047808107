"""What a release says of itself, in `manifest.json`."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    InstanceOf,
    SerializerFunctionWrapHandler,
    ValidationError,
    model_serializer,
    model_validator,
)

from pipeline.compatibility import Compatibility
from pipeline.errors import UsageError, suggest
from pipeline.field_types import (
    ArchsText,
    BuildNumber,
    Commit,
    CudaText,
    Date,
    Name,
    Python,
    Sha256,
    VersionText,
    WheelName,
    first_fault,
)
from pipeline.record import SourceRecord, WheelTest

MANIFEST = "manifest.json"
CATALOG = "releases.json"
SUMS = "SHA256SUMS"
NOTES = "NOTES.md"
PROVENANCE = "provenance.intoto.json"
SIGNATURE = "provenance.sigstore.json"
ATTESTATION = "attestation.sigstore.json"
METADATA_SUFFIX = ".metadata"
SBOM_SUFFIX = ".cdx.json"

MAX_DOCUMENT = 64 * 2**20
"""The most bytes that are read of any file but a wheel."""


def read_document(path: Path) -> bytes:
    if path.stat().st_size > MAX_DOCUMENT:
        raise UsageError(f"{path} is over {MAX_DOCUMENT // 2**20} MiB, so it is not a release's")
    return path.read_bytes()


def read_if_there(path: str | Path) -> bytes | None:
    return read_document(Path(path)) if Path(path).is_file() else None


class Document(BaseModel):
    """Stored JSON. Keys that a later version adds are ignored."""

    model_config = ConfigDict(frozen=True, serialize_by_alias=True, validate_by_name=True)

    @classmethod
    def parse(cls, data: bytes | str, where: object) -> Self:
        try:
            return cls.model_validate_json(data)
        except ValidationError as error:
            raise UsageError(
                f"{where} cannot be read: {first_fault(error)}",
                "restore it from a copy, or upgrade pipeline if a newer one wrote it",
            ) from error

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls.parse(read_document(path), path)

    def encode(self) -> bytes:
        return self.model_dump_json(indent=2).encode() + b"\n"


class Wheel(Document):
    """A wheel's entry in a manifest."""

    file: WheelName
    sha256: Sha256
    size: int = Field(gt=0)
    compatibility: InstanceOf[Compatibility] = Field(exclude=True)
    """Where the wheel runs. In JSON, its keys stand beside the other keys of this entry."""
    distribution: Name
    """Normalised."""
    version: VersionText
    job: str
    flavor: str
    machine: str
    channel: Name
    cuda: CudaText | None = None
    archs: ArchsText | None = None
    """What the recipe promised."""
    pythons: tuple[Python, ...] = ()
    metadata_sha256: Sha256
    tests: tuple[WheelTest, ...] = ()
    tests_not_run: tuple[str, ...] = ()
    """`gpu-test`, where the recipe has one and no GPU ran it."""

    @model_validator(mode="before")
    @classmethod
    def _read_compatibility(cls, entry: Any) -> Any:
        if not isinstance(entry, dict) or isinstance(entry.get("compatibility"), Compatibility):
            return entry
        return entry | {"compatibility": Compatibility.from_json(entry)}

    @model_serializer(mode="wrap")
    def _write_compatibility(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {**serialize(self), **self.compatibility.to_json()}


class Change(Document):
    """One way in which a wheel differs from the one before it."""

    subject: str
    """The job, or the file."""
    kind: str
    """wheel, gpu, arch, driver, glibc, feature, python, requirement or size."""
    text: str
    loss: bool = False


class Manifest(Document):
    schema_: Literal[1] = Field(default=1, alias="schema")
    recipe: str
    recipe_sha256: Sha256
    tag: Name
    date: Date
    build: BuildNumber = 0
    prerelease: bool = False
    commit: Commit | None = None
    """Of the recipe's repository; None when it is in none."""
    dirty: bool = False
    source: SourceRecord = SourceRecord()
    wheels: tuple[Wheel, ...] = Field(min_length=1)
    omitted: tuple[str, ...] = ()
    """The recipe's jobs that this release leaves out."""
    previous: str | None = None
    changes: tuple[Change, ...] = ()
    public_key: str | None = None
    """PEM of the key that signed the provenance."""

    def index_path(self, wheel: Wheel) -> str:
        """The wheel's index, from the site's root. Prereleases have theirs apart."""
        return f"pre/{wheel.channel}" if self.prerelease else wheel.channel


class Release(Document):
    """A published release: its manifest, which never changes, and what the store adds."""

    manifest: Manifest
    urls: dict[str, str]
    """By name, for every file. Quoted, and either absolute or from the site's root."""
    page: str | None = None
    """The release's own web page, where the store has one."""
    yanked: dict[str, str] = {}
    """By wheel file: the reason."""

    @model_validator(mode="after")
    def _has_every_address(self) -> Self:
        for wheel in self.manifest.wheels:
            if not self.urls.get(wheel.file):
                raise ValueError(f"{wheel.file} has no address")
        for url in self.urls.values():
            urlsplit(url)
        return self

    @property
    def served(self) -> list[Wheel]:
        """The wheels that are not yanked."""
        return [wheel for wheel in self.manifest.wheels if wheel.file not in self.yanked]


def newest_first(releases: Iterable[Release]) -> list[Release]:
    return sorted(
        releases,
        key=lambda each: (each.manifest.date, each.manifest.build, each.manifest.tag),
        reverse=True,
    )


def find_release(releases: Sequence[Release], tag: str) -> Release:
    for release in releases:
        if release.manifest.tag == tag:
            return release
    tags = [release.manifest.tag for release in releases[:20]]
    raise UsageError(f"no release has the tag {tag}", suggest(tag, tags) if tags else None)


def sums_text(digests: Mapping[str, str]) -> bytes:
    """What `sha256sum` would print."""
    return "".join(f"{digests[name]}  {name}\n" for name in sorted(digests)).encode()
