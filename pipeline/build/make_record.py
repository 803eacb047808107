"""Make the build record, which says what a wheel was built from and with which tools."""

import os
import platform
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from packaging.utils import parse_wheel_filename

from pipeline.build.debug_symbols import symbols_record
from pipeline.build.inputs import Inputs
from pipeline.build.inside.launcher import CompileRecord
from pipeline.build.inside.results import WheelResult
from pipeline.build.needed_wheels import find_symbols_from_parts
from pipeline.build.part_pins import backend_name
from pipeline.build.repair import vendored_records
from pipeline.plan.axes import Flavor, PythonVersion
from pipeline.plan.job import Job
from pipeline.record import Toolchain, WheelRecord, file_sha256


def make_record(
    inputs: Inputs, wheel: Path, result: WheelResult, compiles: Sequence[CompileRecord]
) -> WheelRecord:
    """Make the record of a stamped wheel. The gate's report and the tests are added later."""
    job = inputs.job
    distribution, stamped_version, _, _ = parse_wheel_filename(wheel.name)
    project = backend_name(result.file)
    pythons = tuple(python for python in job.python if python.can_install(wheel.name))
    needed = {path for python in pythons for path in inputs.needed_wheels[python]}
    return WheelRecord(
        file=wheel.name,
        sha256=file_sha256(wheel),
        size=wheel.stat().st_size,
        distribution=distribution,
        project=None if project == distribution else project,
        version=str(stamped_version),
        recipe=inputs.plan.recipe.name,
        recipe_sha256=inputs.plan.file.sha256,
        **job_fields(job),
        pythons=pythons,
        date=inputs.release_date.date,
        build=inputs.release_date.build,
        source=inputs.source.record,
        toolchain=_describe_toolchain(inputs, result, compiles),
        runner=_describe_runner(),
        vendored=vendored_records(result.repair),
        debug_symbols=symbols_record(wheel),
        needs={path.name: file_sha256(path) for path in sorted(needed)},
        symbols_from_parts=find_symbols_from_parts(wheel, needed),
        gate={},
    )


def job_fields(job: Job) -> dict[str, Any]:
    """Return the fields of a record that are copied from its job."""
    return {
        "job": job.id,
        "flavor": str(job.flavor),
        "machine": str(job.machine),
        "cuda": str(job.cuda) if job.cuda else None,
        "torch": str(job.only_torch) if job.only_torch else None,
        "archs": str(job.archs) or None,
        "channel": job.channel,
    }


def _describe_toolchain(
    inputs: Inputs, result: WheelResult, compiles: Sequence[CompileRecord]
) -> Toolchain:
    versions = {"pipeline": version("cuda-wheel-pipeline")}
    repair_tool = "delocate" if inputs.job.flavor is Flavor.MACOS else "auditwheel"
    versions[repair_tool] = version(repair_tool)
    if inputs.engine.uses_cibuildwheel:
        versions["cibuildwheel"] = version("cibuildwheel")
    if inputs.toolkit:
        versions["nvcc"] = inputs.toolkit.version
    image = inputs.engine.image
    # What a hook compiled can end up in the wheel of any Python.
    own_compiles = [each for each in compiles if each.backend_python in (None, result.python)]
    native_cpu_files = {each.name for each in own_compiles if each.for_native_cpu}
    without_python = {each.name for each in own_compiles if each.without_python}
    return Toolchain(
        engine=inputs.engine.name,
        image=image.name if image else None,
        image_digest=image.digest if image else None,
        versions=versions | result.versions,
        packages=inputs.supplies[PythonVersion.parse(result.python)].packages,
        build_requires=result.build_requires,
        ran_compiler=bool(own_compiles),
        native_cpu_files=tuple(sorted(native_cpu_files)),
        compiled_without_python=tuple(sorted(without_python)),
    )


def _describe_runner() -> dict[str, str]:
    runner = {"os": platform.platform()}
    run_id = os.environ.get("GITHUB_RUN_ID")
    if run_id:
        server = os.environ.get("GITHUB_SERVER_URL")
        repository = os.environ.get("GITHUB_REPOSITORY")
        runner["name"] = os.environ.get("RUNNER_NAME", "")
        runner["environment"] = os.environ.get("RUNNER_ENVIRONMENT", "")
        runner["run"] = f"{server}/{repository}/actions/runs/{run_id}"
    return runner
