"""The one description of a build, which every engine is given."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

STAGE = "::pipeline stage:: "
"""Starts a line of output that names the stage which begins."""

FOR_SCCACHE = "PIPELINE_FOR_SCCACHE_"
"""Prefixes the variables of a remote cache store, which sccache gets and the project does not."""


@dataclass(frozen=True)
class PythonSpec:
    """What differs from one Python to the next."""

    env: dict[str, str]
    paths: dict[str, list[str]]
    flags: dict[str, str]
    """Added to what these variables hold already."""
    site_packages: list[str]
    project_environment: list[str]
    """Shell assignments. These four are from the project's own [tool.cibuildwheel]."""
    project_before_all: str
    project_before_build: str
    config_settings: dict[str, str | list[str]]
    repair: dict[str, Any]


@dataclass(frozen=True)
class Spec:
    """Every path is as the build sees it."""

    repo: str
    """Where the recipe's hooks run."""
    source: str
    package: str
    scratch: str
    results: str
    """For what the build has to tell: the facts of each wheel, and how compiling went."""
    shared: list[str]
    """Folders of the machine that a container writes to."""
    uv: str

    pythons: dict[str, PythonSpec]
    env: dict[str, str]
    """The recipe's own."""
    before_all: list[str]
    before_build: list[str]
    cmake: dict[str, Any] | None
    build_requires: list[str]
    isolation: bool
    version: str | None
    """None when only the project's backend can tell."""
    local_version: str | None
    platform_tag: str

    nvcc_host: str | None
    """The compiler that nvcc must use."""
    nvcc_host_links: bool
    sccache: str | None
    sccache_env: dict[str, str]
    sccache_only: list[str]
    """The user's variables that sccache gets, and no compiler may."""
    has_remote_store: bool
    shard: list[int] | None

    def write(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self), indent=1), encoding="utf-8")

    @classmethod
    def read(cls, path: Path) -> Spec:
        fields = json.loads(path.read_bytes())
        pythons = {name: PythonSpec(**each) for name, each in fields.pop("pythons").items()}
        return cls(pythons=pythons, **fields)

    @property
    def venv(self) -> Path:
        """The same for every Python, so that the compile cache sees the same include paths."""
        return Path(self.scratch, "venv")

    @property
    def build_dir(self) -> Path:
        return Path(self.scratch, "build")


def stage(name: str) -> None:
    print(f"\n{STAGE}{name}", flush=True)
