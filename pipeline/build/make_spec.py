"""Turn a job's inputs into the `Spec` that the build steps read."""

import shlex
from pathlib import Path

from pipeline.build import project
from pipeline.build.cache.folder import (
    has_remote_store,
    sccache_variables,
    server_variables,
)
from pipeline.build.cibuildwheel_adapter import read_project_settings
from pipeline.build.cmake_options import backend_options, block_options
from pipeline.build.inputs import Inputs
from pipeline.build.inside.spec import CmakeSpec, PythonSpec, Spec
from pipeline.build.job_tools import build_flags, build_variables, torch_arch_list
from pipeline.build.repair import repair_rules
from pipeline.build.workspace import Workspace
from pipeline.plan.axes import Flavor, PythonVersion
from pipeline.plan.job import Job


def make_spec(inputs: Inputs, workspace: Workspace) -> Spec:
    job, settings = inputs.job, inputs.job.settings
    root = inputs.engine.project_folder(workspace)
    source = root / inputs.source.project_path
    package = source / settings.package_dir
    repo = root / "repo" if inputs.source.has_repo else source
    return Spec(
        repo=str(repo),
        source=str(source),
        package=str(package),
        scratch=str(inputs.engine.scratch_folder(workspace)),
        results=str(workspace.results),
        uv=str(inputs.build_tools / "bin" / "uv"),
        pythons={
            str(python): _make_python_spec(inputs, python, source, package) for python in job.python
        },
        env={name: inputs.expand(value) for name, value in settings.env.items()},
        before_all=[_fill_command(hook, repo, package) for hook in settings.before_all],
        before_build=[_fill_command(hook, repo, package) for hook in settings.before_build],
        cmake=_make_cmake_spec(inputs),
        cmake_block_options=block_options(settings, inputs.expand),
        cmake_backend_options=backend_options(settings, inputs.expand),
        build_requires=[inputs.expand(text) for text in settings.build_requires],
        isolation=settings.isolation,
        version=settings.version or project.static_version(inputs.package),
        version_rules=list(inputs.options.version_rules),
        local_version=inputs.release_date.local_version(job),
        platform_tag=_platform_tag(job),
        builds_sdist=job.builds_sdist and not inputs.options.shard,
        cubin_archs=[arch.name for arch in job.archs.cubin],
        ptx_archs=[arch.name for arch in job.archs.ptx],
        force_archs=settings.force_archs,
        stand_in_archs=_stand_in_archs(job),
        nvcc_host=str(inputs.compiler.nvcc_host) if inputs.compiler.nvcc_host else None,
        nvcc_host_links=inputs.compiler.also_links,
        share_across_pythons=settings.share_across_pythons,
        cache_is_on=inputs.options.cache,
        sccache=str(inputs.sccache) if inputs.sccache else None,
        sccache_only=sorted(sccache_variables()),
        has_remote_store=has_remote_store(),
        sccache_env=server_variables(inputs.store, settings.cache_size),
        selected_shard=inputs.options.shard,
    )


def _stand_in_archs(job: Job) -> list[list[str]] | None:
    """Return the cubin and PTX archs in TORCH_CUDA_ARCH_LIST, if any stands in for another."""
    listed = torch_arch_list(job)
    if listed == job.archs:
        return None
    # torch compiles a cubin for each arch in its list.
    return [[arch.name for arch in listed.all], [arch.name for arch in listed.ptx]]


def _platform_tag(job: Job) -> str:
    """Return the job's platform tag as it is before repair."""
    if job.flavor is Flavor.MACOS:
        major = job.settings.macos_target.split(".")[0]
        return f"macosx_{major}_0_{job.machine}"
    return f"linux_{job.machine}"


def _make_cmake_spec(inputs: Inputs) -> CmakeSpec | None:
    cmake = inputs.job.settings.cmake
    if cmake is None:
        return None
    return CmakeSpec(
        source_dir=cmake.source_dir,
        target=list(cmake.target),
        defines={name: inputs.expand(value) for name, value in cmake.defines.items()},
        unset=list(cmake.unset),
        stage=dict(cmake.stage),
    )


def _make_python_spec(
    inputs: Inputs, python: PythonVersion, source: Path, package: Path
) -> PythonSpec:
    job, supply = inputs.job, inputs.supplies[python]
    project_settings = read_project_settings(inputs.package, job, python)
    variables = build_variables(job, inputs.parallelism) | {"SOURCE_DATE_EPOCH": str(inputs.epoch)}
    paths = {}
    for name, folders in supply.paths.items():
        paths[name] = [str(folder) for folder in folders]
    interpreter = inputs.engine.build_interpreter(job, python)
    return PythonSpec(
        interpreter=str(interpreter) if interpreter else None,
        env=supply.env | variables,
        paths=paths,
        flags=build_flags(job, supply),
        site_packages=[str(folder) for folder in supply.site_packages],
        project_environment=project_settings.environment,
        project_before_all=_fill_command(project_settings.before_all, source, package),
        project_before_build=_fill_command(project_settings.before_build, source, package),
        config_settings=_merge_config_settings(
            inputs, project_settings.config_settings, source, package
        ),
        repair=repair_rules(job, supply),
    )


def _merge_config_settings(
    inputs: Inputs, from_project: dict[str, str | list[str]], source: Path, package: Path
) -> dict[str, str | list[str]]:
    """Merge the project's and the recipe's `config-settings`. The recipe wins a conflict."""
    merged = {}
    for name, value in from_project.items():
        texts = [value] if isinstance(value, str) else value
        merged[name] = [_fill_folders(text, str(source), str(package)) for text in texts]
    for name, values in inputs.job.settings.config_settings.items():
        merged[name] = [inputs.expand(text) for text in values]
    # A backend expects a single value as a string, and not as a list.
    return {name: texts[0] if len(texts) == 1 else texts for name, texts in merged.items()}


def _fill_folders(text: str, project_folder: str, package_folder: str) -> str:
    """Fill in `{project}` and `{package}`, as cibuildwheel does."""
    return text.replace("{project}", project_folder).replace("{package}", package_folder)


def _fill_command(command: str, project_folder: Path, package_folder: Path) -> str:
    """Fill in the two folders of a shell command, with quotes where the shell needs them."""
    return _fill_folders(
        command, shlex.quote(str(project_folder)), shlex.quote(str(package_folder))
    )
