"""The `--out` folder, which holds passing wheels and no others."""

import shutil
from pathlib import Path

from pipeline.plan.job import Job
from pipeline.plan.release_date import ReleaseDate
from pipeline.record import SUFFIX, WheelRecord, read_records, write_record


def clear_stale(out: Path, recipe: str, job: Job, release_date: ReleaseDate) -> None:
    """Remove the wheels that this build is to replace, so that none outlives its failure."""
    for wheel, record in read_records(out / recipe / job.id, recipe).items():
        if (
            set(record.pythons) & set(job.python)
            or ReleaseDate(record.date, record.build) != release_date
        ):
            wheel.unlink()
            Path(f"{wheel}{SUFFIX}").unlink()


def make_out(out: Path) -> None:
    if not out.exists():
        out.mkdir(parents=True, exist_ok=True)
        (out / ".gitignore").write_text("*\n", encoding="utf-8")


def land(out: Path, wheel: Path, record: WheelRecord) -> Path:
    make_out(out)
    target = out / record.recipe / record.job / wheel.name
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{target.name}.copying")
    try:
        shutil.copyfile(wheel, partial)
        write_record(target, record)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
    return target
