"""Define `manifest.json`, which describes a release, and name the release's other files."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from enum import StrEnum
from pathlib import Path
from typing import Any, Literal, Self
from urllib.parse import urlsplit

from packaging.version import Version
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
    SdistName,
    Sha256,
    VersionText,
    WheelName,
    first_fault,
)
from pipeline.plan.release_date import ReleaseDate
from pipeline.record import SYMBOLS_SUFFIX, DebugSymbols, SourceRecord, WheelTest

MANIFEST = "manifest.json"
CATALOG = "releases.json"
SUMS = "SHA256SUMS"
NOTES = "NOTES.md"
PROVENANCE = "provenance.intoto.json"
SIGNATURE = "provenance.sigstore.json"
ATTESTATION = "attestation.sigstore.json"
METADATA_SUFFIX = ".metadata"
SBOM_SUFFIX = ".cdx.json"

MAX_DOCUMENT_BYTES = 64 * 2**20
"""The size limit, in bytes, for reading any file of a release except wheels and symbols."""


def document_name(name: str, addition: int) -> str:
    """Return the name that a file such as `manifest.json` has in that addition to a release."""
    return f"addition-{addition}.{name}" if addition else name


def find_additions(file_names: Iterable[str], name: str = MANIFEST) -> list[int]:
    """List the additions that have the document `name` among these files. 0 is the release."""
    pattern = re.compile(rf"(?:addition-([1-9][0-9]{{0,5}})\.)?{re.escape(name)}")
    matches = filter(None, map(pattern.fullmatch, file_names))
    return sorted(int(match[1] or 0) for match in matches)


def read_document(path: Path) -> bytes:
    if path.stat().st_size > MAX_DOCUMENT_BYTES:
        limit = f"{MAX_DOCUMENT_BYTES // 2**20} MiB"
        raise UsageError(f"{path} is over {limit}, which is too large for a release's document")
    return path.read_bytes()


def read_document_if_exists(path: str | Path) -> bytes | None:
    return read_document(Path(path)) if Path(path).is_file() else None


class Document(BaseModel):
    """A stored JSON document. Keys that a later version of pipeline adds are ignored."""

    model_config = ConfigDict(frozen=True, serialize_by_alias=True, validate_by_name=True)

    @classmethod
    def parse(cls, data: bytes | str, where: object) -> Self:
        """Parse the document, or raise a UsageError that names it as `where`."""
        try:
            return cls.model_validate_json(data)
        except ValidationError as error:
            raise UsageError(
                f"{where} cannot be read: {first_fault(error)}",
                "restore it from a copy, or upgrade pipeline if a newer version wrote it",
            ) from error

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls.parse(read_document(path), path)

    def encode(self) -> bytes:
        return self.model_dump_json(indent=2).encode() + b"\n"


class DownloadCopy(Document):
    """The copy of a wheel that the project's setup.py downloads. No index lists it."""

    file: WheelName
    sha256: Sha256
    size: int


class VariantCopy(Document):
    """A copy of a wheel for the index of variants. `variants.py` makes and explains them."""

    file: Name
    sha256: Sha256
    size: int
    metadata_sha256: Sha256
    label: str | None = None
    """None for the ordinary wheel that pip takes from that index."""
    properties: dict[str, dict[str, list[str]]] = {}


class Sdist(Document):
    """An sdist's entry in a manifest. No index lists it, so that pip never starts a compile."""

    file: SdistName
    sha256: Sha256
    size: int = Field(gt=0)
    job: str
    """The job that made it."""
    pypi: bool = False
    """Whether the recipe sends it to PyPI too."""


class Wheel(Document):
    """A wheel's entry in a manifest."""

    file: WheelName
    sha256: Sha256
    size: int = Field(gt=0)
    compatibility: InstanceOf[Compatibility] = Field(exclude=True)
    """Where the wheel runs. In JSON, its keys are merged into this entry."""
    distribution: Name
    """The normalized name of the distribution."""
    project: Name | None = None
    """The name that the project's backend gave, if the recipe's `distribution` replaced it."""
    part: str | None = None
    """The wheel's entry in the recipe's `parts`."""
    needs: tuple[str, ...] = ()
    """The jobs of the other parts whose wheels this one was built and tested with."""
    pypi: bool = False
    """Whether the recipe sends the wheel to PyPI too."""
    version: VersionText
    job: str
    flavor: str
    machine: str
    channel: Name
    cuda: CudaText | None = None
    archs: ArchsText | None = None
    """The archs that the recipe asked for."""
    pythons: tuple[Python, ...] = ()
    metadata_sha256: Sha256
    debug_symbols: DebugSymbols | None = None
    tests: tuple[WheelTest, ...] = ()
    tests_not_run: tuple[str, ...] = ()
    """Contains `gpu-test` if the recipe has that test and it has not run on a GPU."""
    download: DownloadCopy | None = None
    variants: tuple[VariantCopy, ...] = ()
    addition: int = 0
    """The addition that brought this wheel, or 0 if the release had it from the start."""

    @property
    def is_pure(self) -> bool:
        """Whether this is a part's pure-Python wheel, such as a meta package."""
        return bool(self.part) and self.file.endswith("-any.whl")

    @property
    def symbols_file(self) -> str:
        """The name of the release's file that `debug_symbols` describes."""
        return self.file + SYMBOLS_SUFFIX

    @model_validator(mode="before")
    @classmethod
    def _read_compatibility(cls, entry: Any) -> Any:
        if not isinstance(entry, dict) or isinstance(entry.get("compatibility"), Compatibility):
            return entry
        return entry | {"compatibility": Compatibility.from_json(entry)}

    @model_serializer(mode="wrap")
    def _write_compatibility(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {**serialize(self), **self.compatibility.to_json()}


class ChangeKind(StrEnum):
    WHEEL = "wheel"
    """A job is new, dropped or left out."""
    GPU = "gpu"
    ARCH = "arch"
    DRIVER = "driver"
    GLIBC = "glibc"
    FEATURE = "feature"
    PYTHON = "python"
    REQUIREMENT = "requirement"
    SIZE = "size"


class Change(Document):
    """One difference between a wheel and the wheel that it replaces."""

    subject: str
    """The wheel's job or file name."""
    kind: str
    """A ChangeKind. It is kept as text, so that a manifest with a newer kind still opens."""
    text: str
    loss: bool = False
    """Whether users lose a GPU or a feature."""


class Manifest(Document):
    """The description of one release, or of one addition to it. Its file never changes."""

    schema_: Literal[1] = Field(default=1, alias="schema")
    recipe: str
    recipe_sha256: Sha256
    tag: Name
    version: VersionText | None = None
    """The version that names the release. None if its date does."""
    addition: int = Field(default=0, ge=0)
    """The number of the addition, or 0 for the release itself."""
    date: Date
    build: BuildNumber = 0
    prerelease: bool = False
    commit: Commit | None = None
    """The commit of the recipe's repository. None if the recipe is not in a repository."""
    dirty: bool = False
    source: SourceRecord = SourceRecord()
    wheels: tuple[Wheel, ...] = Field(min_length=1)
    sdists: tuple[Sdist, ...] = ()
    omitted: tuple[str, ...] = ()
    """The recipe's jobs that this release leaves out."""
    resolved: dict[str, str] = {}
    """The torch of each job whose version was looked up in the package indexes."""
    previous: str | None = None
    """The tag of the release that `changes` compares with."""
    changes: tuple[Change, ...] = ()
    public_key: str | None = None
    """The public key for the provenance's signature, in PEM format."""

    @property
    def release_date(self) -> ReleaseDate:
        return ReleaseDate(self.date, self.build)

    @property
    def may_be_latest(self) -> bool:
        """Whether GitHub may show this as the Latest release. It should not show 1.0rc1 so."""
        return not self.prerelease and not Version(self.version or "0").is_prerelease

    def document(self, name: str) -> str:
        """Return the name that a file such as `SHA256SUMS` has beside this manifest."""
        return document_name(name, self.addition)

    def as_addition(self, number: int) -> Self:
        wheels = tuple(wheel.model_copy(update={"addition": number}) for wheel in self.wheels)
        return self.model_copy(update={"addition": number, "wheels": wheels})

    def index_path(self, wheel: Wheel) -> str:
        """Return the path of the wheel's index in the site. Prereleases have separate indexes."""
        return f"pre/{wheel.channel}" if self.prerelease else wheel.channel

    def index_paths(self, wheel: Wheel) -> list[str]:
        """Return every index that lists the wheel, so that one index installs a whole set."""
        if not wheel.part:
            return [self.index_path(wheel)]
        users = [each for each in self.wheels if wheel.is_pure or wheel.job in each.needs]
        return list(dict.fromkeys(map(self.index_path, [wheel, *users])))


def merge_manifests(manifests: Iterable[Manifest]) -> Manifest:
    """Join the manifests of a release and of its additions into one that lists every wheel."""
    merged, *additions = sorted(manifests, key=lambda manifest: manifest.addition)
    for addition in additions:
        wheels = (*merged.wheels, *addition.wheels)
        jobs = {wheel.job for wheel in wheels}
        changed = {
            "wheels": wheels,
            "omitted": tuple(job for job in addition.omitted if job not in jobs),
            "resolved": merged.resolved | addition.resolved,
        }
        merged = merged.model_copy(update=changed)
    return merged


def read_manifests(folder: Path) -> list[Manifest]:
    """Read the manifests of the release and of each addition in the folder."""
    numbers = find_additions(path.name for path in folder.iterdir())
    return [Manifest.read(folder / document_name(MANIFEST, number)) for number in numbers]


class Release(Document):
    """A published release: its manifest, and the facts that only the store knows."""

    manifest: Manifest
    """It lists the wheels of the additions too."""
    urls: dict[str, str]
    """The quoted URL of each file, by name. It is absolute, or relative to the site's root."""
    page: str | None = None
    """The URL of the release's web page, if the store has such pages."""
    yanked: dict[str, str] = {}
    """The reason for each yanked wheel, by file name."""
    failed: dict[str, str] = {}
    """The jobs that failed to build, each with a hash of what it was built from."""

    @model_validator(mode="after")
    def _check_urls(self) -> Self:
        for wheel in self.manifest.wheels:
            if not self.urls.get(wheel.file):
                raise ValueError(f"{wheel.file} has no address")
        for url in self.urls.values():
            urlsplit(url)  # Raises ValueError for a malformed URL.
        return self

    @property
    def unyanked_wheels(self) -> list[Wheel]:
        """The wheels that are not yanked."""
        return [wheel for wheel in self.manifest.wheels if wheel.file not in self.yanked]


def newest_first(releases: Iterable[Release]) -> list[Release]:
    by_identity = {id(release.manifest): release for release in releases}
    manifests = sort_newest_first(release.manifest for release in by_identity.values())
    return [by_identity[id(manifest)] for manifest in manifests]


def sort_newest_first(manifests: Iterable[Manifest]) -> list[Manifest]:
    """Sort by date. But among one recipe's versions, a late 1.0.1 is still older than 1.1."""
    by_date = sorted(manifests, key=lambda each: (each.date, each.build, each.tag), reverse=True)
    lowest_version_first = defaultdict(list)
    for manifest in sorted(by_date, key=lambda each: Version(each.version or "0")):
        if manifest.version:
            lowest_version_first[manifest.recipe].append(manifest)
    return [lowest_version_first[each.recipe].pop() if each.version else each for each in by_date]


def find_release(releases: Sequence[Release], tag: str) -> Release:
    """Return the release with this tag, or raise a UsageError that suggests a recent tag."""
    for release in releases:
        if release.manifest.tag == tag:
            return release
    recent_tags = [release.manifest.tag for release in releases[:20]]
    fix = suggest(tag, recent_tags) if recent_tags else None
    raise UsageError(f"no release has the tag {tag}", fix)


def sums_text(digests: Mapping[str, str]) -> bytes:
    """Format the digests, given by file name, as `sha256sum` prints them."""
    return "".join(f"{digests[name]}  {name}\n" for name in sorted(digests)).encode()


def parse_sums(data: bytes) -> dict[str, str]:
    lines = re.findall(r"^([0-9a-f]{64})  ([!-~]+)$", data.decode(errors="replace"), re.MULTILINE)
    return {name: digest for digest, name in lines}
