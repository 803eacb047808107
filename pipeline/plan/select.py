"""Narrowing a plan to what was asked for, and to what a machine can build."""

from collections.abc import Sequence
from dataclasses import replace

from pipeline.errors import UsageError
from pipeline.plan.axes import PythonVersion
from pipeline.plan.job import Job, Plan


def select(
    plan: Plan,
    flavors: Sequence[str] = (),
    ids: Sequence[str] = (),
    pythons: Sequence[PythonVersion] = (),
) -> Plan:
    """The jobs that match every kind of choice that is given."""
    jobs = plan.jobs
    _require("flavor", flavors, [job.flavor for job in jobs], plan)
    _require("job", ids, [job.id for job in jobs], plan)
    jobs = tuple(job for job in jobs if job.flavor in (flavors or [job.flavor]))
    jobs = tuple(job for job in jobs if job.id in (ids or [job.id]))
    if not jobs:
        raise UsageError("no job has both that flavor and that id", "give one or the other")
    if pythons:
        jobs = tuple(replace(job, python=_pythons(job, pythons)) for job in jobs)
        offered = {python for job in jobs for python in job.python}
        for python in set(pythons) - offered:
            raise UsageError(
                f"no selected job of {plan.file.path} builds for Python {python}",
                "add it to the recipe's python; pipeline gen-matrix --json lists each job's",
            )
    return replace(plan, jobs=tuple(job for job in jobs if job.python))


def _require(kind: str, wanted: Sequence[str], offered: Sequence[str], plan: Plan) -> None:
    for name in wanted:
        if name not in offered:
            message = f"{plan.file.path} has no {kind} {name}"
            raise UsageError(message, f"it has {', '.join(dict.fromkeys(offered))}")


def _pythons(job: Job, wanted: Sequence[PythonVersion]) -> tuple[PythonVersion, ...]:
    if "python" not in job.settings.model_fields_set:
        return tuple(dict.fromkeys(wanted))
    return tuple(python for python in job.python if python in wanted)


def buildable_on(plan: Plan, system: str, machine: str) -> Plan:
    """The jobs that a machine can build and test, given `platform.system()` and `.machine()`."""
    jobs = tuple(job for job in plan.jobs if job.runs_on(system, machine))
    if not jobs:
        raise UsageError(
            f"this {system} {machine} machine can build none of "
            + ", ".join(job.id for job in plan.jobs),
            "run it on a machine of that kind, or through the workflow from pipeline gen-matrix",
        )
    return replace(plan, jobs=jobs)
