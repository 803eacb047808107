"""Plan a release that holds several distributions: their names, and what each job needs."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from itertools import product

from packaging.utils import InvalidName, canonicalize_name

from pipeline.errors import suggest
from pipeline.plan.job import Job
from pipeline.plan.layers import Layers
from pipeline.plan.placeholders import expand_placeholders
from pipeline.recipe.load import RecipeFile

MAX_PARTS = 32


def list_in_build_order(file: RecipeFile) -> list[str | None]:
    """List the parts, each after those that it needs. Raise RecipeError if that cannot be."""
    parts = file.recipe.parts
    if len(parts) > MAX_PARTS:
        raise file.error(["parts"], f"there are more than {MAX_PARTS} parts", "split the recipe")
    for name, part in parts.items():
        for needed in part.needs:
            if needed not in parts:
                message = f"the recipe has no part {needed}"
                raise file.error(["parts", name, "needs"], message, suggest(needed, parts))
    try:
        return list(TopologicalSorter({name: parts[name].needs for name in parts}).static_order())
    except CycleError as error:
        circle = error.args[1][::-1]
        message = f"none of these can be built first: {' needs '.join(circle)}"
        fix = "list only the parts that this one's build or tests install"
        raise file.error(["parts", circle[0], "needs"], message, fix) from None


def with_distribution(job: Job) -> Job:
    """Return the job with its distribution filled in. Raise ValueError if that is not valid."""
    template = job.settings.distribution
    if template is None:
        if job.part:
            raise ValueError("each part must name its wheels; add the key distribution")
        return job
    if "{cuda" in template and not job.cuda:
        raise ValueError(f"{job.id} has no CUDA to put into its name; set this key for linux-cuda")
    if "{torch" in template and not (job.torch and job.torch.release):
        raise ValueError("a name can have {torch} only if torch lists its versions; remove it")
    name = expand_placeholders(template, job)
    try:
        return replace(job, distribution=canonicalize_name(name, validate=True))
    except InvalidName:
        raise ValueError(
            f"{name!r} is not a package name; use letters and digits, joined by '-', '_' or '.'"
        ) from None


def check_distributions(planned: Sequence[tuple[Job, Layers]]) -> None:
    """Raise RecipeError if two parts have one name, so that pip could install only one of them."""
    part_by_name: dict[str | None, str | None] = {}
    for job, layers in planned:
        other = part_by_name.setdefault(job.distribution, job.part)
        if other != job.part:
            message = f"the parts {other} and {job.part} are both named {job.distribution}"
            raise layers.error("distribution", message, "give each part its own distribution")


def go_together(job: Job, other: Job) -> bool:
    """Return whether a user may install the wheels of both jobs into one environment."""
    if job.part == other.part:
        return False
    if job.pure or other.pure:
        return True
    if job.machine != other.machine:
        return False
    if job.cuda and other.cuda and job.cuda.major != other.cuda.major:
        return False
    if job.only_torch and other.only_torch:
        return job.only_torch.minor == other.only_torch.minor
    return True


def nearest_job(job: Job, candidates: Iterable[Job]) -> Job | None:
    """Return the candidate that goes with the job, and that is most like it."""
    fitting = [other for other in candidates if go_together(job, other)]
    # A pure wheel is tested on one machine, so what it needs must run there.
    fitting = [other for other in fitting if other.pure or other.machine == job.machine]

    def distance(other: Job) -> tuple[bool, ...]:
        is_off_pypi = job.for_pypi and not other.for_pypi
        if job.pure:
            return is_off_pypi, other.flavor != job.flavor
        return other.flavor != job.flavor, is_off_pypi, other.cuda != job.cuda

    return min(fitting, key=distance, default=None)


def with_needs(planned: Sequence[tuple[Job, Layers]]) -> list[tuple[Job, Layers]]:
    """Give each job the ids of the jobs that it needs, directly or not. They come before it."""
    done: dict[str, Job] = {}
    for job, layers in planned:
        needs: list[str] = []
        for part in layers.part_keys.needs:
            chosen = _choose_needed(job, [other for other in done.values() if other.part == part])
            if not chosen:
                message = f"{job.id} (Python {job.python_list}) has no job of {part} that fits it"
                fix = f"build {part} for that machine, CUDA and Python, or exclude this job"
                raise layers.file.error(["parts", job.part or "", "needs"], message, fix)
            for needed in chosen:
                needs += [each for each in needed.needs if go_together(job, done[each])]
                needs.append(needed.id)
        done[job.id] = replace(job, needs=tuple(dict.fromkeys(needs)))
    return [(done[job.id], layers) for job, layers in planned]


def _choose_needed(job: Job, of_one_part: Sequence[Job]) -> list[Job]:
    """Choose the nearest job. A pure part serves every CUDA, so it gets one of each name."""
    candidates = [other for other in of_one_part if _has_pythons_for(other, job)]
    groups = [candidates]
    if job.pure:
        names = dict.fromkeys(other.distribution for other in candidates)
        groups = [[other for other in candidates if other.distribution == name] for name in names]
    return [nearest for group in groups if (nearest := nearest_job(job, group))]


def _has_pythons_for(needed: Job, job: Job) -> bool:
    # One build may serve later Pythons too, as a py3 or abi3 wheel does. Only the wheel shows that.
    return needed.pure or min(needed.python).minor <= min(job.python).minor


def list_companions(job: Job, jobs: Sequence[Job]) -> list[Job]:
    """List the job and at most one job of each other part, so that they all go together."""
    by_id = {other.id: other for other in jobs}

    def with_its_needs(each: Job) -> list[Job]:
        needs = () if each.pure else each.needs  # Those of a pure part may be siblings.
        return [*(by_id[needed] for needed in needs if needed in by_id), each]

    chosen = {each.part: each for each in with_its_needs(job)}

    def fits(other: Job) -> bool:
        for new, old in product(with_its_needs(other), chosen.values()):
            if new.id != old.id and not go_together(new, old):
                return False
        return True

    for part in dict.fromkeys(other.part for other in jobs):
        candidates = [other for other in jobs if other.part == part and fits(other)]
        nearest = None if part in chosen else nearest_job(job, candidates)
        if nearest:
            chosen |= {each.part: each for each in with_its_needs(nearest)}
    return list(chosen.values())
