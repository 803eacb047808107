"""Build jobs. A wheel reaches the output folder only after it has passed the gate and its tests.

Each job gathers its inputs, runs the steps in `inside` through an engine, and stamps the wheels.
"""

import os
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from pipeline.build import output_folder, project
from pipeline.build.cache.folder import job_cache_folder, remote_store_variables, trim_cache
from pipeline.build.cache.report import CompileReport, read_report
from pipeline.build.cache.shards import export_shard, import_shards
from pipeline.build.check_wheel import WheelChecker
from pipeline.build.debug_symbols import warn_of_missing_symbols
from pipeline.build.engines.choose import open_engine, open_test_engine, with_installed_torch
from pipeline.build.engines.engine import Engine, Launch
from pipeline.build.failed_jobs import FailedJobsError, forget_failure, note_failure
from pipeline.build.inputs import Inputs, gather_inputs
from pipeline.build.inside.launcher import CompileRecord
from pipeline.build.inside.results import WheelResult
from pipeline.build.inside.spec import Shard
from pipeline.build.log import Log, explaining_failures
from pipeline.build.make_record import make_record
from pipeline.build.make_spec import make_spec
from pipeline.build.needed_wheels import copy_for_build
from pipeline.build.options import BuildOptions
from pipeline.build.project_sdist import finish_sdist
from pipeline.build.repair import name_before_stamp, stamp_wheel
from pipeline.build.root_files import set_aside_root_files
from pipeline.build.secrets import withheld_as_secrets, without_secrets
from pipeline.build.watch import watching
from pipeline.build.workspace import Workspace, open_workspace
from pipeline.cache import cache_dir
from pipeline.errors import BuildError
from pipeline.gate.report import Report
from pipeline.plan.axes import PythonVersion
from pipeline.plan.job import Job, Plan
from pipeline.plan.release_date import ReleaseDate
from pipeline.progress import Progress
from pipeline.record import WheelRecord
from pipeline.source.snapshot import Source
from pipeline.supply.packages import uv_variables


@dataclass(frozen=True)
class JobResult:
    job: Job
    engine: str
    log: Path
    stages: list[tuple[str, float]]
    """The name and the seconds of each stage."""
    compile: CompileReport
    wheels: dict[Path, WheelRecord] = field(default_factory=dict)
    """The wheels in the output folder. A shard makes none."""
    reports: tuple[Report, ...] = ()
    """The gate's report on each wheel, in the same order."""


def build_jobs(
    plan: Plan, source: Source, release_date: ReleaseDate, options: BuildOptions, progress: Progress
) -> Iterator[JobResult]:
    """Build each job in turn. A job that fails leaves no wheel, and raises BuildError.

    With `options.keep_going`, the other jobs are built first.
    """
    repository = source.record.repository
    if repository and repository.dirty and os.environ.get("GITHUB_ACTIONS"):
        progress.warn("a step has changed the checkout, so a release will refuse these wheels")
    jobs = [
        with_installed_torch(job, options.engine, options.interpreters, progress)
        for job in plan.jobs
    ]
    for job in jobs:
        project.require_supported_pythons(source.original / job.settings.package_dir, job)
    withheld = withheld_as_secrets(plan)
    if withheld:
        progress.step(
            f"withheld from the build as secrets: {', '.join(withheld)}"
            " (to pass one, name it in the recipe's pass-env)"
        )
    failed = []
    for job in jobs:
        forget_failure(options.out, plan.recipe.name, job)
        try:
            yield _run_job(plan, job, source, release_date, options, progress)
        except BuildError as error:
            # A wrong version is no fault of this one job.
            has_wrong_version = any(rule.fix in error.message for rule in options.version_rules)
            if not options.keep_going or has_wrong_version:
                raise
            note_failure(options.out, plan.recipe.name, job, source.record, error, progress)
            failed.append(job.id)
    if failed:
        raise FailedJobsError(failed)


def _run_job(
    plan: Plan,
    job: Job,
    source: Source,
    release_date: ReleaseDate,
    options: BuildOptions,
    progress: Progress,
) -> JobResult:
    progress.step(f"{job.id}: Python {job.python_list}")
    with open_workspace(plan.recipe.name, job.id, progress) as workspace, explaining_failures():
        path = cache_dir() / "logs" / plan.recipe.name / f"{job.id}.log"
        log = Log(path, progress, options.verbose, plan.recipe.workflow.secrets)
        engine = open_engine(options.engine, job, options.interpreters, progress)
        _recover_from_killed_build(engine, workspace, plan, job, progress)
        workspace.create()
        log.start_stage(f"tools for the {engine.name} engine")
        inputs = gather_inputs(plan, job, release_date, source, engine, options, progress)
        if options.shard:
            return _build_shard(inputs, options.shard, workspace, log)
        return _build_wheels(inputs, workspace, log)


def _recover_from_killed_build(
    engine: Engine, workspace: Workspace, plan: Plan, job: Job, progress: Progress
) -> None:
    """A container that was killed with this command may have left files that root owns."""
    folders = [workspace.root, job_cache_folder(plan.recipe.name, job)]
    if engine.image:
        engine.image.clean_up(workspace.root, folders)
    for folder in folders:
        set_aside_root_files(folder, progress)


def _build_shard(inputs: Inputs, shard: Shard, workspace: Workspace, log: Log) -> JobResult:
    """Compile one share of the kernels, and export its cache entries to the output folder."""
    job, out = inputs.job, inputs.options.out
    started = time.time() - 1  # Some file systems store times in whole seconds.
    compile_report = _run_engine(inputs, workspace, log)
    output_folder.create_output_folder(out)
    export = out / "shards" / job.id / str(shard.number)
    export_shard(inputs.store, started, job, export)
    return JobResult(job, inputs.engine.name, log.path, log.stage_times(), compile_report)


def _build_wheels(inputs: Inputs, workspace: Workspace, log: Log) -> JobResult:
    job, out = inputs.job, inputs.options.out
    output_folder.remove_stale_wheels(out, inputs.plan.recipe.name, job, inputs.release_date)
    compile_report = _run_engine(inputs, workspace, log)
    records = _stamp_wheels(inputs, workspace, log)
    _require_wheel_for_each_python(job, records, log)
    _warn_if_nothing_was_compiled(job, records, log)
    _warn_of_fallback_version(inputs, records, log)
    sdist = None
    if job.builds_sdist:
        sdist = finish_sdist(inputs, workspace, records.values(), log.progress)

    options = inputs.options
    test_engine = open_test_engine(options.engine, job, options.interpreters, log.progress)
    checker = WheelChecker(
        job, inputs.plan.file.root, inputs.source, test_engine, log, inputs.needed_wheels
    )
    reports = {}
    for wheel, record in records.items():
        reports[wheel] = checker.gate(wheel, record)
    tests = checker.all_tests(reports, at_once=inputs.parallelism.jobs)
    for wheel, report in reports.items():
        evidence = {"tests": tuple(tests[wheel]), "gate": report.to_json(), "sdist": sdist}
        records[wheel] = records[wheel].model_copy(update=evidence)

    wheels = {}
    for wheel, record in records.items():
        path = output_folder.add_wheel(out, wheel, record)
        wheels[path] = record
    return JobResult(
        job=job,
        engine=inputs.engine.name,
        log=log.path,
        stages=log.stage_times(),
        compile=compile_report,
        wheels=wheels,
        reports=tuple(reports.values()),
    )


def _run_engine(inputs: Inputs, workspace: Workspace, log: Log) -> CompileReport:
    """Fill the workspace, and let the engine run the build steps in it."""
    job, options = inputs.job, inputs.options
    log.start_stage("source")
    inputs.source.copy(workspace.project)
    if options.from_shards:
        count = import_shards(options.from_shards, job, inputs.store)
        log.progress.step(f"  {count} shards found; what they lack is compiled here")

    copy_for_build(inputs.needed_wheels, workspace.results)
    workspace.add_steps(make_spec(inputs, workspace))
    with watching(job, inputs.source.folder, workspace.results, log):
        inputs.engine.run(_prepare_launch(inputs, workspace), log)

    trim_cache(inputs.store, job.settings.cache_size)
    report = read_report(workspace.results)
    if report.ccache:
        log.progress.warn(
            "the project wraps nvcc in ccache, which serves stale kernels when there are several "
            "archs; it was switched off for this build"
        )
    return report


def _prepare_launch(inputs: Inputs, workspace: Workspace) -> Launch:
    pass_env = inputs.job.settings.pass_env
    remote_store = remote_store_variables() if inputs.options.cache else {}
    env = without_secrets(pass_env) | uv_variables() | remote_store
    readable: set[Path] = set()
    for supply in inputs.supplies.values():
        readable.update(supply.mounts)
    return Launch(
        job=inputs.job,
        workspace=workspace,
        build_tools=inputs.build_tools,
        env=env,
        forwarded=(*pass_env, *remote_store),
        readable=readable,
        store=inputs.store,
    )


def _stamp_wheels(inputs: Inputs, workspace: Workspace, log: Log) -> dict[Path, WheelRecord]:
    """Stamp and compress the repaired wheels, and return each with its record."""
    log.start_stage("stamp and compress")
    records = {}
    compiles = CompileRecord.read_all(workspace.results)
    for path in sorted(workspace.repaired.glob("*.whl")):
        result = WheelResult.read(workspace.results, path)
        # The repair step may have given the wheel another name, for cibuildwheel's sake.
        repaired = path.rename(path.with_name(name_before_stamp(result.file, inputs.job)))
        python = PythonVersion.parse(result.python)
        wheel = stamp_wheel(
            repaired,
            result.repair,
            inputs.job,
            inputs.release_date,
            inputs.supplies[python],
            workspace.finished,
            inputs.epoch,
            inputs.other_parts(python),
        )
        repaired.unlink()
        warn_of_missing_symbols(inputs.job, result.repair, log.progress)
        records[wheel] = make_record(inputs, wheel, result, compiles)
    return records


def _warn_if_nothing_was_compiled(job: Job, records: dict[Path, WheelRecord], log: Log) -> None:
    for record in records.values():
        if job.cuda and not record.toolchain.ran_compiler:
            log.progress.warn(
                f"no compiler ran for {record.file}, so its code was not built from this source."
                " The provenance will say so. If setup.py downloads a prebuilt wheel, set its"
                " *_FORCE_BUILD variable in the recipe's env"
            )


def _warn_of_fallback_version(inputs: Inputs, records: dict[Path, WheelRecord], log: Log) -> None:
    if inputs.job.settings.version:
        return
    for version in {record.version for record in records.values()}:
        warning = project.fallback_version_warning(version, inputs.package)
        if warning:
            log.progress.warn(warning)


def _require_wheel_for_each_python(job: Job, records: dict[Path, WheelRecord], log: Log) -> None:
    for python in job.python:
        if not any(python in record.pythons for record in records.values()):
            message = f"the build gave no wheel that Python {python} can install"
            raise BuildError(message, "check the tags that the project's backend sets", log.path)
