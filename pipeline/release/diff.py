"""What changed between two wheels, or two sets of them, and which changes are losses."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from packaging.version import Version

from pipeline.cuda.gpus import describe_gpu, parse_gpu
from pipeline.release.manifest import Abilities, Change, Release, Wheel

RUNS = ("native", "jit")
_RANK = ("none", "partial", "jit", "native")


def size_text(size: int) -> str:
    for unit, scale in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return f"{size} B"


def compare_wheels(old: Abilities, new: Abilities, subject: str) -> list[Change]:
    return [
        Change(subject=subject, kind=kind, text=text, loss=loss)
        for kind, text, loss in _differences(old, new)
    ]


def _differences(old: Abilities, new: Abilities) -> Iterator[tuple[str, str, bool]]:
    for gpu in sorted({*old.gpus, *new.gpus}, key=parse_gpu):
        # A GPU that our tables learnt of between the two was not judged in the other.
        was, now = (each.gpus.get(gpu, None if each.gpus else "none") for each in (old, new))
        if was and now and was != now:
            text = f"{describe_gpu(parse_gpu(gpu))}: {was} -> {now}"
            yield "gpu", text, was in RUNS and now not in RUNS
    for name in sorted({*old.features, *new.features}):
        had, has = old.features.get(name, False), new.features.get(name, False)
        if had != has:
            state = "off" if name in new.features else "no longer checked"
            yield "feature", f"{name}: on -> {state}" if had else f"{name}: off -> on", had
    for text in _set_changes(_targets(old), _targets(new)):
        yield "arch", text, False
    for kind, before, after in (
        ("driver", old.min_driver, new.min_driver),
        ("glibc", old.glibc, new.glibc),
        ("python", old.requires_python, new.requires_python),
    ):
        if before != after:
            yield kind, f"{before or 'any'} -> {after or 'any'}", False
    for gpu in sorted(old.drivers.keys() & new.drivers.keys(), key=parse_gpu):
        floors = old.drivers[gpu], new.drivers[gpu]
        if floors[0] != floors[1] and floors != (old.min_driver, new.min_driver):
            text = " -> ".join(floor or "unknown" for floor in floors)
            yield "driver", f"{describe_gpu(parse_gpu(gpu))}: {text}", False
    for text in _set_changes(old.requires, new.requires):
        yield "requirement", text, False
    if size_text(old.size) != size_text(new.size):
        growth = f"{new.size / old.size - 1:+.0%}"
        yield "size", f"{size_text(old.size)} -> {size_text(new.size)} ({growth})", False


def _targets(wheel: Abilities) -> list[str]:
    return [*(f"sm_{arch}" for arch in wheel.cubin), *(f"compute_{arch}" for arch in wheel.ptx)]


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
        served = any(verdict in RUNS for verdict in old.gpus.values()) or any(old.features.values())
        return [gone.model_copy(update={"loss": served})]
    nearest = min(heirs, key=lambda heir: (heir.torch != old.torch, Version(heir.cuda or "0")))
    gpus = {
        gpu: max((heir.gpus.get(gpu, "none") for heir in heirs), key=_RANK.index)
        for heir in heirs
        for gpu in heir.gpus
    }
    features = nearest.features | {
        name: True for heir in heirs for name, on in heir.features.items() if on
    }
    best = nearest.model_copy(update={"gpus": gpus, "features": features})
    return [gone, *compare_wheels(old, best, f"{job} -> {nearest.job}")]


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
