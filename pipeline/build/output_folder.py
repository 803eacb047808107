"""Manage the `--out` folder. It holds only wheels that have passed the gate and their tests."""

import shutil
from pathlib import Path

from pipeline.plan.job import Job
from pipeline.plan.release_date import ReleaseDate
from pipeline.record import (
    SUFFIX,
    WheelRecord,
    download_copy_path,
    read_records,
    symbols_path,
    variants_folder,
    write_record,
)


def remove_stale_wheels(out: Path, recipe: str, job: Job, release_date: ReleaseDate) -> None:
    """Remove the wheels that this build will replace, so that a failed build leaves no old one."""
    for wheel, record in read_records(out / recipe / job.id, recipe).items():
        same_python = any(python in job.python for python in record.pythons)
        other_release = ReleaseDate(record.date, record.build) != release_date
        if same_python or other_release:
            wheel.unlink()
            shutil.rmtree(variants_folder(wheel), ignore_errors=True)
            Path(f"{wheel}{SUFFIX}").unlink()
            symbols_path(wheel).unlink(missing_ok=True)
            download_copy_path(wheel).unlink(missing_ok=True)
            if record.sdist:
                wheel.with_name(record.sdist.file).unlink(missing_ok=True)


def create_output_folder(out: Path) -> None:
    """Create the folder if it is missing, and make git ignore it."""
    if not out.exists():
        out.mkdir(parents=True, exist_ok=True)
        (out / ".gitignore").write_text("*\n", encoding="utf-8")


def add_wheel(out: Path, wheel: Path, record: WheelRecord) -> Path:
    """Copy the wheel, its record, symbols and sdist into the folder. Return its new path."""
    create_output_folder(out)
    target = out / record.recipe / record.job / wheel.name
    target.parent.mkdir(parents=True, exist_ok=True)
    # The wheel gets its name last, so it is never seen half copied or without the other files.
    partial = target.with_name(f".{target.name}.copying")
    try:
        shutil.copyfile(wheel, partial)
        symbols_path(target).unlink(missing_ok=True)
        if record.debug_symbols:
            shutil.copyfile(symbols_path(wheel), symbols_path(target))
        if record.sdist:
            shutil.copyfile(wheel.with_name(record.sdist.file), target.with_name(record.sdist.file))
        write_record(target, record)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
    return target
