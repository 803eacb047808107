"""Read which files PyPI already has."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cached_property
from urllib.parse import urlsplit

from packaging.utils import parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

from pipeline.download.client import Client, NotAvailableError
from pipeline.download.links import read_project_page
from pipeline.download.pip_settings import read_pip_settings
from pipeline.recipe.pypi import PyPI

OPEN_DAYS = 14
"""PyPI takes files for a version only this long after the version's first upload."""


@dataclass(frozen=True)
class UploadedFile:
    name: str
    version: Version
    sha256: str | None
    time: datetime | None
    """When it was uploaded. Only some servers say that."""

    @property
    def is_sdist(self) -> bool:
        return not self.name.endswith(".whl")


def parse_file_name(name: str) -> tuple[str, Version]:
    """Return a wheel's or an sdist's distribution and version. Raise ValueError for other files."""
    if name.endswith(".whl"):
        return parse_wheel_filename(name)[:2]
    return parse_sdist_filename(name)


def closed_versions(files: Iterable[UploadedFile]) -> set[Version]:
    """List the versions that take no more files."""
    limit = datetime.now(UTC) - timedelta(days=OPEN_DAYS)
    return {file.version for file in files if file.time and file.time < limit}


class Server:
    """PyPI, or the server that the recipe names. Each project's page is read once."""

    def __init__(self, settings: PyPI) -> None:
        self._index_url = settings.index_url
        self._files: dict[str, list[UploadedFile]] = {}
        host = urlsplit(settings.index_url).netloc
        self.name = "PyPI" if host == "pypi.org" else host

    @cached_property
    def _client(self) -> Client:
        return Client(read_pip_settings())

    def files_of(self, distribution: str) -> list[UploadedFile]:
        """List every version's files. Raise PipelineError if the server cannot be asked."""
        if distribution not in self._files:
            self._files[distribution] = self._read(distribution)
        return self._files[distribution]

    def _read(self, distribution: str) -> list[UploadedFile]:
        try:
            packages = read_project_page(f"{self._index_url}/{distribution}/", self._client)
        except NotAvailableError as error:
            if error.needs_login:
                raise
            return []  # The first upload creates the project.
        files = []
        for package in packages:
            try:
                _, version = parse_file_name(package.filename)
            except ValueError:
                continue  # An old project also has eggs and installers.
            time = package.upload_time
            time = time.replace(tzinfo=time.tzinfo or UTC) if time else None
            files.append(
                UploadedFile(package.filename, version, package.digests.get("sha256"), time)
            )
        return files
