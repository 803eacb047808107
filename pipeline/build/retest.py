"""Testing wheels that were built earlier, or on another machine."""

from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path

from pipeline.build.check_wheel import WheelChecker
from pipeline.build.log import Log
from pipeline.build.run import explained, with_installed_torch
from pipeline.cache import cache_dir
from pipeline.errors import BuildError, UsageError
from pipeline.machine.gpus import find_devices
from pipeline.plan.axes import PythonVersion
from pipeline.plan.job import Plan
from pipeline.progress import Progress
from pipeline.record import WheelRecord, file_sha256, read_records, write_record
from pipeline.source.snapshot import snapshot


def retest(
    plan: Plan,
    out: Path,
    interpreters: Mapping[PythonVersion, Path],
    progress: Progress,
    *,
    gpu: bool,
    verbose: bool = False,
) -> dict[Path, WheelRecord]:
    """Run `test` or `gpu-test` on each job's wheels in `out`, and add the runs to their records."""
    name, key = plan.recipe.name, "gpu-test" if gpu else "test"
    jobs = [job for job in plan.jobs if (job.settings.gpu_test if gpu else job.settings.test)]
    if not jobs:
        raise UsageError(f"no selected job has a {key}", f"add {key} to {plan.file.path}")
    devices = find_devices()
    if gpu and not devices.gpus:
        message = f"no GPU is visible{f': {devices.fault}' if devices.fault else ''}"
        raise BuildError(message, "pipeline doctor says what this machine lacks")
    needs_source = any(job.settings.test_sources for job in jobs)
    records, tested = read_records(out, name), {}
    with snapshot(plan, (out,), progress) if needs_source else nullcontext() as source:
        for job in (with_installed_torch(job, interpreters) for job in jobs):
            progress.step(job.id)
            path = cache_dir() / "logs" / name / f"{job.id}.{key}.log"
            log = Log(path, progress, verbose, plan.recipe.workflow.secrets)
            checker = WheelChecker(job, source, interpreters, log)
            for python in job.python:
                wheel = _wheel_for(records, job.id, python, out)
                with explained():
                    runs = (
                        [checker.gpu_test(wheel, python, devices)]
                        if gpu
                        else checker.test(wheel, python)
                    )
                tests = tuple(dict.fromkeys((*records[wheel].tests, *runs)))
                tested[wheel] = records[wheel] = records[wheel].model_copy(update={"tests": tests})
                write_record(wheel, records[wheel])
    return tested


def _wheel_for(
    records: dict[Path, WheelRecord], job_id: str, python: PythonVersion, out: Path
) -> Path:
    for wheel, record in records.items():
        if record.job == job_id and python in record.pythons:
            if file_sha256(wheel) != record.sha256:
                raise BuildError(f"{wheel} has changed since it was gated", "build it again")
            return wheel
    raise UsageError(f"{out} has no wheel of {job_id} for Python {python}", "build it first")
