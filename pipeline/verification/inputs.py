"""Turn the words given to `verify` into release folders and wheels, local or published."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from pipeline.errors import UsageError
from pipeline.gate.findings import listed
from pipeline.progress import Progress
from pipeline.wheel.filters import WheelFilter

if TYPE_CHECKING:
    from pipeline.download.links import Link
    from pipeline.download.published import WheelDownloader

# A bare name stays a path, or a missing folder `dist` would be looked for on PyPI.
_REQUIREMENT = re.compile(r"\s*[\w.-]+(\[[^]]*\])?\s*([<>=]|[!~]=)[^/\\]*")


class LocalWheel(NamedTuple):
    path: Path
    url: str | None = None
    """Where it was published, with no login."""


class Inputs:
    def __init__(self, words: Sequence[str], progress: Progress) -> None:
        self._progress = progress
        self._published_names: list[str] = []
        self._paths: list[Path] = []
        for word in words:
            if "://" in word or (_REQUIREMENT.fullmatch(word) and not Path(word).exists()):
                self._published_names.append(word)
                continue
            for path in _expand(word):
                self._paths += _releases_in(path) or [path]
        self.releases = list(filter(_is_release, self._paths))

    def wheels(
        self, wheel_filter: WheelFilter, *, of_releases: bool, for_a_gpu: bool
    ) -> Iterator[LocalWheel]:
        """Find them all now. Each download is made when its turn comes, and deleted after it."""
        places = [path for path in self._paths if of_releases or path not in self.releases]
        paths = [wheel for place in places for wheel in _wheels_in(place)]
        kept = [path for path in paths if wheel_filter.admits(path.name)]
        if paths and not kept:
            raise _none_fits(path.name for path in paths)
        links = []
        for name in self._published_names:
            links += self._links(name, wheel_filter, for_a_gpu)
        return self._fetch(kept, links)

    @cached_property
    def _published(self) -> WheelDownloader:
        from pipeline.download.published import WheelDownloader

        return WheelDownloader(self._progress)

    def _links(self, name: str, wheel_filter: WheelFilter, for_a_gpu: bool) -> list[Link]:
        found = self._published.find(name, wheel_filter)
        links = [link for link in found if wheel_filter.admits(link.file, link.requires_python)]
        if not links:
            raise _none_fits(link.file for link in found)
        with_cuda = [link for link in links if "-macosx_" not in link.file]
        if for_a_gpu and with_cuda and with_cuda != links and not wheel_filter.platforms:
            self._progress.step("leaving out the wheels for macOS, which has no CUDA")
            return with_cuda
        return links

    def _fetch(self, paths: list[Path], links: list[Link]) -> Iterator[LocalWheel]:
        yield from map(LocalWheel, paths)
        if len(links) > 4:
            self._progress.step(f"{len(links)} wheels to check; --platform and --python take fewer")
        for number, link in enumerate(links, 1):
            self._progress.step(f"fetching {link.file} ({number} of {len(links)})")
            with self._published.fetch(link) as path:
                yield LocalWheel(path, link.display_url)


def _none_fits(files: Iterable[str]) -> UsageError:
    fix = f"the wheels are {listed(files, 12)}"
    return UsageError("no wheel is for that --platform and --python", fix)


def _expand(word: str) -> list[Path]:
    """A pattern that no shell has expanded, as on Windows or in a workflow's input."""
    if Path(word).exists():
        return [Path(word)]
    if "*" not in word:
        is_a_name = re.fullmatch(r"[\w.-]+", word) and not word.endswith(".whl")
        fix = f"for a published package, give {word}==VERSION, or '{word}>0' for its newest"
        raise UsageError(f"{word} is not there", fix if is_a_name else None)
    from glob import glob

    if found := glob(word, recursive=True):  # noqa: PTH207 - the pattern may be absolute
        return sorted(map(Path, found))
    raise UsageError(f"no file matches {word}", "build the wheels first, or correct the pattern")


def _is_release(path: Path) -> bool:
    return any((path / name).is_file() for name in ("manifest.json", "SHA256SUMS"))


def _releases_in(path: Path) -> list[Path]:
    """A release's destination stands for the releases in it."""
    folder = path if path.name == "releases" else path / "releases"
    return sorted(filter(_is_release, folder.glob("*")))


def _wheels_in(path: Path) -> list[Path]:
    found = sorted(path.rglob("*.whl")) if path.is_dir() else [path]
    if not found:
        raise UsageError(f"{path} holds no wheel and no release")
    return found
