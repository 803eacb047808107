"""Define what the build steps report to the host about each wheel."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from enum import Enum
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Package:
    """The system or conda package that a library belongs to."""

    name: str
    version: str
    purl: str


@dataclass(frozen=True)
class VendoredLibrary:
    """A library that repair copied into the wheel."""

    path: str
    """The copy's path in the wheel."""
    source: str
    """The original's path, as the build saw it."""
    sha256: str
    """The copy's hash, after patching."""
    system_package: Package | None


class StripOutcome(str, Enum):
    """What `repair.strip` did with one binary."""

    WITH_LINES = "stripped"
    NAMES_ONLY = "stripped, but it had no source lines"
    ALREADY_STRIPPED = "already stripped"
    UNSAFE = "not stripped, because that would damage it"


@dataclass(frozen=True)
class RepairReport:
    vendored: list[VendoredLibrary]
    needs: list[str]
    """The file names of the libraries that the wheel loads from other packages."""
    stripped: dict[str, StripOutcome] = field(default_factory=dict)
    """What stripping did with each of the project's own binaries, by its path in the wheel."""
    symbols: str | None = None
    """The path of an uncompressed zip of the debug symbols, if any binary was stripped."""

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> RepairReport:
        vendored = []
        for library in fields["vendored"]:
            if library["system_package"]:
                library = library | {"system_package": Package(**library["system_package"])}
            vendored.append(VendoredLibrary(**library))
        stripped = {path: StripOutcome(value) for path, value in fields["stripped"].items()}
        return cls(vendored, fields["needs"], stripped, fields["symbols"])


@dataclass(frozen=True)
class WheelResult:
    """What the steps know about one repaired wheel."""

    file: str
    """The wheel's real file name. The wheel may reach the host under another name."""
    python: str
    """The version of the Python that built the wheel, such as 3.12 or 3.14t."""
    versions: dict[str, str]
    """The versions of the interpreter and the compilers."""
    build_requires: dict[str, str]
    """The versions of the packages in the build's environment."""
    repair: RepairReport

    def write(self, folder: Path, wheel: Path) -> None:
        """Write the result into `folder`, under the name with which `wheel` reaches the host."""
        path = folder / f"{wheel.name}.json"
        path.write_text(json.dumps(asdict(self)), encoding="utf-8")

    @classmethod
    def read(cls, folder: Path, wheel: Path) -> WheelResult:
        path = folder / f"{wheel.name}.json"
        fields = json.loads(path.read_bytes())
        fields["repair"] = RepairReport.from_json(fields["repair"])
        return cls(**fields)
