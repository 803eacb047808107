"""Find the wheels of the other parts that a job's build and tests install."""

import shutil
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from packaging.utils import parse_wheel_filename

from pipeline.build.inside.spec import NEEDS_FOLDER
from pipeline.errors import BuildError
from pipeline.plan.axes import PythonVersion
from pipeline.plan.job import Job, Plan
from pipeline.wheel.read import read_wheel

NeededWheels = Mapping[PythonVersion, Sequence[Path]]
"""For each of a job's Pythons, one wheel of each job that it needs."""


def published_folder(out: Path, recipe: str) -> Path:
    """Return the folder for wheels that are downloaded from a release. Each job has one in it."""
    return out / recipe / "published"


def find_needed_wheels(plan: Plan, job: Job, out: Path) -> NeededWheels:
    """Raise BuildError if `out` lacks one."""
    needed = {}
    for python in job.python:
        needed[python] = [_find_wheel(plan, job, other, python, out) for other in job.needs]
    return needed


def _find_wheel(plan: Plan, job: Job, other_id: str, python: PythonVersion, out: Path) -> Path:
    name = plan.recipe.name
    folders = [out / name / other_id]
    fix = f"build that first: pipeline build {plan.file.path} --job {other_id}"
    if job.is_addition:
        folders.insert(0, published_folder(out, name) / other_id)
        fix += "; or if it is published, get it with pipeline download"
    for folder in folders:
        for wheel in sorted(folder.glob("*.whl")):
            if python.can_install(wheel.name):
                return wheel.resolve()
    message = f"{job.id} needs the wheel of {other_id} for Python {python}, which {out} lacks"
    raise BuildError(message, fix)


def constraints_text(wheels: Iterable[Path]) -> str:
    """Return constraints that make uv take these very files, if something requires them."""
    lines = []
    for wheel in wheels:
        name, _, _, _ = parse_wheel_filename(wheel.name)
        lines.append(f"{name} @ {wheel.as_uri()}\n")
    return "".join(lines)


def copy_for_build(needed: NeededWheels, results: Path) -> None:
    """Put the wheels and each Python's constraints into a folder that every engine can read."""
    for python, wheels in needed.items():
        copies = [results / NEEDS_FOLDER / wheel.name for wheel in wheels]
        for wheel, copy in zip(wheels, copies, strict=True):
            copy.parent.mkdir(exist_ok=True)
            if not copy.exists():
                shutil.copyfile(wheel, copy)
        if copies:
            path = results / NEEDS_FOLDER / f"{python}.txt"
            path.write_text(constraints_text(copies), encoding="utf-8")


def find_symbols_from_parts(wheel: Path, needed: Collection[Path]) -> tuple[str, ...]:
    """List the wheel's undefined symbols that a library in one of the `needed` wheels exports."""
    if not needed:
        return ()
    imports = {symbol for binary in read_wheel(wheel).binaries for symbol in binary.imports}
    found: set[str] = set()
    for other in needed:
        for binary in read_wheel(other).binaries:
            found |= imports.intersection(binary.exports.split("\n"))
    return tuple(sorted(found))
