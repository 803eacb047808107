"""The two forms of `pipeline doctor`: check a machine, and explain a log."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import TYPE_CHECKING

from pipeline.doctor.causes import Cause, find_causes
from pipeline.errors import UsageError
from pipeline.paths import expand_home

if TYPE_CHECKING:
    from pipeline.doctor.report import Report
    from pipeline.plan.job import Plan


class Outcome(Enum):
    OK = auto()
    PROBLEM_FOUND = auto()
    """A check is an error, or the log shows a known cause."""


@dataclass(frozen=True)
class MachineOptions:
    plan: Plan | None = None
    """The jobs that this machine must be able to build, if there is a recipe."""
    python: str | None = None
    """The interpreter, environment or Python version to check. The default is the active one."""
    engine: str = "auto"
    """The engine that must work: `docker`, `podman`, `host`, or `auto` for any of them."""
    gpu_test: bool = False
    """True if the machine must have a GPU and a driver that the jobs' wheels run on."""


@dataclass(frozen=True)
class MachineResult:
    outcome: Outcome
    pipeline_version: str
    report: Report


@dataclass(frozen=True)
class LogResult:
    outcome: Outcome
    log_name: str
    """The log's path as it was given, or `stdin`."""
    causes: tuple[Cause, ...]


def diagnose_machine(options: MachineOptions) -> MachineResult:
    """Check this machine and a Python environment, and the plan's jobs if there is a plan."""
    # These are slow to import, and `explain_log` does not need them.
    from importlib.metadata import version

    from pipeline.doctor.facts import gather_facts
    from pipeline.doctor.report import make_report
    from pipeline.machine.environment import find_interpreter, inspect_environment

    cuda_homes = _cuda_homes(options.plan) if options.plan else {}
    environment = inspect_environment(find_interpreter(options.python))
    facts = gather_facts(environment, options.engine, cuda_homes)
    report = make_report(facts, options.plan, options.engine, options.gpu_test)
    outcome = Outcome.OK if report.ok else Outcome.PROBLEM_FOUND
    return MachineResult(outcome, version("cuda-wheel-pipeline"), report)


def _cuda_homes(plan: Plan) -> dict[str, Path]:
    """Return the folder that each `cuda-home` in the plan refers to."""
    folders = {}
    for job in plan.jobs:
        cuda_home = job.settings.cuda_home
        if cuda_home:
            folders[cuda_home] = plan.file.root / expand_home(cuda_home)
    return folders


def explain_log(log: str) -> LogResult:
    """Find the known causes of failure in a log. `log` is a path, or `-` for stdin."""
    if log == "-":
        name, path = "stdin", Path("/dev/stdin")
    else:
        name, path = log, Path(log)
    if path.is_dir():
        raise UsageError(f"{path} is a folder", "pass the log file of the step that failed")
    causes = tuple(find_causes(path))
    return LogResult(Outcome.PROBLEM_FOUND if causes else Outcome.OK, name, causes)
