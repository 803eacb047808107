"""The choices about a build that are not the recipe's."""

from dataclasses import dataclass, field
from pathlib import Path

from pipeline.build.inside.spec import Shard
from pipeline.plan.axes import PythonVersion


@dataclass(frozen=True)
class BuildOptions:
    out: Path = Path("dist")
    engine: str = "auto"
    cache: bool = True
    verbose: bool = False
    interpreters: dict[PythonVersion, Path] = field(default_factory=dict)
    """By version: the interpreters that the user named."""
    shard: Shard | None = None
    """Compile share K of N, counted from 1, and make no wheel."""
    from_shards: Path | None = None
