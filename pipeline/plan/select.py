"""Narrow a plan to the jobs that the user asked for, or to those that a machine can build."""

from collections.abc import Sequence
from dataclasses import replace

from pipeline.errors import UsageError
from pipeline.plan.axes import PythonVersion
from pipeline.plan.job import Job, Plan


def select_jobs(
    plan: Plan,
    flavors: Sequence[str] = (),
    ids: Sequence[str] = (),
    pythons: Sequence[PythonVersion] = (),
) -> Plan:
    """Return the plan with only the jobs that pass all three filters. An empty one passes all."""
    _check_names_exist("flavor", flavors, [job.flavor for job in plan.jobs], plan)
    _check_names_exist("job", ids, [job.id for job in plan.jobs], plan)

    jobs = list(plan.jobs)
    if flavors:
        jobs = [job for job in jobs if job.flavor in flavors]
    if ids:
        jobs = [job for job in jobs if job.id in ids]
    if not jobs:
        raise UsageError("no job has both that flavor and that id", "pass only --flavor or --job")

    if pythons:
        jobs = [_select_pythons(job, pythons) for job in jobs]
    for python in pythons:
        if not any(python in job.python for job in jobs):
            raise UsageError(
                f"no selected job of {plan.file.path} builds for Python {python}",
                "add it to the recipe's python key; "
                "pipeline gen-matrix --json lists the Python versions of each job",
            )
    return replace(plan, jobs=tuple(job for job in jobs if job.python))


def _check_names_exist(kind: str, names: Sequence[str], known: Sequence[str], plan: Plan) -> None:
    for name in names:
        if name not in known:
            choices = ", ".join(dict.fromkeys(known))
            raise UsageError(f"{plan.file.path} has no {kind} {name}", f"it has {choices}")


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
