"""All of the doctor's checks together, as a report that is safe to paste in public."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from pipeline.doctor.check import Check
from pipeline.doctor.facts import Facts
from pipeline.doctor.jobs import check_plan
from pipeline.doctor.machine import check_machine
from pipeline.doctor.packages import check_packages, gpu_packages
from pipeline.doctor.redact import redact

if TYPE_CHECKING:
    from pipeline.plan.job import Plan


@dataclass(frozen=True)
class Report:
    checks: tuple[Check, ...]
    packages: dict[str, str]
    variables: dict[str, str]

    @property
    def ok(self) -> bool:
        return all(check.status != "error" for check in self.checks)


def make_report(
    facts: Facts, plan: Plan | None = None, engine: str = "auto", gpu_test: bool = False
) -> Report:
    machine, packages = list(check_machine(facts)), list(check_packages(facts))
    if plan:
        # The question is now whether the jobs can run, and they get environments of their own.
        if not any(job.uses_installed_torch for job in plan.jobs):
            packages = list(map(_spare, packages))
        checks = [*map(_spare, machine), *packages, *check_plan(plan, facts, engine, gpu_test)]
    else:
        checks = [*machine, *packages, *_demands(facts, engine, gpu_test)]
    return Report(
        tuple(replace(c, message=redact(c.message), fix=c.fix and redact(c.fix)) for c in checks),
        {package.name: str(package.version) for package in gpu_packages(facts.environment)},
        {name: redact(value) for name, value in facts.variables.items()},
    )


def _spare(check: Check) -> Check:
    return replace(check, status="warning") if check.status == "error" else check


def _demands(facts: Facts, engine: str, gpu_test: bool) -> list[Check]:
    """What the flags ask of a machine when there is no recipe."""
    found = []
    if engine not in ("auto", "host") and not any(each.version for each in facts.engines):
        fix = f"start {engine} and let this user reach it"
        found.append(Check("engine", "error", f"{engine} does not answer", fix))
    if gpu_test and not facts.devices.gpus:
        fix = "run it where nvidia-smi lists a GPU"
        found.append(Check("gpu-test", "error", "it needs a GPU, and none is visible", fix))
    return found
