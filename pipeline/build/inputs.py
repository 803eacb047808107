"""Everything that one job is built from, and the description of the build that follows from it."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

from pipeline.build import project
from pipeline.build.cache import compile_cache
from pipeline.build.engines import Engine
from pipeline.build.inside.spec import CmakeSpec, PythonSpec, Spec
from pipeline.build.options import BuildOptions
from pipeline.build.parallelism import Parallelism, choose_parallelism
from pipeline.build.repair import repair_rules
from pipeline.build.workspace import Workspace
from pipeline.machine import resources
from pipeline.machine.toolchain import newest_gcc
from pipeline.paths import expand_home
from pipeline.plan.axes import Flavor, PythonVersion
from pipeline.plan.job import Job, Plan
from pipeline.plan.placeholders import expand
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
    kit: Path
    supplies: dict[PythonVersion, Supply]
    """By Python: toolkit, compiler, libraries and torch together."""
    parallelism: Parallelism

    @property
    def epoch(self) -> int:
        """The time that files in the wheels carry."""
        return self.source.time or int(self.release_date.midnight.timestamp())

    @property
    def package(self) -> Path:
        return self.source.folder / self.job.settings.package_dir

    @property
    def store(self) -> Path:
        return compile_cache.store_of(self.plan.recipe.name, self.job)

    def fill(self, text: str) -> str:
        return expand(text, self.job, *self.parallelism)


def toolkit_for(plan: Plan, job: Job, progress: Progress) -> Toolkit | None:
    if job.cuda and job.settings.cuda_home:
        home = plan.file.root / expand_home(job.settings.cuda_home)
        return installed_toolkit(home, job.cuda)
    return job.cuda and supply_toolkit(job.cuda, progress)


def gather(
    plan: Plan,
    job: Job,
    release_date: ReleaseDate,
    source: Source,
    engine: Engine,
    options: BuildOptions,
    progress: Progress,
) -> Inputs:
    """Fetch whatever the job needs that the cache lacks."""
    toolkit = toolkit_for(plan, job, progress)
    named = None if job.flavor is Flavor.MACOS else job.settings.host_compiler
    compiler = choose_compiler(
        named, engine.gcc, newest_gcc(toolkit.home) if toolkit else None, progress
    )
    common = compiler.supply + supply_libraries(job, progress)
    if toolkit:
        common = toolkit.supply + common
    supplies = dict.fromkeys(job.python, common)
    for python in job.python if job.torch else ():
        torch = supply_torch(job, python, options.interpreters.get(python), progress)
        # Torch's packages are the ones imported and required; the toolkit's headers come first.
        supplies[python] = replace(
            common + torch,
            site_packages=torch.site_packages + common.site_packages,
            packages=(torch + common).packages,
        )
    max_jobs = job.settings.env.get("MAX_JOBS") or os.environ.get("MAX_JOBS")
    parallelism = choose_parallelism(resources.cores(), resources.memory(), max_jobs)
    kit = supply_build_tools(job)
    return Inputs(
        plan,
        job,
        release_date,
        source,
        engine,
        options,
        toolkit,
        compiler,
        kit,
        supplies,
        parallelism,
    )


def describe(inputs: Inputs, workspace: Workspace, shared: list[Path]) -> Spec:
    job, settings = inputs.job, inputs.job.settings
    root, scratch = inputs.engine.folders(workspace)
    source = root / inputs.source.staged
    package = source / settings.package_dir
    repo = root / "repo" if inputs.source.has_repo else source
    system = (
        f"macosx_{settings.macos_target.split('.')[0]}_0" if job.flavor is Flavor.MACOS else "linux"
    )

    def hooks(commands: tuple[str, ...]) -> list[str]:
        return [project.fill_folders(command, str(repo), str(package)) for command in commands]

    return Spec(
        repo=str(repo),
        source=str(source),
        package=str(package),
        scratch=str(scratch),
        results=str(workspace.results),
        shared=list(map(str, shared)),
        uv=str(inputs.kit / "bin" / "uv"),
        pythons={str(each): _describe_python(inputs, each, source, package) for each in job.python},
        env={name: inputs.fill(value) for name, value in settings.env.items()},
        before_all=hooks(settings.before_all),
        before_build=hooks(settings.before_build),
        cmake=_describe_cmake(inputs),
        build_requires=list(map(inputs.fill, settings.build_requires)),
        isolation=settings.isolation,
        version=settings.version or project.static_version(inputs.package),
        local_version=inputs.release_date.local(job),
        platform_tag=f"{system}_{job.machine}",
        nvcc_host=str(inputs.compiler.nvcc_host or "") or None,
        nvcc_host_links=inputs.compiler.links,
        sccache=str(compile_cache.supply_sccache()) if inputs.options.cache else None,
        sccache_only=sorted(compile_cache.sccache_variables()),
        has_remote_store=compile_cache.has_remote_store(),
        sccache_env=compile_cache.server_variables(inputs.store, settings.cache_size),
        selected_shard=inputs.options.shard,
    )


def _describe_cmake(inputs: Inputs) -> CmakeSpec | None:
    cmake = inputs.job.settings.cmake
    if cmake is None:
        return None
    return CmakeSpec(
        source_dir=cmake.source_dir,
        target=list(cmake.target),
        defines={name: inputs.fill(value) for name, value in cmake.defines.items()},
        unset=list(cmake.unset),
        stage=dict(cmake.stage),
    )


def _describe_python(
    inputs: Inputs, python: PythonVersion, source: Path, package: Path
) -> PythonSpec:
    job, supply = inputs.job, inputs.supplies[python]
    own = project.cibuildwheel_settings(inputs.package, job, python)

    def fill(text: str, quote: bool = True) -> str:
        return project.fill_folders(text, str(source), str(package), quote)

    config = {
        name: [fill(text, quote=False) for text in ([value] if isinstance(value, str) else value)]
        for name, value in own.config_settings.items()
    }
    for name, values in job.settings.config_settings.items():
        config[name] = list(map(inputs.fill, values))
    return PythonSpec(
        env=supply.env | _variables(inputs),
        paths={name: list(map(str, folders)) for name, folders in supply.paths.items()},
        flags={"CMAKE_ARGS": " ".join((*supply.cmake_args, *_cmake_args(job)))}
        | ({"CUFLAGS": job.archs.gencode} if job.cuda else {}),  # meson reads no other
        site_packages=list(map(str, supply.site_packages)),
        project_environment=own.environment,
        project_before_all=fill(own.before_all),
        project_before_build=fill(own.before_build),
        config_settings={
            name: each[0] if len(each) == 1 else each for name, each in config.items()
        },
        repair=repair_rules(job, supply),
    )


def _variables(inputs: Inputs) -> dict[str, str]:
    job, (jobs, threads) = inputs.job, inputs.parallelism
    variables = {
        "PIPELINE_FLAVOR": job.flavor,
        "PIPELINE_CUDA_ARCHS": str(job.archs),
        "PIPELINE_GENCODE": job.archs.gencode,
        "MAX_JOBS": str(jobs),
        "CMAKE_BUILD_PARALLEL_LEVEL": str(jobs),
        "SOURCE_DATE_EPOCH": str(inputs.epoch),
    }
    if job.cuda:
        variables |= {
            "CUDAARCHS": job.archs.cmake,
            "TORCH_CUDA_ARCH_LIST": job.archs.torch,
            "NVCC_THREADS": str(threads),
        }
    return variables


def _cmake_args(job: Job) -> list[str]:
    if job.cuda:
        # CUDAARCHS is not enough: projects test for this variable before CMake has read that.
        return [f"-DCMAKE_CUDA_ARCHITECTURES={job.archs.cmake}"]
    # A project with optional CUDA must not find a toolkit that the machine happens to have.
    hidden = [f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in ("CUDA", "CUDAToolkit")]
    return [*hidden, "-DCMAKE_CUDA_COMPILER=NOTFOUND"]
