"""The two things that `pipeline diff` compares, each a wheel or a release."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from pipeline.errors import UsageError
from pipeline.gate.verify import verify_wheel
from pipeline.release.diff import WheelFile, compare_sets, compare_wheels
from pipeline.release.manifest import (
    MANIFEST,
    Change,
    Manifest,
    Release,
    Wheel,
    find_release,
)

Side = WheelFile | Manifest


def read_side(text: str, releases: Sequence[Release] | None) -> Side:
    path = Path(text)
    if releases is not None and not path.exists():
        return find_release(releases, text).manifest
    if not path.exists():
        raise UsageError(f"there is no {text}", "for a release's tag, give --from too")
    if path.is_dir():
        path /= MANIFEST
        if not path.exists():
            raise UsageError(f"{text} has no {MANIFEST}", "give a folder in DEST/releases")
    if path.suffix == ".json":
        return Manifest.read(path)
    report = verify_wheel(path)
    for finding in report.findings:
        if finding.rule == "archive" and finding.severity == "error":
            raise UsageError(f"{text} is damaged: {finding.message}", "download it again")
    return WheelFile(path.name, report.facts.size, report.compatibility)


def compare_sides(old: Side, new: Side) -> list[Change]:
    if isinstance(old, Manifest) and isinstance(new, Manifest):
        return compare_sets(old.wheels, new.wheels, new.omitted)
    before, after = _wheel(old, new), _wheel(new, old)
    # A recipe's own features cannot be read from a lone wheel.
    known = before.compatibility.features.keys() & after.compatibility.features.keys()
    return compare_wheels(_with_features(before, known), _with_features(after, known), after.file)


def _with_features(wheel: Wheel | WheelFile, names: set[str]) -> WheelFile:
    features = {name: wheel.compatibility.features[name] for name in names}
    return WheelFile(wheel.file, wheel.size, replace(wheel.compatibility, features=features))


def _wheel(side: Side, other: Side) -> Wheel | WheelFile:
    """Of a release, the wheel that is most like the other side."""
    if isinstance(side, WheelFile):
        return side
    assert isinstance(other, WheelFile)
    try:
        name, _, _, tags = parse_wheel_filename(other.file)
    except InvalidWheelFilename as error:
        raise UsageError(f"{other.file} is no wheel's name", "compare it with a wheel") from error

    def likeness(wheel: Wheel) -> tuple[bool, ...]:
        return (
            wheel.compatibility.cuda_major == other.compatibility.cuda_major,
            wheel.compatibility.has_device_code == other.compatibility.has_device_code,
            wheel.compatibility.requires == other.compatibility.requires,
            wheel.file.split("-")[-3] in {tag.interpreter for tag in tags},
        )

    alike = [
        wheel
        for wheel in side.wheels
        if wheel.distribution == name and any(t.platform.endswith(wheel.machine) for t in tags)
    ]
    if not alike:
        raise UsageError(f"{side.tag} has no wheel of {name} for the machine of {other.file}")
    return max(alike, key=likeness)
