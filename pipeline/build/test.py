"""Run `pipeline test`: test wheels that were built earlier, or on another machine."""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from pipeline.build.check_wheel import WheelChecker
from pipeline.build.engines.choose import open_test_engine, with_installed_torch
from pipeline.build.failed_jobs import FailedJobsError, forget_failure, note_failure
from pipeline.build.log import Log, explaining_failures
from pipeline.build.needed_wheels import find_needed_wheels
from pipeline.cache import cache_dir
from pipeline.errors import BuildError, UsageError
from pipeline.gate.report import Report
from pipeline.gate.verify import verify_wheel
from pipeline.machine.gpus import Devices, find_devices
from pipeline.plan.axes import PythonVersion
from pipeline.plan.job import Job, Plan
from pipeline.progress import Progress
from pipeline.record import WheelRecord, WheelTest, file_sha256, read_records, write_record
from pipeline.source.snapshot import snapshot


@dataclass(frozen=True)
class WheelTestOptions:
    out: Path
    """The folder of the built wheels."""
    interpreters: Mapping[PythonVersion, Path]
    """The interpreters that the user gave by path."""
    engine: str = "auto"
    """The value of `--engine`. It matters only for a job that uses the torch of its image."""
    gpu: bool = False
    """Whether to run the recipe's `gpu-test` instead of its `test`."""
    verbose: bool = False
    keep_going: bool = False
    """Whether to test the other jobs after one has failed."""
    with_reports: bool = False
    """Whether to run the gate on each tested wheel too, and return its report."""

    @property
    def recipe_key(self) -> str:
        return "gpu-test" if self.gpu else "test"


@dataclass(frozen=True)
class WheelTestResult:
    wheels: dict[Path, WheelRecord]
    """The wheels that passed, with their updated records."""
    reports: tuple[Report, ...]


def run_wheel_tests(plan: Plan, options: WheelTestOptions, progress: Progress) -> WheelTestResult:
    """Test each job's wheels, and add the passed runs to their records. A failure raises."""
    jobs = _jobs_with_tests(plan, options)
    devices = find_devices()
    if options.gpu:
        _require_gpu(devices)
    records = read_records(options.out, plan.recipe.name)
    needs_source = any(job.settings.test_sources for job in jobs)
    tested = {}
    failed = []
    with snapshot(plan, (options.out,), progress) if needs_source else nullcontext() as source:
        for planned_job in jobs:
            job = with_installed_torch(planned_job, options.engine, options.interpreters, progress)
            progress.step(job.id)
            path = cache_dir() / "logs" / plan.recipe.name / f"{job.id}.{options.recipe_key}.log"
            log = Log(path, progress, options.verbose, plan.recipe.workflow.secrets)
            engine = open_test_engine(options.engine, job, options.interpreters, progress)
            needed_wheels = find_needed_wheels(plan, job, options.out)
            checker = WheelChecker(job, plan.file.root, source, engine, log, needed_wheels)
            wheels = {each: _find_wheel(records, job.id, each, options.out) for each in job.python}
            forget_failure(options.out, plan.recipe.name, job)
            try:
                for python, wheel in wheels.items():
                    runs = _run_test(checker, wheel, python, devices if options.gpu else None)
                    records[wheel] = _with_runs(records[wheel], runs)
                    write_record(wheel, records[wheel])
                    tested[wheel] = records[wheel]
            except BuildError as error:
                if not options.keep_going:
                    raise
                built_from = records[wheels[job.python[0]]].source
                note_failure(options.out, plan.recipe.name, job, built_from, error, progress)
                failed.append(job.id)
    if failed:
        raise FailedJobsError(failed)
    reports = [verify_wheel(wheel) for wheel in tested] if options.with_reports else []
    return WheelTestResult(tested, tuple(reports))


def _run_test(
    checker: WheelChecker, wheel: Path, python: PythonVersion, gpus: Devices | None
) -> list[WheelTest]:
    with explaining_failures():
        if gpus:
            return checker.gpu_test(wheel, python, gpus)
        return checker.test(wheel, python)


def _jobs_with_tests(plan: Plan, options: WheelTestOptions) -> list[Job]:
    if not options.gpu:
        return list(plan.jobs)  # Even with no `test`, a wheel's compiled code must load.
    jobs = [job for job in plan.jobs if job.settings.gpu_test]
    if not jobs:
        raise UsageError("no selected job has a gpu-test", f"add gpu-test to {plan.file.path}")
    return jobs


def _require_gpu(devices: Devices) -> None:
    if not devices.gpus:
        reason = f": {devices.fault}" if devices.fault else ""
        fix = "run pipeline doctor to see what this machine lacks"
        raise BuildError(f"no GPU is visible{reason}", fix)


def _find_wheel(
    records: dict[Path, WheelRecord], job_id: str, python: PythonVersion, out: Path
) -> Path:
    for wheel, record in records.items():
        if record.job == job_id and python in record.pythons:
            if file_sha256(wheel) != record.sha256:
                raise BuildError(f"{wheel} has changed since it was gated", "build it again")
            return wheel
    raise UsageError(f"{out} has no wheel of {job_id} for Python {python}", "build it first")


def _with_runs(record: WheelRecord, runs: list[WheelTest]) -> WheelRecord:
    """Return the record with the runs added, except those that it already has."""
    tests = tuple(dict.fromkeys([*record.tests, *runs]))
    return record.model_copy(update={"tests": tests})
