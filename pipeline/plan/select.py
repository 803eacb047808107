"""Narrow a plan to the jobs that the user asked for, or to those that a machine can build."""

from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from pipeline.errors import UsageError
from pipeline.plan.axes import PythonVersion
from pipeline.plan.job import Job, Plan


def select_jobs(
    plan: Plan,
    flavors: Sequence[str] = (),
    ids: Sequence[str] = (),
    pythons: Sequence[PythonVersion] = (),
) -> Plan:
    [selected] = select_from_plans([plan], flavors, ids, pythons)
    return selected


def select_from_plans(
    plans: Sequence[Plan],
    flavors: Sequence[str],
    ids: Sequence[str],
    pythons: Sequence[PythonVersion],
) -> list[Plan]:
    """Keep the jobs that pass all three filters, and the plans that still have a job.

    An empty filter passes all, and a pure part has every flavor.
    Each of `ids` may be a pattern, such as `*torch2.11`.
    """
    recipes = ", ".join(str(plan.file.path) for plan in plans)
    all_jobs = [job for plan in plans for job in plan.all_jobs]
    _check_names_exist("flavor", flavors, [job.flavor for job in all_jobs], recipes)
    _check_names_exist("job", ids, [job.id for job in all_jobs], recipes)

    selected = []
    for plan in plans:
        jobs = [job for job in plan.jobs if job.pure or _matches(job.flavor, flavors)]
        jobs = [job for job in jobs if _matches(job.id, ids)]
        selected.append(replace(plan, jobs=tuple(jobs)))
    if not any(plan.jobs for plan in selected):
        raise UsageError("no job has both that flavor and that id", "pass only --flavor or --job")

    if pythons:
        selected = [_with_pythons(plan, pythons) for plan in selected]
    for python in pythons:
        if not any(python in job.python for plan in selected for job in plan.jobs):
            raise UsageError(
                f"no selected job of {recipes} builds for Python {python}",
                "add it to the recipe's python key; "
                "pipeline gen-matrix --json lists the Python versions of each job",
            )
    return [plan for plan in selected if plan.jobs]


def _matches(name: str, patterns: Sequence[str]) -> bool:
    return not patterns or any(fnmatchcase(name, pattern) for pattern in patterns)


def _check_names_exist(kind: str, names: Sequence[str], known: Sequence[str], recipes: str) -> None:
    for name in names:
        if not any(fnmatchcase(each, name) for each in known):
            choices = ", ".join(dict.fromkeys(known))
            raise UsageError(f"{recipes} has no {kind} {name}", f"it has {choices}")


def _with_pythons(plan: Plan, pythons: Sequence[PythonVersion]) -> Plan:
    jobs = [_select_pythons(job, pythons) for job in plan.jobs]
    return replace(plan, jobs=tuple(job for job in jobs if job.python))


def _select_pythons(job: Job, pythons: Sequence[PythonVersion]) -> Job:
    # A recipe with no `python` key can be built for any version.
    if "python" not in job.settings.model_fields_set:
        return replace(job, python=tuple(dict.fromkeys(pythons)))
    return replace(job, python=tuple(python for python in job.python if python in pythons))


def buildable_on(plan: Plan, system: str, machine: str) -> Plan:
    """Return the plan with only the jobs that a machine can build and test.

    `system` and `machine` are the values of `platform.system()` and `platform.machine()`.
    """
    jobs = tuple(job for job in plan.jobs if job.runs_on(system, machine))
    if not jobs:
        ids = ", ".join(job.id for job in plan.jobs)
        raise UsageError(
            f"this {system} {machine} machine can build none of {ids}",
            "run this on a matching machine, or use the workflow that pipeline gen-matrix writes",
        )
    return replace(plan, jobs=jobs)
