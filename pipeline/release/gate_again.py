"""Run the gate on each wheel again before its release.

A build record may come from another machine, so a release does not rely on what the record says.
"""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from pipeline.build.make_record import job_fields
from pipeline.errors import ReleaseError
from pipeline.gate import render
from pipeline.gate.verify import add_probe_results, verify_wheel
from pipeline.plan.axes import INSTALLED_TORCH, TorchVersion
from pipeline.plan.job import Job, Plan
from pipeline.plan.jobs import with_label
from pipeline.progress import Progress
from pipeline.record import WheelRecord


def gate_again(
    plan: Plan, wheels: Mapping[Path, WheelRecord], progress: Progress
) -> dict[Path, WheelRecord]:
    """Gate the wheels, and return their records, updated from the wheels and the recipe."""
    noun = "wheel" if len(wheels) == 1 else "wheels"
    progress.step(f"checking {len(wheels)} {noun} against the recipe")
    jobs = {job.id: job for job in plan.jobs}
    return {path: _gate(plan, jobs[record.job], path, record) for path, record in wheels.items()}


def rebuild_fix(plan: Plan, job_id: str) -> str:
    return f"build it again: pipeline build {plan.file.path} --job {job_id}"


def changed_wheel_error(plan: Plan, path: Path, record: WheelRecord) -> ReleaseError:
    message = f"{path} has changed since it passed the gate"
    return ReleaseError(message, rebuild_fix(plan, record.job))


def _gate(plan: Plan, job: Job, path: Path, record: WheelRecord) -> WheelRecord:
    fix = rebuild_fix(plan, job.id)
    if job.torch == INSTALLED_TORCH:
        if not record.torch:
            raise ReleaseError(f"the build record of {path} has no torch version", fix)
        job = with_label(replace(job, torch=TorchVersion.parse(record.torch)))

    expectation = record.expectation(job)
    report = verify_wheel(path, expectation)
    # A probe runs the wheel's code, and a release never does that. Use the recorded results.
    features = record.compatibility.features
    probe_results = {name: bool(features.get(name)) for name, _ in expectation.probes}
    if probe_results:
        report = add_probe_results(report, probe_results)

    if report.facts.sha256 != record.sha256:
        raise changed_wheel_error(plan, path, record)
    if not report.ok:
        raise ReleaseError(f"the gate refuses {render.terminal(report)}", fix)
    for python in record.pythons:
        if not python.can_install(path.name):
            raise ReleaseError(
                f"Python {python} cannot install {path}, but the build record says that it can", fix
            )
    return record.model_copy(
        update={
            "gate": report.to_json(),
            "size": report.facts.size,
            "distribution": report.facts.name,
            "version": str(report.facts.version),
            **job_fields(job),
        }
    )
