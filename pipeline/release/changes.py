"""List what changed between two wheels, or two sets of wheels, and mark the losses.

The text of each change is stored in manifests and in release notes.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from packaging.version import Version

from pipeline.compatibility import UNSUPPORTED, Compatibility, GpuSupport
from pipeline.cuda.arch import Capability
from pipeline.cuda.coverage import Verdict
from pipeline.cuda.drivers import format_driver
from pipeline.cuda.gpus import describe_gpu
from pipeline.formatting import format_size
from pipeline.release.manifest import Change, ChangeKind, Wheel


@dataclass(frozen=True)
class WheelFile:
    """The facts that a comparison needs about a wheel that is not part of a release."""

    file: str
    size: int
    compatibility: Compatibility


def compare_wheels(old: Wheel | WheelFile, new: Wheel | WheelFile, subject: str) -> list[Change]:
    """List what differs between two wheels. `subject` names the wheels in each change."""
    before, after = old.compatibility, new.compatibility
    changes = [*_gpu_changes(before, after, subject), *_feature_changes(before, after, subject)]

    def add(kind: ChangeKind, texts: Iterable[str]) -> None:
        changes.extend(Change(subject=subject, kind=kind, text=text) for text in texts)

    old_driver, new_driver = _driver_text(before.min_driver), _driver_text(after.min_driver)
    add(ChangeKind.ARCH, _removed_and_added(_targets(before), _targets(after)))
    add(ChangeKind.DRIVER, _minimum_change(old_driver, new_driver))
    add(ChangeKind.GLIBC, _minimum_change(before.glibc, after.glibc))
    add(ChangeKind.PYTHON, _minimum_change(before.requires_python, after.requires_python))
    add(ChangeKind.DRIVER, _driver_changes_by_gpu(before, after))
    add(ChangeKind.REQUIREMENT, _removed_and_added(before.requires, after.requires))
    add(ChangeKind.SIZE, _size_change(old.size, new.size))
    return changes


def _gpu_changes(old: Compatibility, new: Compatibility, subject: str) -> Iterator[Change]:
    for gpu in sorted({*old.gpus, *new.gpus}):
        before, after = _known_verdict(old, gpu), _known_verdict(new, gpu)
        if before is None or after is None or before is after:
            continue
        text = f"{describe_gpu(gpu)}: {before} -> {after}"
        loss = before.runs and not after.runs
        yield Change(subject=subject, kind=ChangeKind.GPU, text=text, loss=loss)


def _known_verdict(wheel: Compatibility, gpu: Capability) -> Verdict | None:
    """Return None for a GPU that was added to our tables after this wheel was gated."""
    if not wheel.has_device_code:
        return Verdict.NONE
    return wheel.gpus[gpu].verdict if gpu in wheel.gpus else None


def _feature_changes(old: Compatibility, new: Compatibility, subject: str) -> Iterator[Change]:
    for name in sorted({*old.features, *new.features}):
        was_on, is_on = old.features.get(name, False), new.features.get(name, False)
        if was_on == is_on:
            continue
        if is_on:
            text = f"{name}: off -> on"
        elif name in new.features:
            text = f"{name}: on -> off"
        else:
            text = f"{name}: on -> no longer checked"
        yield Change(subject=subject, kind=ChangeKind.FEATURE, text=text, loss=was_on)


def _minimum_change(old: Version | str | None, new: Version | str | None) -> Iterator[str]:
    if old != new:
        yield f"{old or 'any'} -> {new or 'any'}"


def _driver_changes_by_gpu(old: Compatibility, new: Compatibility) -> Iterator[str]:
    """List each GPU's change of driver, unless it repeats the change of the whole wheel."""
    for gpu in sorted(old.gpus.keys() & new.gpus.keys()):
        before, after = old.gpus[gpu], new.gpus[gpu]
        if Verdict.NONE in (before.verdict, after.verdict) or before.driver == after.driver:
            continue
        if (before.driver, after.driver) != (old.min_driver, new.min_driver):
            old_driver = _driver_text(before.driver) or "unknown"
            new_driver = _driver_text(after.driver) or "unknown"
            yield f"{describe_gpu(gpu)}: {old_driver} -> {new_driver}"


def _driver_text(driver: Version | None) -> str | None:
    return format_driver(driver) if driver else None


def _size_change(old: int, new: int) -> Iterator[str]:
    if format_size(old) != format_size(new):
        yield f"{format_size(old)} -> {format_size(new)} ({new / old - 1:+.0%})"


def _targets(wheel: Compatibility) -> list[str]:
    cubins = [f"sm_{arch.name}" for arch in wheel.targets.cubin]
    ptx = [f"compute_{arch.name}" for arch in wheel.targets.ptx]
    return cubins + ptx


def _removed_and_added(old: Sequence[str], new: Sequence[str]) -> list[str]:
    removed = [f"removed {name}" for name in old if name not in new]
    added = [f"added {name}" for name in new if name not in old]
    return removed + added


def compare_sets(
    old: Iterable[Wheel], new: Iterable[Wheel], omitted: Sequence[str] = ()
) -> list[Change]:
    """List what differs between two sets of wheels, job by job.

    The `omitted` jobs are still in the recipe, so users keep getting their earlier wheels.
    """
    old_jobs, new_jobs = _group_by_job(old), _group_by_job(new)
    changes = []
    for job, wheels in old_jobs.items():
        if job in new_jobs:
            changes += _compare_job(wheels, new_jobs[job], job)
        elif job in omitted:
            changes.append(Change(subject=job, kind=ChangeKind.WHEEL, text="not in this release"))
        else:
            changes += _compare_dropped_job(wheels[0], new_jobs, omitted)
    for job in new_jobs:
        if job not in old_jobs:
            changes.append(Change(subject=job, kind=ChangeKind.WHEEL, text="new"))
    return changes


def same_platform(wheel: Wheel, other: Wheel) -> bool:
    """Return whether two wheels have the same flavor and machine."""
    return (wheel.flavor, wheel.machine) == (other.flavor, other.machine)


def has_job_for_platform(job_ids: Iterable[str], wheel: Wheel) -> bool:
    """Return whether one of the jobs has the same flavor and machine as the wheel."""
    return any(job_id.startswith(f"{wheel.flavor}-{wheel.machine}") for job_id in job_ids)


def _group_by_job(wheels: Iterable[Wheel]) -> dict[str, list[Wheel]]:
    wheels_by_job = defaultdict(list)
    for wheel in wheels:
        wheels_by_job[wheel.job].append(wheel)
    return dict(wheels_by_job)


def _compare_job(old: Sequence[Wheel], new: Sequence[Wheel], job: str) -> list[Change]:
    """Compare one job's wheels. A change that several of its wheels share is listed once."""
    wheel_changes = []
    for wheel in new:
        wheel_changes += compare_wheels(_wheel_for_same_python(old, wheel), wheel, job)
    size_changes = [change for change in wheel_changes if change.kind == ChangeKind.SIZE]
    other_changes = [change for change in wheel_changes if change.kind != ChangeKind.SIZE]

    changes = list(dict.fromkeys(other_changes))
    for text in _removed_and_added(_pythons(old), _pythons(new)):
        changes.append(Change(subject=job, kind=ChangeKind.PYTHON, text=text))
    return changes + size_changes[:1]


def _wheel_for_same_python(candidates: Sequence[Wheel], wheel: Wheel) -> Wheel:
    """Return the candidate that shares a Python with `wheel`, or else the first candidate."""
    for candidate in candidates:
        if set(candidate.pythons) & set(wheel.pythons):
            return candidate
    return candidates[0]


def _pythons(wheels: Iterable[Wheel]) -> list[str]:
    pythons: list[str] = []
    for wheel in wheels:
        pythons += map(str, wheel.pythons)
    return pythons


def _compare_dropped_job(
    old: Wheel, new_jobs: Mapping[str, Sequence[Wheel]], omitted: Sequence[str]
) -> list[Change]:
    """List what changes for the users of a job that was removed from the recipe.

    They move to a job with another CUDA or torch for the same flavor and machine, if there is one.
    """
    dropped = Change(subject=old.job, kind=ChangeKind.WHEEL, text="dropped")
    if has_job_for_platform(omitted, old):
        return [dropped]

    replacements = [wheels[0] for wheels in new_jobs.values() if same_platform(wheels[0], old)]
    if not replacements:
        ran_on_a_gpu = any(support.verdict.runs for support in old.compatibility.gpus.values())
        had_a_feature = any(old.compatibility.features.values())
        return [dropped.model_copy(update={"loss": ran_on_a_gpu or had_a_feature})]

    def same_torch_then_oldest_cuda(wheel: Wheel) -> tuple[bool, Version]:
        return wheel.compatibility.torch != old.compatibility.torch, Version(wheel.cuda or "0")

    nearest = min(replacements, key=same_torch_then_oldest_cuda)
    combined = _combine_support(replacements, nearest.compatibility)
    new = WheelFile(nearest.file, nearest.size, combined)
    return [dropped, *compare_wheels(old, new, f"{old.job} -> {nearest.job}")]


def _combine_support(wheels: Sequence[Wheel], nearest: Compatibility) -> Compatibility:
    """Return `nearest`, with every GPU and feature that any of the wheels offers."""
    gpus: dict[Capability, GpuSupport] = {}
    features = dict(nearest.features)
    for wheel in wheels:
        for gpu, support in wheel.compatibility.gpus.items():
            if gpu not in gpus or support.verdict.rank < gpus[gpu].verdict.rank:
                gpus[gpu] = support
        for name, is_on in wheel.compatibility.features.items():
            if is_on:
                features[name] = True
    # Keep the nearest wheel's driver for each GPU on which that wheel runs.
    for gpu, support in gpus.items():
        nearest_support = nearest.gpus.get(gpu, UNSUPPORTED)
        if nearest_support.verdict is not Verdict.NONE:
            gpus[gpu] = replace(support, driver=nearest_support.driver)
    return replace(nearest, gpus=gpus, features=features)


def change_lines(changes: Iterable[Change]) -> list[str]:
    """Format the changes for the terminal, grouped by subject and with the losses marked."""
    lines_by_subject = defaultdict(list)
    for change in changes:
        mark = "LOSS " if change.loss else ""
        lines_by_subject[change.subject].append(f"  {mark}{change.kind}: {change.text}")
    lines = []
    for subject, subject_lines in lines_by_subject.items():
        lines += [subject, *subject_lines]
    return lines
