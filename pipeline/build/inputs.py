"""Gather everything that one job is built from, and download what the cache lacks."""

from dataclasses import dataclass
from pathlib import Path

from pipeline.build.cache.folder import job_cache_folder, supply_sccache
from pipeline.build.engines.engine import Engine
from pipeline.build.job_tools import gather_tools
from pipeline.build.needed_wheels import NeededWheels, find_needed_wheels
from pipeline.build.options import BuildOptions
from pipeline.build.parallelism import Parallelism
from pipeline.build.part_pins import OtherParts
from pipeline.plan.axes import PythonVersion
from pipeline.plan.job import Job, Plan
from pipeline.plan.placeholders import expand_placeholders
from pipeline.plan.release_date import ReleaseDate
from pipeline.progress import Progress
from pipeline.source.snapshot import Source
from pipeline.supply.build_tools import supply_build_tools
from pipeline.supply.compiler import Compiler
from pipeline.supply.supply import Supply
from pipeline.supply.toolkit import Toolkit


@dataclass(frozen=True)
class Inputs:
    plan: Plan
    job: Job
    release_date: ReleaseDate
    source: Source
    engine: Engine
    options: BuildOptions
    toolkit: Toolkit | None
    compiler: Compiler
    build_tools: Path
    """The folder of the packages and programs that the build steps use."""
    sccache: Path | None
    """None if the compile cache is off, or if sccache cannot be fetched."""
    supplies: dict[PythonVersion, Supply]
    """For each Python, the toolkit, the compiler, the libraries and torch, added together."""
    parallelism: Parallelism
    needed_wheels: NeededWheels

    def other_parts(self, python: PythonVersion) -> OtherParts:
        jobs = [job for job in self.plan.all_jobs if job.part != self.job.part]
        return OtherParts(jobs, self.needed_wheels[python])

    @property
    def epoch(self) -> int:
        """The modification time of the files in the wheels."""
        return self.source.commit_time or int(self.release_date.midnight.timestamp())

    @property
    def package(self) -> Path:
        """The snapshot's folder that has the pyproject.toml or setup.py."""
        return self.source.folder / self.job.settings.package_dir

    @property
    def store(self) -> Path:
        """The job's folder in the compile cache."""
        return job_cache_folder(self.plan.recipe.name, self.job)

    def expand(self, text: str) -> str:
        """Fill in the placeholders of a recipe value."""
        return expand_placeholders(text, self.job, self.parallelism.jobs, self.parallelism.threads)


def gather_inputs(
    plan: Plan,
    job: Job,
    release_date: ReleaseDate,
    source: Source,
    engine: Engine,
    options: BuildOptions,
    progress: Progress,
) -> Inputs:
    needed_wheels = find_needed_wheels(plan, job, options.out)
    tools = gather_tools(job, plan.file.root, engine, progress)
    return Inputs(
        plan=plan,
        job=job,
        release_date=release_date,
        source=source,
        engine=engine,
        options=options,
        toolkit=tools.toolkit,
        compiler=tools.compiler,
        supplies=tools.supplies,
        parallelism=tools.parallelism,
        needed_wheels=needed_wheels,
        build_tools=supply_build_tools(job),
        sccache=supply_sccache(progress) if options.cache else None,
    )
