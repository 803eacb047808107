"""What a build knows of each passing wheel. It lies beside the wheel until a release reads it."""

import hashlib
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from pipeline import field_types
from pipeline.compatibility import Compatibility
from pipeline.errors import UsageError

SUFFIX = ".build.json"


class _Stored(BaseModel):
    model_config = ConfigDict(frozen=True, serialize_by_alias=True, validate_by_name=True)


class Checkout(_Stored):
    """A git work tree as it was built."""

    commit: field_types.Commit
    dirty: bool = False
    url: str | None = None
    """Never with credentials."""
    submodules: dict[str, str] = {}


class SourceRecord(_Stored):
    repository: Checkout | None = None
    """The recipe's repository; None when the recipe is in none."""
    git: Checkout | None = None
    """The source, where it is another repository."""
    pypi: str | None = None
    sdist_sha256: str | None = None
    tree_sha256: str | None = None
    """Of every file that the build was given: it tells sources apart where no commit can."""
    committed: bool = False
    """Whether commits alone pin it. `tree_sha256` may then differ between two machines."""


class Toolchain(_Stored):
    engine: str
    image: str | None = None
    image_digest: str | None = None
    versions: dict[str, str] = {}
    """By tool: pipeline, cibuildwheel, auditwheel, nvcc, compiler, python and the like."""
    packages: dict[str, str] = {}
    """By name: the fetched toolkit parts and libraries."""
    build_requires: dict[str, str] = {}


class Vendored(_Stored):
    """A library that repair copied into the wheel."""

    path: str
    sha256: str
    name: str
    """Its package's name where that is known, else its file's."""
    version: str | None = None
    purl: str | None = None


class WheelTest(_Stored):
    """A passed run of the recipe's `test` or `gpu-test`."""

    kind: Literal["test", "gpu-test"]
    python: field_types.Python
    sha256: str
    """Of the wheel that was installed."""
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
    """Normalised."""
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
    """The planned Pythons that this wheel serves."""
    date: field_types.Date
    build: field_types.BuildNumber

    source: SourceRecord
    toolchain: Toolchain
    runner: dict[str, str] = {}
    """The machine that built it: os, and on GitHub the runner's name and the run's URL."""
    vendored: tuple[Vendored, ...] = ()
    gate: Annotated[dict[str, Any], AfterValidator(_checked_gate_entry)]
    """The wheel's entry in `verify --json`, kept whole as evidence. Read `compatibility`."""
    tests: tuple[WheelTest, ...] = ()

    @property
    def compatibility(self) -> Compatibility:
        return Compatibility.from_json(self.gate)

    @property
    def passed_gate(self) -> bool:
        """Whether the gate passed the very file that this record describes."""
        return self.gate.get("ok") is True and self.gate.get("sha256") == self.sha256


def file_sha256(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def write_record(wheel: Path, record: WheelRecord) -> None:
    partial = wheel.with_name(f".{wheel.name}.partial")
    partial.write_text(record.model_dump_json(indent=2) + "\n", encoding="utf-8")
    partial.replace(f"{wheel}{SUFFIX}")


def read_records(out: Path, recipe: str) -> dict[Path, WheelRecord]:
    """The wheels of the recipe so named, at any depth under `out`, each with its record."""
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
