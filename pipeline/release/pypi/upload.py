"""Run `pipeline upload`: copy a published release's files to PyPI, unless PyPI has them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from pipeline.cache import scratch_folder
from pipeline.doctor.redact import redact
from pipeline.errors import BuildError, ReleaseError, UsageError
from pipeline.formatting import format_size
from pipeline.progress import Progress
from pipeline.recipe.model import Recipe
from pipeline.release.fetch import choose_release, fetch_file
from pipeline.release.pypi.files import (
    PyPIFile,
    find_files_to_upload,
    list_files,
    require_acceptable,
)
from pipeline.release.pypi.server import Server
from pipeline.release.stores.store import Store
from pipeline.supply.packages import run_uv


@dataclass(frozen=True)
class UploadOptions:
    recipe: Recipe
    store: Store
    tag: str | None
    """None means the newest release."""
    stage: Path | None
    """A folder to write the files to, instead of uploading them."""
    dry_run: bool


@dataclass(frozen=True)
class UploadResult:
    tag: str
    server: str
    files: Sequence[str]
    """The files that PyPI lacked, in the order of upload."""
    already_there: Sequence[str]


def upload(
    options: UploadOptions, progress: Progress, confirm: Callable[[str], None]
) -> UploadResult:
    settings = options.recipe.release.pypi
    if settings is None:
        raise UsageError("the recipe sends nothing to PyPI", "set release.pypi, and make a release")
    if options.stage and options.stage.exists() and any(options.stage.iterdir()):
        raise UsageError(f"{options.stage} is not empty", "give --stage a new folder")
    release = choose_release(options.store, options.recipe.name, options.tag)
    tag = release.manifest.tag
    files = list_files(release.manifest)
    if not files:
        progress.warn(f"{tag} was not made for PyPI, so it has nothing to upload")

    server = Server(settings)
    lacking = find_files_to_upload(files, server)
    for file in lacking:
        if file.name in release.yanked:
            message = f"{file.name} is yanked, so the rest of {tag} is not uploaded"
            raise ReleaseError(message, "make a new release, or run pipeline yank --undo")
    require_acceptable(lacking, settings, progress)
    for file in lacking:
        progress.step(f"  {file.name}  {format_size(file.size)}")

    if lacking and not options.dry_run:
        if options.stage:
            _fetch(lacking, options.store, tag, options.stage)
        else:
            confirm(f"Upload these files to {server.name}? That cannot be undone.")
            with scratch_folder("snapshots") as folder:
                # Get them all first. A damaged file must not stop the upload halfway.
                paths = _fetch(lacking, options.store, tag, folder)
                _send(paths, settings.upload_url, progress)
    already_there = [file.name for file in files if file not in lacking]
    return UploadResult(tag, server.name, [file.name for file in lacking], already_there)


def _fetch(files: Sequence[PyPIFile], store: Store, tag: str, folder: Path) -> list[Path]:
    paths = []
    for file in files:
        path = folder / ("last" if file.goes_last else "first") / file.name
        fetch_file(store, tag, file.sha256, path)
        paths.append(path)
    return paths


def _send(paths: Sequence[Path], url: str, progress: Progress) -> None:
    """Upload one file at a time, because uv would sort them by name."""
    for done, path in enumerate(paths):
        progress.step(f"uploading {path.name}")
        try:
            run_uv("publish", "--no-config", "--publish-url", f"{url}/", path)
        except BuildError as error:
            raise ReleaseError(
                f"the upload stopped after {done} of {len(paths)} files: {redact(error.message)}",
                "check the token in UV_PUBLISH_TOKEN and the message above, then run this again; "
                "it skips the files that have arrived",
            ) from None
        path.unlink()
