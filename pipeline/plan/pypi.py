"""Decide which jobs' wheels go to PyPI, and refuse a choice that PyPI could not serve."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from packaging.version import Version

from pipeline.plan.axes import Flavor
from pipeline.plan.combinations import Combination, parse_condition
from pipeline.plan.job import Job, Plan
from pipeline.plan.layers import Layers
from pipeline.recipe.load import RecipeFile
from pipeline.recipe.model import Settings
from pipeline.recipe.pypi import PyPISwitchedOn

_KEY = ("release", "pypi")
_LOCAL_STAMPS = ("local", "label")


def takes_wheels(file: RecipeFile, combination: Combination) -> bool:
    """Return whether `release.pypi` chooses the job."""
    pypi = file.recipe.release.pypi
    if pypi is None:
        return False
    if pypi.wheels is None:
        return True
    conditions = []
    for index, when in enumerate(pypi.wheels):
        where = (*_KEY, "wheels", index)
        if when.python:
            raise file.error(where, "a job's wheels are uploaded together", "remove python")
        conditions.append(parse_condition(when, file, where))
    # PyTorch deletes its old nightlies, and such wheels are only in prereleases.
    is_nightly = combination.torch is not None and combination.torch.is_nightly
    return not is_nightly and any(condition.matches(combination) for condition in conditions)


def without_local_version(settings: Settings, file: RecipeFile) -> Settings:
    """Return the keys for a job that goes to PyPI. Its wheels are the same on the index."""
    if settings.stamp not in _LOCAL_STAMPS:
        return settings
    if isinstance(file.recipe.release.pypi, PyPISwitchedOn):
        fix = "set stamp: build or stamp: none; or choose the jobs for PyPI in release.pypi.wheels"
        raise file.error(_KEY, "PyPI refuses local versions", fix)
    # Two dated releases of one version must not share a file name, so the date becomes a build tag.
    needs_date = settings.stamp == "local" and not file.recipe.release.by_version
    return settings.model_copy(update={"stamp": "build" if needs_date else "none"})


def without_pypi(plan: Plan) -> Plan:
    """Return the plan for a release that stays on the index. Its wheels keep their names."""
    jobs = [replace(job, for_pypi=False, sdist_for_pypi=False) for job in plan.jobs]
    return replace(plan, jobs=tuple(jobs))


def check_jobs(file: RecipeFile, planned: Sequence[tuple[Job, Layers]], notes: list[str]) -> None:
    """Raise RecipeError if PyPI would refuse a job's wheels, or could not serve what they need."""
    pypi = file.recipe.release.pypi
    if pypi is None:
        return
    jobs = {job.id: job for job, _ in planned}
    chosen = [(job, layers) for job, layers in planned if job.for_pypi]
    for job, layers in chosen:
        _check_name(job, layers)
        # Of several siblings, one is enough.
        parts_on_pypi = {jobs[needed].part for needed in job.needs if jobs[needed].for_pypi}
        for needed in job.needs:
            if jobs[needed].part not in parts_on_pypi:
                message = f"{job.id} goes to PyPI, but it needs {needed}, which does not"
                raise file.error([*_KEY, "wheels"], message, "choose both jobs, or neither")

    if pypi.wheels and not chosen:
        fix = f"the jobs are {', '.join(jobs)}"
        raise file.error([*_KEY, "wheels"], "this matches no job", fix)
    if not chosen and not any(job.sdist_for_pypi for job in jobs.values()):
        raise file.error(_KEY, "no file would go to PyPI", "set release.sdist, or choose wheels")
    for problem in _list_ambiguous_wheels([job for job, _ in chosen]):
        fix = "choose one of them in release.pypi.wheels, or give each its own distribution"
        if not isinstance(pypi, PyPISwitchedOn):
            raise file.error(_KEY, problem, fix)
        notes.append(f"{problem}; {fix}")


def _check_name(job: Job, layers: Layers) -> None:
    settings = job.settings
    if settings.version and Version(settings.version).local:
        raise layers.error("version", "PyPI refuses local versions", "remove the part after +")
    is_linux = job.flavor is not Flavor.MACOS and not job.pure
    if is_linux and settings.repair.platform_tag == "linux":
        message = f"PyPI refuses the tag linux_{job.machine}, which {job.id} would get"
        fix = "remove repair.platform-tag, or leave the job out of release.pypi.wheels"
        raise layers.file.error(_KEY, message, fix)


def _list_ambiguous_wheels(jobs: Sequence[Job]) -> list[str]:
    """Describe each machine that has several variants, which pip cannot tell apart on PyPI."""
    channels_by_name = defaultdict(list)
    for job in jobs:
        channels_by_name[job.distribution, job.machine].append(job.channel)

    problems = []
    for (_, machine), channels in channels_by_name.items():
        if len(channels) > 1:
            problems.append(
                f"release.pypi uploads {', '.join(channels)} for {machine} under one version, so "
                "pip will choose one without looking at the GPU"
            )
    return problems
