"""Turn NAME==VERSION or a URL into wheels on this machine."""

import hashlib
import tempfile
import time
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from pipeline.download.client import Client, blocks, local_path, shown, split
from pipeline.download.links import Link, find_links, link_to
from pipeline.download.pip_settings import read_pip_settings
from pipeline.errors import PipelineError, UsageError
from pipeline.progress import Progress
from pipeline.wheel.filters import WheelFilter

_LARGEST_WHEEL = 16 << 30
_SECONDS_BETWEEN_REPORTS = 5
_ALGORITHMS = ("sha256", "sha512", "sha384", "sha224", "sha1", "md5")


class Published:
    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._settings = read_pip_settings()
        self._client = Client(self._settings)

    def find(self, text: str, wheel_filter: WheelFilter) -> list[Link]:
        """`text` is a wheel's URL, or a requirement such as `name==1.0` or `name @ URL`."""
        if text.lower().startswith(("http://", "https://", "file://")):
            return [_link_at(text)]
        try:
            wanted = Requirement(text)
        except InvalidRequirement:
            message = f"{shown(text) if '://' in text else text} is no file, URL or requirement"
            raise UsageError(message, "give a wheel, its https URL, or NAME==VERSION") from None
        if wanted.url:
            return [_link_at(wanted.url)]
        self._progress.step(f"looking for the wheels of {wanted}")
        return find_links(wanted, wheel_filter, self._settings, self._client, self._progress)

    @contextmanager
    def fetch(self, link: Link) -> Iterator[Path]:
        """A download lasts as long as the block, so that one wheel at a time takes up the disk."""
        if link.yanked:
            self._progress.warn(f"{link.file} is yanked")
        with tempfile.TemporaryDirectory(prefix="pipeline-") as folder:
            if split(link.url).scheme == "file":
                path = local_path(link.url)
            else:
                path = Path(folder, link.file)
                self._download(link, path)
            _check_digest(link, path)
            if not zipfile.is_zipfile(path):
                fix = "open it in a browser: it may be a page that asks for a login"
                raise PipelineError(f"{link.shown_url} gives something that is no wheel", fix)
            yield path

    def _download(self, link: Link, path: Path) -> None:
        reported = time.monotonic()
        with self._client.get(link.url) as response, path.open("wb") as file:
            length = response.headers.get("Content-Length", "")
            of_all = f" of {int(length) / 1e6:,.0f}" if length.isdecimal() else ""
            for block in blocks(response, _LARGEST_WHEEL):
                file.write(block)
                if time.monotonic() - reported >= _SECONDS_BETWEEN_REPORTS:
                    self._progress.step(f"  {file.tell() / 1e6:,.0f}{of_all} MB")
                    reported = time.monotonic()


def _link_at(url: str) -> Link:
    if link := link_to(url):
        return link
    fix = "give a wheel's own address; for an index, set PIP_INDEX_URL and give NAME==VERSION"
    raise UsageError(f"{shown(url)} does not end in a wheel's name", fix)


def _check_digest(link: Link, path: Path) -> None:
    algorithm = next((name for name in _ALGORITHMS if name in link.digests), None)
    if algorithm is None:
        return
    with path.open("rb") as file:
        found = hashlib.file_digest(file, algorithm).hexdigest()
    if found != link.digests[algorithm].lower():
        raise PipelineError(
            f"{link.shown_url} is not the file that its link describes:\n"
            f"its {algorithm} is {found}, and the link says {link.digests[algorithm]!r}",
            "try again; if the same happens, tell its maintainers",
        )
