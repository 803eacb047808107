"""Finish the sdist that a job has made, and check it against what the job compiled."""

import hashlib
import os
import tarfile
import zipfile
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from packaging.utils import parse_sdist_filename

from pipeline.build.inputs import Inputs
from pipeline.build.inside.files_read import read_notes
from pipeline.build.inside.spec import SDIST_FOLDER
from pipeline.build.sdist_archive import find_missing_files, hash_files, normalize_sdist
from pipeline.build.workspace import Workspace
from pipeline.errors import BuildError, RefusedWheelError
from pipeline.formatting import join_names
from pipeline.gate.names import path_matches
from pipeline.plan.expectation import SDIST_RULE
from pipeline.process import capture
from pipeline.progress import Progress
from pipeline.record import SdistRecord, WheelRecord, file_sha256
from pipeline.versions import public_version

_FILES_SHOWN = 10
MISSING_FILES_FIX = (
    "add them to the sdist, in MANIFEST.in or the backend's list of files; "
    f"or if it builds without them, waive them in allow, with rule: {SDIST_RULE} and their path"
)


def finish_sdist(
    inputs: Inputs, workspace: Workspace, wheels: Collection[WheelRecord], progress: Progress
) -> SdistRecord:
    """Put the sdist beside the finished wheels. Raise RefusedWheelError if it does not fit them."""
    [built] = (workspace.results / SDIST_FOLDER).iterdir()
    try:
        sdist = normalize_sdist(built, workspace.finished, inputs.epoch)
    except (ValueError, tarfile.TarError) as error:
        message = f"{built.name} is not a valid sdist: {error}"
        raise RefusedWheelError(message, "check the project's build backend") from None

    _, version = parse_sdist_filename(sdist.name)
    for wheel in wheels:
        if public_version(version) != public_version(wheel.version):
            raise RefusedWheelError(
                f"{sdist.name} has another version than {wheel.file}",
                "give the version to the project's backend, as with SETUPTOOLS_SCM_PRETEND_VERSION "
                "in env, and not only in the recipe's version",
            )

    _require_uncommitted_changes(sdist, inputs.package)
    files_read, unknown = read_notes(workspace.results)
    if not files_read and any(_has_library(workspace.finished / wheel.file) for wheel in wheels):
        progress.warn(
            f"unchecked: whether {sdist.name} has the sources. No compile was seen, as happens if "
            "the build runs its compiler by a full path"
        )
    if unknown:
        names = join_names(sorted(unknown))
        progress.warn(f"unchecked: whether {sdist.name} has the headers of {names}")
    compiled = _hash_compiled_files(inputs, files_read)
    missing = find_missing_files(sdist, compiled)
    if missing:
        message = describe_missing_files(sdist.name, inputs.job.id, missing)
        raise RefusedWheelError(message, MISSING_FILES_FIX)
    size = sdist.stat().st_size
    return SdistRecord(file=sdist.name, sha256=file_sha256(sdist), size=size, compiled=compiled)


def _has_library(wheel: Path) -> bool:
    with zipfile.ZipFile(wheel) as archive:
        return any({".so", ".dylib"} & set(Path(name).suffixes) for name in archive.namelist())


def _require_uncommitted_changes(sdist: Path, package: Path) -> None:
    """meson-python packs git's HEAD, and so leaves out the recipe's patches."""
    for name, sha256 in hash_files(sdist, lambda name: (package / name).is_file()).items():
        # Backends also rewrite files on purpose, such as setup.cfg. Those differ from git too.
        if file_sha256(package / name) != sha256 and _committed_sha256(package, name) == sha256:
            raise RefusedWheelError(
                f"{sdist.name} has {name} as it is in git, but the wheels have a change to it",
                "this backend packs only what is committed; commit that, or remove release.sdist",
            )


def _committed_sha256(package: Path, name: str) -> str | None:
    try:
        content = capture("git", "show", f"HEAD:./{name}", cwd=package)
    except BuildError:
        return None  # The file is new, or there is no repository.
    return hashlib.sha256(content.encode(errors="surrogateescape")).hexdigest()


def describe_missing_files(sdist: str, job_id: str, missing: Sequence[str]) -> str:
    count = "1 file" if len(missing) == 1 else f"{len(missing)} files"
    heading = f"{sdist} lacks {count} that {job_id} compiled, or has other content there:"
    lines = [heading, *missing[:_FILES_SHOWN]]
    if len(missing) > _FILES_SHOWN:
        lines.append(f"and {len(missing) - _FILES_SHOWN} more")
    return "\n".join(lines)


def _hash_compiled_files(inputs: Inputs, files_read: Iterable[str]) -> dict[str, str]:
    """Keep the files of the snapshot. The others are generated, or belong to a toolkit."""
    waivers = [waiver for waiver in inputs.job.settings.allow if waiver.rule == SDIST_RULE]
    waived = [pattern for waiver in waivers for pattern in waiver.path or ["*"]]
    compiled = {}
    for name in sorted(files_read):
        path = Path(os.path.normpath(inputs.package / name))
        is_source = path.is_relative_to(inputs.source.root) and path.is_file()
        if is_source and not any(path_matches(name, pattern) for pattern in waived):
            compiled[name] = file_sha256(path)
    return compiled
