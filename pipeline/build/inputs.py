"""Gather everything that one job is built from, and download what the cache lacks."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

from pipeline.build.cache.folder import job_cache_folder
from pipeline.build.engines import Engine
from pipeline.build.options import BuildOptions
from pipeline.build.parallelism import Parallelism, choose_parallelism
from pipeline.machine import resources
from pipeline.machine.toolchain import newest_gcc
from pipeline.paths import expand_home
from pipeline.plan.axes import Flavor, PythonVersion
from pipeline.plan.job import Job, Plan
from pipeline.plan.placeholders import expand_placeholders
from pipeline.plan.release_date import ReleaseDate
from pipeline.progress import Progress
from pipeline.source.snapshot import Source
from pipeline.supply.build_tools import supply_build_tools
from pipeline.supply.compiler import Compiler, choose_compiler
from pipeline.supply.libraries import supply_libraries
from pipeline.supply.supply import Supply
from pipeline.supply.toolkit import Toolkit, installed_toolkit, supply_toolkit
from pipeline.supply.torch import supply_torch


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
    supplies: dict[PythonVersion, Supply]
    """For each Python, the toolkit, the compiler, the libraries and torch, added together."""
    parallelism: Parallelism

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
    toolkit = _find_toolkit(plan, job, progress)
    requested_compiler = None if job.flavor is Flavor.MACOS else job.settings.host_compiler
    newest_accepted_gcc = newest_gcc(toolkit.home) if toolkit else None
    compiler = choose_compiler(requested_compiler, engine.gcc, newest_accepted_gcc, progress)

    shared = compiler.supply + supply_libraries(job, progress)
    if toolkit:
        shared = toolkit.supply + shared
    supplies = dict.fromkeys(job.python, shared)
    if job.torch:
        for python in job.python:
            torch = supply_torch(job, python, options.interpreters.get(python), progress)
            supplies[python] = _add_torch(shared, torch)

    max_jobs = job.settings.env.get("MAX_JOBS") or os.environ.get("MAX_JOBS")
    return Inputs(
        plan=plan,
        job=job,
        release_date=release_date,
        source=source,
        engine=engine,
        options=options,
        toolkit=toolkit,
        compiler=compiler,
        supplies=supplies,
        parallelism=choose_parallelism(
            resources.usable_cores(), resources.usable_memory(), max_jobs
        ),
        build_tools=supply_build_tools(job),
    )


def _find_toolkit(plan: Plan, job: Job, progress: Progress) -> Toolkit | None:
    if not job.cuda:
        return None
    if job.settings.cuda_home:
        home = plan.file.root / expand_home(job.settings.cuda_home)
        return installed_toolkit(home, job.cuda)
    return supply_toolkit(job.cuda, progress)


def _add_torch(shared: Supply, torch: Supply) -> Supply:
    """The toolkit's headers come first, but torch's packages are those imported and required."""
    return replace(
        shared + torch,
        site_packages=torch.site_packages + shared.site_packages,
        packages=(torch + shared).packages,
    )
