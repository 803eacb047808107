"""Gate each wheel again before its release. A build record comes from another machine."""

from dataclasses import replace
from pathlib import Path

from pipeline.build.make_record import job_fields
from pipeline.errors import ReleaseError
from pipeline.gate import render
from pipeline.gate.verify import verify_wheel, with_probes
from pipeline.plan.axes import INSTALLED_TORCH, TorchVersion
from pipeline.plan.expectation import expectation_for
from pipeline.plan.job import Job, Plan
from pipeline.plan.jobs import labelled
from pipeline.plan.release_date import ReleaseDate
from pipeline.progress import Progress
from pipeline.record import WheelRecord
from pipeline.release.preflight import Wheels


def gate_again(plan: Plan, wheels: Wheels, progress: Progress) -> dict[Path, WheelRecord]:
    """Return the records with all that the bytes or the recipe can tell taken from those."""
    jobs = {job.id: job for job in plan.jobs}
    progress.step(f"checking {len(wheels)} wheel{'s' * (len(wheels) != 1)} against the recipe")
    return {path: _gate(plan, jobs[record.job], path, record) for path, record in wheels.items()}


def _gate(plan: Plan, job: Job, path: Path, record: WheelRecord) -> WheelRecord:
    again = f"build it again: pipeline build {plan.file.path} --job {job.id}"
    if job.torch == INSTALLED_TORCH and record.torch:
        job = labelled(replace(job, torch=TorchVersion.parse(record.torch)))
    if job.torch == INSTALLED_TORCH:
        raise ReleaseError(f"the record of {path} names no torch", again)
    expectation = expectation_for(job, ReleaseDate(record.date, record.build))
    report = verify_wheel(path, expectation)
    # A probe runs the wheel's code, which a release never does. So there the record must serve.
    features = record.compatibility.features
    probed = {name: bool(features.get(name)) for name, _ in expectation.probes}
    if probed:
        report = with_probes(report, probed)
    if report.facts.sha256 != record.sha256:
        raise ReleaseError(f"{path} has changed since it passed the gate", again)
    if not report.ok:
        raise ReleaseError(f"the gate refuses {render.terminal(report)}", again)
    for python in record.pythons:
        if not python.can_install(path.name):
            raise ReleaseError(
                f"Python {python} cannot install {path}, though its record says so", again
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
