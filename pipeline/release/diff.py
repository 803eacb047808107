"""What changed between two wheels, or two sets of them, and which changes are losses."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from packaging.version import Version

from pipeline.compatibility import UNSUPPORTED, Compatibility, GpuSupport
from pipeline.cuda.arch import Capability
from pipeline.cuda.coverage import Verdict
from pipeline.cuda.drivers import spell_driver
from pipeline.cuda.gpus import describe_gpu
from pipeline.gate.findings import in_bytes
from pipeline.release.manifest import Change, Release, Wheel


@dataclass(frozen=True)
class WheelFile:
    """A wheel that is not part of a release, with as much as a comparison needs."""

    file: str
    size: int
    compatibility: Compatibility


def compare_wheels(old: Wheel | WheelFile, new: Wheel | WheelFile, subject: str) -> list[Change]:
    """List what differs between two wheels. `subject` names them in each change."""
    before, after = old.compatibility, new.compatibility
    changes = [*_gpu_changes(before, after, subject), *_feature_changes(before, after, subject)]

    def add(kind: str, texts: Iterable[str]) -> None:
        changes.extend(Change(subject=subject, kind=kind, text=text) for text in texts)

    add("arch", _set_changes(_targets(before), _targets(after)))
    add("driver", _floor_change(_driver_text(before.min_driver), _driver_text(after.min_driver)))
    add("glibc", _floor_change(before.glibc, after.glibc))
    add("python", _floor_change(before.requires_python, after.requires_python))
    add("driver", _driver_changes_by_gpu(before, after))
    add("requirement", _set_changes(before.requires, after.requires))
    add("size", _size_change(old.size, new.size))
    return changes


def _gpu_changes(old: Compatibility, new: Compatibility, subject: str) -> Iterator[Change]:
    for gpu in sorted({*old.gpus, *new.gpus}):
        was, now = _judged_verdict(old, gpu), _judged_verdict(new, gpu)
        if was and now and was is not now:
            text = f"{describe_gpu(gpu)}: {was} -> {now}"
            yield Change(subject=subject, kind="gpu", text=text, loss=was.runs and not now.runs)


def _judged_verdict(wheel: Compatibility, gpu: Capability) -> Verdict | None:
    """Return None for a GPU that was added to our tables after this wheel was gated."""
    if not wheel.has_device_code:
        return Verdict.NONE
    return wheel.gpus[gpu].verdict if gpu in wheel.gpus else None


def _feature_changes(old: Compatibility, new: Compatibility, subject: str) -> Iterator[Change]:
    for name in sorted({*old.features, *new.features}):
        had, has = old.features.get(name, False), new.features.get(name, False)
        if has and not had:
            yield Change(subject=subject, kind="feature", text=f"{name}: off -> on")
        elif had and not has:
            state = "off" if name in new.features else "no longer checked"
            yield Change(subject=subject, kind="feature", text=f"{name}: on -> {state}", loss=True)


def _floor_change(old: Version | str | None, new: Version | str | None) -> Iterator[str]:
    if old != new:
        yield f"{old or 'any'} -> {new or 'any'}"


def _driver_changes_by_gpu(old: Compatibility, new: Compatibility) -> Iterator[str]:
    """List each GPU's change of driver, unless it repeats the change of the whole wheel."""
    for gpu in sorted(old.gpus.keys() & new.gpus.keys()):
        was, now = old.gpus[gpu], new.gpus[gpu]
        if Verdict.NONE in (was.verdict, now.verdict) or was.driver == now.driver:
            continue
        if (was.driver, now.driver) != (old.min_driver, new.min_driver):
            before = _driver_text(was.driver) or "unknown"
            after = _driver_text(now.driver) or "unknown"
            yield f"{describe_gpu(gpu)}: {before} -> {after}"


def _driver_text(driver: Version | None) -> str | None:
    return spell_driver(driver) if driver else None


def _size_change(old: int, new: int) -> Iterator[str]:
    if in_bytes(old) != in_bytes(new):
        yield f"{in_bytes(old)} -> {in_bytes(new)} ({new / old - 1:+.0%})"


def _targets(wheel: Compatibility) -> list[str]:
    cubins = [f"sm_{arch.name}" for arch in wheel.targets.cubin]
    return cubins + [f"compute_{arch.name}" for arch in wheel.targets.ptx]


def _set_changes(old: Sequence[str], new: Sequence[str]) -> Iterator[str]:
    yield from (f"removed {each}" for each in old if each not in new)
    yield from (f"added {each}" for each in new if each not in old)


def compare_sets(
    old: Iterable[Wheel], new: Iterable[Wheel], omitted: Sequence[str] = ()
) -> list[Change]:
    """Job by job. The `omitted` ones are still planned, so their earlier wheels stay current."""
    before, after = _by_job(old), _by_job(new)
    changes = []
    for job, wheels in before.items():
        if job in after:
            changes += _compare_job(wheels, after[job], job)
        elif job in omitted:
            changes.append(Change(subject=job, kind="wheel", text="not in this release"))
        else:
            changes += _dropped(job, wheels[0], after, omitted)
    changes += [Change(subject=job, kind="wheel", text="new") for job in after if job not in before]
    return changes


def _by_job(wheels: Iterable[Wheel]) -> dict[str, list[Wheel]]:
    jobs = defaultdict(list)
    for wheel in wheels:
        jobs[wheel.job].append(wheel)
    return dict(jobs)


def _compare_job(old: Sequence[Wheel], new: Sequence[Wheel], job: str) -> list[Change]:
    changes = []
    for wheel in new:
        twin = next((each for each in old if set(each.pythons) & set(wheel.pythons)), old[0])
        changes += compare_wheels(twin, wheel, job)
    sizes = [change for change in changes if change.kind == "size"]
    pythons = ([str(python) for wheel in side for python in wheel.pythons] for side in (old, new))
    return [
        *dict.fromkeys(change for change in changes if change.kind != "size"),
        *(Change(subject=job, kind="python", text=text) for text in _set_changes(*pythons)),
        *sizes[:1],
    ]


def _dropped(
    job: str, old: Wheel, after: Mapping[str, Sequence[Wheel]], omitted: Sequence[str]
) -> list[Change]:
    """A job's users move to another CUDA or torch on the same machine, if there is one."""
    gone = Change(subject=job, kind="wheel", text="dropped")
    if any(other.startswith(f"{old.flavor}-{old.machine}") for other in omitted):
        return [gone]
    heirs = [
        wheels[0]
        for wheels in after.values()
        if (wheels[0].flavor, wheels[0].machine) == (old.flavor, old.machine)
    ]
    if not heirs:
        ran_on_a_gpu = any(support.verdict.runs for support in old.compatibility.gpus.values())
        had_a_feature = any(old.compatibility.features.values())
        return [gone.model_copy(update={"loss": ran_on_a_gpu or had_a_feature})]

    def distance(heir: Wheel) -> tuple[bool, Version]:
        return heir.compatibility.torch != old.compatibility.torch, Version(heir.cuda or "0")

    nearest = min(heirs, key=distance)
    best = WheelFile(nearest.file, nearest.size, _best_of(heirs, nearest.compatibility))
    return [gone, *compare_wheels(old, best, f"{job} -> {nearest.job}")]


def _best_of(heirs: Sequence[Wheel], nearest: Compatibility) -> Compatibility:
    """Return `nearest` with every GPU and feature that any of these wheels offers."""
    gpus: dict[Capability, GpuSupport] = {}
    features = dict(nearest.features)
    for heir in heirs:
        for gpu, support in heir.compatibility.gpus.items():
            if gpu not in gpus or support.verdict.rank < gpus[gpu].verdict.rank:
                gpus[gpu] = support
        features |= {name: True for name, on in heir.compatibility.features.items() if on}
    # Drivers are compared with the nearest wheel's, wherever that one runs.
    for gpu, support in gpus.items():
        own = nearest.gpus.get(gpu, UNSUPPORTED)
        if own.verdict is not Verdict.NONE:
            gpus[gpu] = replace(support, driver=own.driver)
    return replace(nearest, gpus=gpus, features=features)


def current_wheels(releases: Sequence[Release]) -> list[Wheel]:
    """What users get today from these releases of one recipe, newest first.

    That is the newest one's wheels, and earlier ones for the jobs that it left out or had yanked.
    """
    found: list[Wheel] = []
    planned: set[str] = set()
    wanted: set[str] | None = None
    for release in releases:
        manifest, served = release.manifest, release.served
        if wanted is None:
            if not served:
                continue
            planned = {*manifest.omitted, *(wheel.job for wheel in manifest.wheels)}
            wanted = set(planned)
        # A job that has left the recipe stays current until the one that replaces it is out.
        awaited = wanted - {*manifest.omitted, *(wheel.job for wheel in manifest.wheels)}
        replaced = [
            wheel
            for wheel in served
            if wheel.job not in planned
            and any(job.startswith(f"{wheel.flavor}-{wheel.machine}") for job in awaited)
            and not any((w.flavor, w.machine) == (wheel.flavor, wheel.machine) for w in found)
        ]
        found += [*(wheel for wheel in served if wheel.job in wanted), *replaced]
        wanted -= {wheel.job for wheel in served}
    return found


def change_lines(changes: Iterable[Change]) -> list[str]:
    """Under each subject, with the losses marked."""
    subjects = defaultdict(list)
    for change in changes:
        subjects[change.subject].append(f"  {'LOSS ' * change.loss}{change.kind}: {change.text}")
    return [line for subject, lines in subjects.items() for line in (subject, *lines)]
