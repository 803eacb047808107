"""Do the work of `pipeline cache` and `pipeline cache clean`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pipeline.build.cache.contents import KINDS, delete_kinds, measure_kinds
from pipeline.cache import cache_dir
from pipeline.errors import UsageError, suggest


@dataclass(frozen=True)
class KindUsage:
    name: str
    description: str
    size: int


@dataclass(frozen=True)
class CacheUsage:
    """This says where the cache is, and how many bytes each kind of content takes."""

    path: Path
    kinds: tuple[KindUsage, ...]

    @property
    def size(self) -> int:
        return sum(kind.size for kind in self.kinds)

    @property
    def size_by_kind(self) -> dict[str, int]:
        return {kind.name: kind.size for kind in self.kinds}


@dataclass(frozen=True)
class CleanResult:
    before: CacheUsage
    after: CacheUsage

    @property
    def freed(self) -> int:
        return self.before.size - self.after.size

    @property
    def downloads_keep_files(self) -> bool:
        """Return whether some deleted files still take space, as hard links in `downloads`."""
        return self.after.size_by_kind["downloads"] > self.before.size_by_kind["downloads"]


def measure_cache() -> CacheUsage:
    sizes = measure_kinds()
    kinds = [KindUsage(name, kind.description, sizes[name]) for name, kind in KINDS.items()]
    return CacheUsage(cache_dir(), tuple(kinds))


def clean_cache(kinds: Sequence[str]) -> CleanResult:
    """Delete these kinds of content from the cache, or all of it if `kinds` is empty."""
    for kind in kinds:
        if kind not in KINDS:
            raise UsageError(f"the cache has no kind {kind!r}", suggest(kind, KINDS))
    before = measure_cache()
    delete_kinds(kinds or KINDS)
    return CleanResult(before, after=measure_cache())
