"""Define what the host tells the build steps. `results.py` defines what the steps report back.

The host writes a `Spec` to spec.json, and every engine's steps read that same file.
"""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from .repair.rules import RepairRules
from .version_rules import VersionRule

STAGE = "::pipeline stage:: "
"""A line of output that starts with this prefix tells the host that a new stage begins."""

FOR_SCCACHE = "PIPELINE_FOR_SCCACHE_"
"""The prefix of a remote cache store's variables. sccache gets them, and the project does not."""

SDIST_FOLDER = "sdist"
"""The build leaves the project's sdist in this folder of the results."""

NEEDS_FOLDER = "needs"
"""This folder of the results has other parts' wheels, and constraints such as `3.12.txt`."""


@dataclass(frozen=True)
class Shard:
    """One share of a job's kernels. `--shard 1/4` is number 1 of a total of 4."""

    number: int
    total: int


@dataclass(frozen=True)
class CmakeSpec:
    """The recipe's `cmake` block, with its placeholders filled in."""

    source_dir: str
    target: list[str]
    defines: dict[str, str]
    unset: list[str]
    stage: dict[str, str]
    """Maps a glob in the build tree to the source folder that its matches are copied to."""


@dataclass(frozen=True)
class PythonSpec:
    """The settings that can differ between the Python versions of one job."""

    interpreter: str | None
    """The Python that the engine will use. None if that is not known in advance."""
    env: dict[str, str]
    paths: dict[str, list[str]]
    """The folders to put first in search-path variables, such as PATH."""
    flags: dict[str, str]
    """The flags to append to variables, such as CMAKE_ARGS."""
    site_packages: list[str]
    """The folders of supplied packages, such as torch, that the build can import."""
    repair: RepairRules

    # These four come from the project's [tool.cibuildwheel] table.
    project_environment: list[str]
    """Shell assignments, such as `NAME=$(command)`."""
    project_before_all: str
    project_before_build: str
    config_settings: dict[str, str | list[str]]
    """The recipe's `config-settings` are merged into these."""


@dataclass(frozen=True)
class Spec:
    """The description of one job's build. Its paths are those that the build sees."""

    repo: str
    """The folder in which the recipe's hooks run."""
    source: str
    package: str
    scratch: str
    results: str
    """The folder for the build's reports: a `WheelResult` for each wheel, and the compile times."""
    uv: str

    pythons: dict[str, PythonSpec]
    env: dict[str, str]
    """The recipe's `env`."""
    before_all: list[str]
    before_build: list[str]
    cmake: CmakeSpec | None
    cmake_block_options: dict[str, str]
    """The values that CMake must end with in the `cmake` block, by variable."""
    cmake_backend_options: dict[str, str]
    """The same for a CMake that the project's backend runs."""
    build_requires: list[str]
    isolation: bool
    version: str | None
    """None if only the project's backend knows the version."""
    version_rules: list[VersionRule]
    local_version: str | None
    platform_tag: str
    builds_sdist: bool

    cubin_archs: list[str]
    """The recipe's archs as nvcc spells them, such as `90` or `90a`. Empty outside a CUDA job."""
    ptx_archs: list[str]
    force_archs: bool
    stand_in_archs: list[list[str]] | None
    """The cubin and PTX archs that torch is given, if it would reject the recipe's own."""
    nvcc_host: str | None
    """The host compiler that nvcc must use."""
    nvcc_host_links: bool
    share_across_pythons: bool
    cache_is_on: bool
    sccache: str | None
    sccache_env: dict[str, str]
    sccache_only: list[str]
    """The names of the user's variables that sccache gets, and that no compiler may get."""
    has_remote_store: bool
    selected_shard: Shard | None
    """The share of the kernels to compile. None compiles them all."""

    def write(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self), indent=1), encoding="utf-8")

    @classmethod
    def read(cls, path: Path) -> Spec:
        fields = json.loads(path.read_bytes())
        for version, python in fields["pythons"].items():
            python["repair"] = RepairRules(**python["repair"])
            fields["pythons"][version] = PythonSpec(**python)
        fields["version_rules"] = [VersionRule(**rule) for rule in fields["version_rules"]]
        if fields["cmake"]:
            fields["cmake"] = CmakeSpec(**fields["cmake"])
        if fields["selected_shard"]:
            fields["selected_shard"] = Shard(**fields["selected_shard"])
        return cls(**fields)

    @property
    def venv(self) -> Path:
        """Every Python uses this one path, so the compile cache sees the same include paths."""
        return Path(self.scratch, "venv")

    @property
    def build_dir(self) -> Path:
        return Path(self.scratch, "build")


def announce_stage(name: str) -> None:
    print(f"\n{STAGE}{name}", flush=True)
