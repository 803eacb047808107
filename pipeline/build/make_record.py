"""Writing down what a wheel was built from, and with what."""

import os
import platform
from importlib.metadata import version
from pathlib import Path
from typing import Any

from packaging.utils import parse_wheel_filename

from pipeline.build.inputs import Inputs
from pipeline.plan.axes import Flavor, PythonVersion
from pipeline.plan.job import Job
from pipeline.record import Toolchain, Vendored, WheelRecord, file_sha256


def make_record(
    inputs: Inputs, wheel: Path, facts: dict[str, Any], vendored: tuple[Vendored, ...]
) -> WheelRecord:
    """`facts` is what the build's own steps reported. The gate's verdict and tests come later."""
    job = inputs.job
    distribution, stamped, _, _ = parse_wheel_filename(wheel.name)
    return WheelRecord(
        file=wheel.name,
        sha256=file_sha256(wheel),
        size=wheel.stat().st_size,
        distribution=distribution,
        version=str(stamped),
        recipe=inputs.plan.recipe.name,
        recipe_sha256=inputs.plan.file.sha256,
        **job_fields(job),
        pythons=tuple(python for python in job.python if python.can_install(wheel.name)),
        date=inputs.release_date.date,
        build=inputs.release_date.build,
        source=inputs.source.record,
        toolchain=_toolchain(inputs, facts),
        runner=_runner(),
        vendored=vendored,
        gate={},
    )


def job_fields(job: Job) -> dict[str, Any]:
    """The part of a record that repeats its job."""
    return {
        "job": job.id,
        "flavor": str(job.flavor),
        "machine": str(job.machine),
        "cuda": job.cuda and str(job.cuda),
        "torch": str(job.torch) if job.torch else None,
        "archs": str(job.archs) or None,
        "channel": job.channel,
    }


def _toolchain(inputs: Inputs, facts: dict[str, Any]) -> Toolchain:
    macos = inputs.job.flavor is Flavor.MACOS
    tools = ["delocate" if macos else "auditwheel"]
    if inputs.engine.cibuildwheel:
        tools.append("cibuildwheel")
    versions = {"pipeline": version("cuda-wheel-pipeline")} | {
        tool: version(tool) for tool in tools
    }
    if inputs.toolkit:
        versions["nvcc"] = inputs.toolkit.version
    image, digest = inputs.engine.image or (None, None)
    return Toolchain(
        engine=inputs.engine.name,
        image=image,
        image_digest=digest,
        versions=versions | facts["versions"],
        packages=inputs.supplies[PythonVersion.parse(facts["python"])].packages,
        build_requires=facts["build_requires"],
    )


def _runner() -> dict[str, str]:
    runner = {"os": platform.platform()}
    if run := os.environ.get("GITHUB_RUN_ID"):
        server, repository = (os.environ.get(f"GITHUB_{x}") for x in ("SERVER_URL", "REPOSITORY"))
        runner["name"] = os.environ.get("RUNNER_NAME", "")
        runner["environment"] = os.environ.get("RUNNER_ENVIRONMENT", "")
        runner["run"] = f"{server}/{repository}/actions/runs/{run}"
    return runner
