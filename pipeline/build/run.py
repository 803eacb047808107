"""Building jobs: gather, compile, repair, gate, test, and only then hand the wheels over."""

import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from pipeline.build import output_folder, project
from pipeline.build.cache import compile_cache
from pipeline.build.cache.compile_cache import CompileReport
from pipeline.build.check_wheel import WheelChecker
from pipeline.build.engines import Launch, open_engine
from pipeline.build.inputs import Inputs, gather_inputs
from pipeline.build.inside.results import WheelResult
from pipeline.build.log import Log
from pipeline.build.make_record import make_record
from pipeline.build.make_spec import make_spec
from pipeline.build.options import BuildOptions
from pipeline.build.repair import stamp_wheel
from pipeline.build.secrets import withheld_as_secrets, without_secrets
from pipeline.build.workspace import Workspace, open_workspace
from pipeline.cache import cache_dir
from pipeline.doctor.causes import explain
from pipeline.errors import BuildError, UsageError
from pipeline.gate.report import Report
from pipeline.plan.axes import INSTALLED_TORCH, PythonVersion
from pipeline.plan.job import Job, Plan
from pipeline.plan.jobs import labelled
from pipeline.plan.release_date import ReleaseDate
from pipeline.progress import Progress
from pipeline.record import WheelRecord
from pipeline.source.snapshot import Source
from pipeline.supply.packages import uv_variables
from pipeline.supply.torch import installed_torch


@dataclass(frozen=True)
class JobResult:
    job: Job
    engine: str
    log: Path
    stages: list[tuple[str, float]]
    compile: CompileReport
    wheels: dict[Path, WheelRecord] = field(default_factory=dict)
    reports: tuple[Report, ...] = ()


def each_job(
    plan: Plan, source: Source, release_date: ReleaseDate, options: BuildOptions, progress: Progress
) -> Iterator[JobResult]:
    """Build each job in turn. The first that fails raises BuildError, and leaves no wheel."""
    repository = source.record.repository
    if repository and repository.dirty and os.environ.get("GITHUB_ACTIONS"):
        progress.warn("a step has changed the checkout, so a release will refuse these wheels")
    jobs = [with_installed_torch(job, options.interpreters) for job in plan.jobs]
    for job in jobs:
        project.require_supported_pythons(source.original / job.settings.package_dir, job)
    if withheld := withheld_as_secrets(plan):
        progress.step(
            f"withheld from the build as secrets: {', '.join(withheld)}"
            " (to pass one, name it in the recipe's pass-env)"
        )
    for job in jobs:
        progress.step(f"{job.id}: Python {job.python_list}")
        with open_workspace(plan.recipe.name, job.id, progress) as workspace:
            path = cache_dir() / "logs" / plan.recipe.name / f"{job.id}.log"
            log = Log(path, progress, options.verbose, plan.recipe.workflow.secrets)
            with explained():
                result = _build(plan, job, release_date, source, options, workspace, log)
        yield result


def with_installed_torch(job: Job, interpreters: Mapping[PythonVersion, Path]) -> Job:
    """The job with the version that `torch: installed` stands for."""
    if job.torch != INSTALLED_TORCH:
        return job
    if not interpreters.keys() >= set(job.python):
        fix = "give that environment's interpreter, as in --python $CONDA_PREFIX/bin/python"
        raise UsageError("torch: installed builds against the torch of one environment", fix)
    versions = {installed_torch(interpreters[python]) for python in job.python}
    if len(versions) > 1:
        message = (
            f"those environments have different torches: {', '.join(sorted(map(str, versions)))}"
        )
        raise UsageError(message, "build for one at a time")
    return labelled(replace(job, torch=versions.pop()))


@contextmanager
def explained() -> Iterator[None]:
    """Add to a failure the cause that its log shows."""
    try:
        yield
    except BuildError as error:
        if error.log:
            for cause in explain(error.log)[:1]:
                error.message += f"\ncause: {cause.message}"
                error.fix = cause.fix
            error.message += f"\nlog:   {error.log}"
        raise


def _build(
    plan: Plan,
    job: Job,
    release_date: ReleaseDate,
    source: Source,
    options: BuildOptions,
    workspace: Workspace,
    log: Log,
) -> JobResult:
    name = plan.recipe.name
    engine = open_engine(options.engine, job, log.progress)
    log.stage(f"tools for the {engine.name} engine")
    inputs = gather_inputs(plan, job, release_date, source, engine, options, log.progress)
    if options.shard:
        started = time.time() - 1  # some file systems keep whole seconds
        compiled = _compile(inputs, workspace, log)
        output_folder.make_out(options.out)
        export = options.out / "shards" / job.id / str(options.shard.number)
        compile_cache.export_shard(inputs.store, started, job, export)
        return JobResult(job, engine.name, log.path, log.stages(), compiled)

    output_folder.clear_stale(options.out, name, job, release_date)
    compiled = _compile(inputs, workspace, log)
    wheels = _finish(inputs, workspace, log)

    checker = WheelChecker(job, source, options.interpreters, log)
    reports = {wheel: checker.gate(wheel, release_date) for wheel in wheels}
    for wheel, report in reports.items():
        tests = checker.all_tests(wheel, report)
        wheels[wheel] = wheels[wheel].model_copy(update={"gate": report.to_json(), "tests": tests})
    landed = {
        output_folder.land(options.out, wheel, record): record for wheel, record in wheels.items()
    }
    return JobResult(
        job, engine.name, log.path, log.stages(), compiled, landed, tuple(reports.values())
    )


def _compile(inputs: Inputs, workspace: Workspace, log: Log) -> CompileReport:
    job, options = inputs.job, inputs.options
    log.stage("source")
    inputs.source.copy(workspace.project)
    if options.from_shards:
        found = compile_cache.import_shards(options.from_shards, job, inputs.store)
        log.progress.step(f"  {found} shards found; what they lack is compiled here")

    remote = compile_cache.remote_store_variables() if options.cache else {}
    env = without_secrets(job.settings.pass_env) | uv_variables() | remote
    writable = []
    if inputs.engine.image:
        # Apart from this machine's, which a killed container would leave root's files in.
        env["UV_CACHE_DIR"] = str(cache_dir() / "uv-container")
        Path(env["UV_CACHE_DIR"]).mkdir(exist_ok=True)
        env["UV_LINK_MODE"] = "copy"
        writable = [workspace.results, inputs.store, Path(env["UV_CACHE_DIR"])]
    workspace.add_steps(make_spec(inputs, workspace, writable))
    launch = Launch(
        job=job,
        workspace=workspace,
        build_tools=inputs.build_tools,
        env=env,
        forwarded=(*job.settings.pass_env, *remote, "UV_CACHE_DIR", "UV_LINK_MODE"),
        readable={path for supply in inputs.supplies.values() for path in supply.mounts},
        writable=writable,
        interpreters=options.interpreters,
    )
    inputs.engine.run(launch, log)
    compile_cache.trim(inputs.store, job.settings.cache_size)
    report = compile_cache.read_report(workspace.results)
    if report.ccache:
        log.progress.warn(
            "the project wraps nvcc in ccache, which serves stale kernels when there are several "
            "archs; it was switched off for this build"
        )
    return report


def _finish(inputs: Inputs, workspace: Workspace, log: Log) -> dict[Path, WheelRecord]:
    log.stage("stamp and compress")
    wheels = {}
    for handed in sorted(workspace.repaired.glob("*.whl")):
        result = WheelResult.read(workspace.results, handed)
        repaired = handed.rename(handed.with_name(result.file))
        supply = inputs.supplies[PythonVersion.parse(result.python)]
        wheel = stamp_wheel(
            repaired,
            result.repair,
            inputs.job,
            inputs.release_date,
            supply,
            workspace.finished,
            inputs.epoch,
        )
        repaired.unlink()
        wheels[wheel] = make_record(inputs, wheel, result)
    served = {python for record in wheels.values() for python in record.pythons}
    for python in set(inputs.job.python) - served:
        message = f"the build gave no wheel that Python {python} can install"
        raise BuildError(message, "check the tags that the project's backend sets", log.path)
    return wheels
