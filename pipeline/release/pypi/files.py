"""List a release's files for PyPI, and check each against PyPI's rules and what PyPI has."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from packaging.requirements import Requirement

from pipeline.errors import PipelineError, ReleaseError
from pipeline.formatting import format_size
from pipeline.progress import Progress
from pipeline.recipe.pypi import PyPI, PyPISwitchedOn
from pipeline.release.manifest import Manifest
from pipeline.release.pypi.before_build import NEW_VERSION_FIX, describe_closed
from pipeline.release.pypi.server import Server, closed_versions, parse_file_name


@dataclass(frozen=True)
class PyPIFile:
    name: str
    sha256: str
    size: int
    goes_last: bool
    """Whether it belongs to a meta package. Users get the new version when that one appears."""
    requires: tuple[str, ...] = ()


def list_files(manifest: Manifest) -> list[PyPIFile]:
    """List the files in the order of upload. Wheels come first, so that pip starts no compile."""
    pure_jobs = {wheel.job for wheel in manifest.wheels if wheel.is_pure}
    files = []
    for wheel in manifest.wheels:
        if wheel.pypi:
            requires = wheel.compatibility.requires
            files.append(PyPIFile(wheel.file, wheel.sha256, wheel.size, wheel.is_pure, requires))
    for sdist in manifest.sdists:
        if sdist.pypi:
            files.append(PyPIFile(sdist.file, sdist.sha256, sdist.size, sdist.job in pure_jobs))
    return sorted(files, key=lambda file: file.goes_last)


def check_before_publishing(manifest: Manifest, settings: PyPI, progress: Progress) -> None:
    """Raise ReleaseError if PyPI would refuse a file. After publishing, it is too late to stop."""
    files = list_files(manifest)
    require_acceptable(files, settings, progress)
    server = Server(settings)
    try:
        find_files_to_upload(files, server)
    except ReleaseError:
        raise
    except PipelineError as error:
        progress.warn(f"unchecked: whether {server.name} takes these files: {error.message}")


def require_acceptable(files: Sequence[PyPIFile], settings: PyPI, progress: Progress) -> None:
    """Raise ReleaseError for a file that breaks one of PyPI's fixed rules."""
    for file in files:
        for message, fix in _find_problems(file):
            raise ReleaseError(message, f"{fix}; or leave the file out in release.pypi")
        if file.size <= settings.max_size:
            continue
        sizes = f"{format_size(file.size)}, and the limit is {format_size(settings.max_size)}"
        message = f"{file.name} is too large for PyPI: it has {sizes}"
        fix = "if PyPI has raised your project's limit, set release.pypi.max-size"
        if not isinstance(settings, PyPISwitchedOn):
            raise ReleaseError(message, f"build for fewer archs, or set repair.strip; {fix}")
        progress.warn(f"{message}; {fix}")


def _find_problems(file: PyPIFile) -> Iterator[tuple[str, str]]:
    _, version = parse_file_name(file.name)
    if version.local:
        fix = "make the project's backend give a version with no +"
        yield f"PyPI refuses the local version of {file.name}", fix
    if "-linux_" in file.name:
        yield f"PyPI refuses the plain linux tag of {file.name}", "build in a manylinux image"
    for text in file.requires:
        requirement = Requirement(text)
        if requirement.url:
            message = f"PyPI refuses {file.name}, because it requires {requirement.name} by a URL"
            yield message, "replace that requirement, with requires.remove and requires.add"


def find_files_to_upload(files: Sequence[PyPIFile], server: Server) -> list[PyPIFile]:
    """Drop the files that the server has. Raise ReleaseError if it would refuse one of the rest."""
    lacking = []
    for file in files:
        name, version = parse_file_name(file.name)
        uploaded = [each for each in server.files_of(name) if each.version == version]
        is_sdist = not file.name.endswith(".whl")
        rivals = [
            each for each in uploaded if each.name == file.name or (is_sdist and each.is_sdist)
        ]
        if any(each.name == file.name and each.sha256 == file.sha256 for each in rivals):
            continue
        if rivals:
            difference = "with other bytes" if rivals[0].sha256 else "and gives no SHA-256 for it"
            message = f"{server.name} already has {rivals[0].name}, {difference}"
            raise ReleaseError(message, NEW_VERSION_FIX)
        if closed_versions(uploaded):
            raise ReleaseError(describe_closed(name, version, server), NEW_VERSION_FIX)
        lacking.append(file)
    return lacking
