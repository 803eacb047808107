"""Find the releases and the wheels, local or published, that the arguments of `verify` name."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from pipeline.errors import UsageError
from pipeline.formatting import join_names
from pipeline.progress import Progress
from pipeline.wheel.filters import WheelFilter

if TYPE_CHECKING:
    from pipeline.download.links import Link
    from pipeline.download.published import WheelDownloader

# This needs an operator such as `==`. If a name alone matched, then a missing `dist` folder would
# be looked up on PyPI.
_REQUIREMENT = re.compile(r"\s*[\w.-]+(\[[^]]*\])?\s*([<>=]|[!~]=)[^/\\]*")


@dataclass(frozen=True)
class Inputs:
    """The arguments of `verify`, sorted by kind."""

    paths: Sequence[Path]
    """All local wheels and folders, including the releases, in the order that they were given."""
    releases: Sequence[Path]
    """The folders in `paths` that each hold one release."""
    published: Sequence[str]
    """Requirements such as `NAME==VERSION`, and URLs."""

    def local_wheels(self, wheel_filter: WheelFilter, *, include_releases: bool) -> list[Path]:
        """List the local wheels that pass the filter. Raise UsageError if it rejects them all."""
        wheels = []
        for path in self.paths:
            if path not in self.releases:
                wheels += _wheels_in(path)
            elif include_releases:
                wheels += _wheels_in_release(path)
        selected = [wheel for wheel in wheels if wheel_filter.accepts(wheel.name)]
        if wheels and not selected:
            raise _no_match_error(wheel.name for wheel in wheels)
        return selected


def parse_inputs(arguments: Sequence[str]) -> Inputs:
    paths = []
    published = []
    for argument in arguments:
        if _is_published(argument):
            published.append(argument)
            continue
        for path in _expand_pattern(argument):
            paths += _releases_in(path) or [path]
    releases = [path for path in paths if _is_release(path)]
    return Inputs(paths, releases, published)


class WheelFetcher:
    """Finds published wheels, and downloads them one at a time."""

    def __init__(self, wheel_filter: WheelFilter, progress: Progress) -> None:
        self._filter = wheel_filter
        self._progress = progress

    def find(self, names: Iterable[str], *, needs_gpu: bool) -> list[Link]:
        """List the wheels that these requirements and URLs name, and that pass the filter."""
        links = []
        for name in names:
            links += self._find_one(name, needs_gpu)
        return links

    def download(self, links: Sequence[Link]) -> Iterator[tuple[Path, str]]:
        """Yield each wheel's path and its URL without any login.

        Each file is deleted before the next one is downloaded.
        """
        if len(links) > 4:
            self._progress.step(
                f"{len(links)} wheels to check; use --platform and --python to select fewer"
            )
        for number, link in enumerate(links, 1):
            self._progress.step(f"fetching {link.file} ({number} of {len(links)})")
            with self._downloader.fetch(link) as path:
                yield path, link.display_url

    @cached_property
    def _downloader(self) -> WheelDownloader:
        # This import is slow, and local wheels do not need it.
        from pipeline.download.published import WheelDownloader

        return WheelDownloader(self._progress)

    def _find_one(self, name: str, needs_gpu: bool) -> list[Link]:
        available = self._downloader.find(name, self._filter)
        links = [
            link for link in available if self._filter.accepts(link.file, link.requires_python)
        ]
        if not links:
            raise _no_match_error(link.file for link in available)
        if needs_gpu and not self._filter.platforms:
            not_macos = [link for link in links if "-macosx_" not in link.file]
            if not_macos and not_macos != links:
                self._progress.step("leaving out the wheels for macOS, which has no CUDA")
                return not_macos
        return links


def _is_published(argument: str) -> bool:
    if "://" in argument:
        return True
    return bool(_REQUIREMENT.fullmatch(argument)) and not Path(argument).exists()


def _no_match_error(file_names: Iterable[str]) -> UsageError:
    fix = f"the wheels are {join_names(file_names, 12)}"
    return UsageError("no wheel is for that --platform and --python", fix)


def _expand_pattern(argument: str) -> list[Path]:
    """List the paths that an argument names.

    On Windows and in a workflow's input, no shell has expanded a `*` for us.
    """
    if Path(argument).exists():
        return [Path(argument)]
    if "*" not in argument:
        fix = None
        if re.fullmatch(r"[\w.-]+", argument) and not argument.endswith(".whl"):
            fix = (
                f"for a published package, give {argument}==VERSION, or '{argument}>0' for its"
                " newest version"
            )
        raise UsageError(f"{argument} is not there", fix)

    from glob import glob

    matches = glob(argument, recursive=True)  # noqa: PTH207 - the pattern may be absolute
    if not matches:
        fix = "build the wheels first, or correct the pattern"
        raise UsageError(f"no file matches {argument}", fix)
    return sorted(Path(match) for match in matches)


def _is_release(path: Path) -> bool:
    # A companion release has only the documents of an addition.
    patterns = ("manifest.json", "SHA256SUMS", "addition-*.manifest.json", "addition-*.SHA256SUMS")
    return any(file.is_file() for pattern in patterns for file in path.glob(pattern))


def _releases_in(path: Path) -> list[Path]:
    """List the releases in a folder that releases are published to. Other paths have none."""
    folder = path if path.name == "releases" else path / "releases"
    return sorted(child for child in folder.glob("*") if _is_release(child))


def _wheels_in_release(folder: Path) -> list[Path]:
    """Leave out the variants, which are copies of the other wheels."""
    # This import is slow, and checking a wheel does not need it.
    from pipeline.release.variants import has_variant_label

    return [wheel for wheel in _wheels_in(folder) if not has_variant_label(wheel.name)]


def _wheels_in(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    wheels = sorted(path.rglob("*.whl"))
    if not wheels:
        raise UsageError(f"{path} holds no wheel and no release")
    return wheels
