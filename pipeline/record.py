"""The build record: everything that a build hands to a release about one wheel.

It is stored beside the wheel, as NAME.whl.build.json. Old records must keep opening, so give every
new field a default.
"""

import hashlib
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from pipeline import field_types
from pipeline.cache import fingerprint
from pipeline.compatibility import Compatibility
from pipeline.errors import UsageError
from pipeline.plan.expectation import Expectation, expectation_for
from pipeline.plan.job import Job
from pipeline.plan.release_date import ReleaseDate

SUFFIX = ".build.json"
SYMBOLS_SUFFIX = ".debug.zip"
DOWNLOAD_SUFFIX = ".download"


class _Stored(BaseModel):
    model_config = ConfigDict(frozen=True, serialize_by_alias=True, validate_by_name=True)


class Checkout(_Stored):
    """The state of a git work tree when it was built."""

    commit: field_types.Commit
    dirty: bool = False
    """Whether it had uncommitted changes."""
    url: str | None = None
    """The remote's URL, with any credentials removed."""
    submodules: dict[str, str] = {}
    """The commit of each submodule, by its path."""


class SourceRecord(_Stored):
    """Where the built files came from."""

    repository: Checkout | None = None
    """The repository that holds the recipe. None if the recipe is not in a repository."""
    git: Checkout | None = None
    """The source, if it is another git repository."""
    pypi: str | None = None
    sdist_sha256: str | None = None
    patches: dict[str, str] = {}
    """The SHA-256 of each patch that was applied, by its path, in the order of applying."""
    tree_sha256: str | None = None
    """A digest of every file that the build was given. It identifies a source with no commit."""
    committed: bool = False
    """Whether the commits alone identify the source. If so, two machines' digests may differ."""

    @property
    def key(self) -> str:
        """A hash that is equal for two builds of the same files."""
        repository_commit = self.repository.commit if self.repository else None
        source_commit = self.git.commit if self.git else None
        files = None if self.committed else self.tree_sha256
        return fingerprint([repository_commit, source_commit, files])

    @property
    def is_from_elsewhere(self) -> bool:
        """Whether the project is an sdist or another repository, and not the recipe's own."""
        return bool(self.pypi or self.git)

    @property
    def project_key(self) -> str:
        """The same as `key`, but it ignores a repository that only holds the recipe."""
        if not self.is_from_elsewhere or (self.git and self.git.dirty):
            return self.key
        return fingerprint([self.sdist_sha256, self.git and self.git.commit, self.patches])


class Toolchain(_Stored):
    """The tools that built the wheel."""

    engine: str
    image: str | None = None
    image_digest: str | None = None
    versions: dict[str, str] = {}
    """The version of each tool: pipeline, cibuildwheel, auditwheel, nvcc, compiler, python."""
    packages: dict[str, str] = {}
    """The version of each downloaded toolkit package and library."""
    build_requires: dict[str, str] = {}
    ran_compiler: bool | None = None
    """False if no C, C++ or CUDA file was compiled for this wheel. None in older records."""
    native_cpu_files: tuple[str, ...] = ()
    """The files that were compiled for the build machine's own CPU, with `-march=native`."""
    compiled_without_python: tuple[str, ...] = ()
    """The CUDA files that include Python.h, and whose host half was compiled without it."""


class Vendored(_Stored):
    """A library that repair copied into the wheel."""

    path: str
    sha256: str
    name: str
    """The name of its package. If that is not known, the name of its file."""
    version: str | None = None
    purl: str | None = None


class DebugSymbols(_Stored):
    """The file of symbols that `repair.strip` took out of a wheel. It is NAME.whl.debug.zip."""

    sha256: field_types.Sha256
    size: int


class SdistRecord(_Stored):
    """The sdist that a job made beside its wheels."""

    file: field_types.SdistName
    sha256: field_types.Sha256
    size: int
    compiled: dict[str, field_types.Sha256] = {}
    """The source files that the job's compilers read, by their path from `package-dir`."""


class WheelTest(_Stored):
    """A passed run of the recipe's `test` or `gpu-test`."""

    kind: Literal["test", "gpu-test"]
    python: field_types.Python
    sha256: str
    """The digest of the wheel that was tested."""
    torch: str | None = None
    """The torch that a stable-ABI wheel was tested with."""
    gpu: str | None = None
    driver: str | None = None


def _checked_gate_entry(entry: dict[str, Any]) -> dict[str, Any]:
    Compatibility.from_json(entry)
    return entry


class WheelRecord(_Stored):
    schema_: Literal[1] = Field(default=1, alias="schema")
    file: field_types.WheelName
    sha256: field_types.Sha256
    size: int
    distribution: field_types.Name
    """The normalised project name."""
    project: field_types.Name | None = None
    """The name that the project's backend gave, if the recipe's `distribution` replaced it."""
    version: field_types.VersionText

    recipe: str
    recipe_sha256: str
    job: str
    flavor: str
    machine: str
    cuda: field_types.CudaText | None
    torch: field_types.VersionText | None
    archs: field_types.ArchsText | None
    channel: field_types.Name
    pythons: tuple[field_types.Python, ...]
    """The job's Pythons that can install this wheel."""
    date: field_types.Date
    build: field_types.BuildNumber

    source: SourceRecord
    toolchain: Toolchain
    runner: dict[str, str] = {}
    """The machine that built it: its OS and, on GitHub, the runner's name and the run's URL."""
    vendored: tuple[Vendored, ...] = ()
    debug_symbols: DebugSymbols | None = None
    sdist: SdistRecord | None = None
    needs: dict[field_types.WheelName, field_types.Sha256] = {}
    """The digest of each wheel of another part that this one was built and tested with."""
    symbols_from_parts: tuple[str, ...] = ()
    """The wheel's undefined symbols that a library in one of those wheels exports."""
    gate: Annotated[dict[str, Any], AfterValidator(_checked_gate_entry)]
    """The wheel's entry in `verify --json`, kept whole as evidence. Read `compatibility`."""
    tests: tuple[WheelTest, ...] = ()

    @property
    def compatibility(self) -> Compatibility:
        return Compatibility.from_json(self.gate)

    def expectation(self, job: Job) -> Expectation:
        """Return the job's requirements, with the facts that only the build could see."""
        return replace(
            expectation_for(job, ReleaseDate(self.date, self.build)),
            native_cpu_files=self.toolchain.native_cpu_files,
            symbols_from_parts=frozenset(self.symbols_from_parts),
        )

    @property
    def passed_gate(self) -> bool:
        """Whether the gate passed the very file that this record describes."""
        return self.gate.get("ok") is True and self.gate.get("sha256") == self.sha256


def file_sha256(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def symbols_path(wheel: Path) -> Path:
    """Return the path that the wheel's debug symbols have, if it has any."""
    return wheel.with_name(wheel.name + SYMBOLS_SUFFIX)


def download_copy_path(wheel: Path) -> Path:
    """Return the path at which a release keeps the wheel's copy for a downloading setup.py."""
    return wheel.with_name(wheel.name + DOWNLOAD_SUFFIX)


def variants_folder(wheel: Path) -> Path:
    """Return the folder in which a release keeps the wheel's copies for `release.variants`."""
    return wheel.with_name(f"{wheel.name}.variants")


def write_record(wheel: Path, record: WheelRecord) -> None:
    partial = wheel.with_name(f".{wheel.name}.partial")
    partial.write_text(record.model_dump_json(indent=2) + "\n", encoding="utf-8")
    partial.replace(f"{wheel}{SUFFIX}")


def read_records(out: Path, recipe: str) -> dict[Path, WheelRecord]:
    """Find the named recipe's wheels at any depth under `out`, and read each one's record."""
    records = {}
    for path in sorted(out.rglob(f"*.whl{SUFFIX}")):
        try:
            record = WheelRecord.model_validate_json(path.read_bytes())
        except ValidationError as error:
            raise UsageError(
                f"{path} is no build record: {field_types.first_fault(error)}",
                "remove it, and build its wheel again",
            ) from error
        wheel = path.with_name(path.name.removesuffix(SUFFIX))
        if record.recipe == recipe and wheel.exists():
            records[wheel] = record
    return records
