"""Finish the file of debug symbols that `repair.strip` makes for a wheel, and say what it lacks."""

import zipfile
from pathlib import Path

from pipeline.build.inside.results import RepairReport, StripOutcome
from pipeline.machine.resources import usable_cores
from pipeline.plan.axes import Flavor
from pipeline.plan.job import Job
from pipeline.progress import Progress
from pipeline.record import DebugSymbols, file_sha256, symbols_path
from pipeline.wheel.rewrite import read_blocks
from pipeline.wheel.zip_writer import ZipMember, write_zip

_SEE_DOCS = "see Stripping in docs/reference/repair.md"
_WARNINGS = {
    StripOutcome.NAMES_ONLY: "the debug symbols have function names but no source lines for {}; "
    f"to get lines, compile with -g ({_SEE_DOCS})",
    StripOutcome.ALREADY_STRIPPED: "there are no debug symbols for {}, which the project's build "
    f"had already stripped; to keep them, turn that off ({_SEE_DOCS})",
    StripOutcome.UNSAFE: "repair.strip did not strip {}, because objcopy would cause damage; "
    "this can happen when the project's build runs patchelf, or appends data to a binary",
}


def compress_symbols(archive: Path, wheel: Path, epoch: int) -> None:
    """Compress repair's archive of symbols into the file beside `wheel`, and delete the archive."""
    with zipfile.ZipFile(archive) as source, symbols_path(wheel).open("wb") as target:
        members = [
            ZipMember(info.filename, info.file_size, read_blocks(source, info))
            for info in source.infolist()
        ]
        write_zip(target, members, epoch, usable_cores())
    archive.unlink()


def symbols_record(wheel: Path) -> DebugSymbols | None:
    """Return the build record's entry for the symbols beside a stamped wheel, if it has any."""
    path = symbols_path(wheel)
    if not path.exists():
        return None
    return DebugSymbols(sha256=file_sha256(path), size=path.stat().st_size)


def warn_of_missing_symbols(job: Job, report: RepairReport, progress: Progress) -> None:
    """Name the project's own binaries for which `repair.strip` did less than the user expects."""
    if job.settings.repair.strip and job.flavor is Flavor.MACOS:
        progress.step("  repair.strip is only for Linux, so this wheel is not stripped")
    for outcome, warning in _WARNINGS.items():
        names = [name for name, found in report.stripped.items() if found is outcome]
        if names:
            others = f" (and {len(names) - 1} more)" if len(names) > 1 else ""
            progress.warn(warning.format(names[0] + others))
