"""Run the build steps, either on this machine or in a container through cibuildwheel."""

import os
import re
import shlex
import shutil
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from pipeline.build import cibuildwheel_adapter
from pipeline.build.log import Log
from pipeline.build.workspace import Workspace
from pipeline.cache import cache_dir, fingerprint, packages_dir
from pipeline.errors import BuildError, UsageError
from pipeline.machine.container_engines import choose_engine
from pipeline.plan.axes import Flavor, PythonVersion
from pipeline.plan.job import Job
from pipeline.process import capture, try_capture
from pipeline.progress import Progress
from pipeline.supply.compiler import GCC_VERSION_COMMAND, gcc_major
from pipeline.supply.pythons import find_python

# A container needs these variables of the user's in order to reach the same package index.
_NETWORK_VARIABLES = re.compile(
    r"(?i:(https?|all|no)_proxy)|PIP_((EXTRA_)?INDEX_URL|TRUSTED_HOST|DEFAULT_TIMEOUT)"
    r"|UV_((DEFAULT_)?INDEX|(EXTRA_)?INDEX_URL|OFFLINE|HTTP_TIMEOUT|INSECURE_HOST)"
)
_CERTIFICATE_VARIABLES = ("SSL_CERT_FILE", "PIP_CERT", "REQUESTS_CA_BUNDLE")
_PROJECT_IN_CONTAINER = Path("/project")


@dataclass(frozen=True)
class Launch:
    """What an engine needs in order to run the steps in a workspace."""

    job: Job
    workspace: Workspace
    build_tools: Path
    """The folder of the packages and programs that the steps use."""
    env: Mapping[str, str]
    """This machine's variables, without secrets."""
    forwarded: Iterable[str]
    """The names of the variables in `env` that a container gets too."""
    readable: Iterable[Path]
    """The folders that a container mounts read-only, besides the package cache."""
    writable: list[Path]
    interpreters: Mapping[PythonVersion, Path]


@dataclass(frozen=True)
class Image:
    name: str
    digest: str


class Engine(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def image(self) -> Image | None:
        """The container's image, or None on the host."""

    @property
    def gcc(self) -> int | None:
        """The major version of the default compiler, if that is GCC."""

    @property
    def uses_cibuildwheel(self) -> bool: ...

    def project_folder(self, workspace: Workspace) -> Path:
        """Return the path at which the build sees the workspace's project folder."""

    def scratch_folder(self, workspace: Workspace) -> Path:
        """Return the folder in which the build steps keep their files."""

    def run(self, launch: Launch, log: Log) -> None:
        """Run the steps, and leave the repaired wheels in the workspace."""


def open_engine(requested: str, job: Job, progress: Progress) -> Engine:
    """Return the engine that `--engine` asks for. `auto` falls back to the host."""
    needs_host = job.flavor is Flavor.MACOS or job.uses_installed_torch
    name = "host" if needs_host and requested == "auto" else choose_engine(requested)
    if name == "host":
        gcc = gcc_major(try_capture("sh", "-c", GCC_VERSION_COMMAND) or "")
        return Host(gcc, _host_can_use_cibuildwheel(job))
    if needs_host:
        raise BuildError(f"{job.id} cannot be built in a container", "give --engine host")
    try:
        return Container.open(name, job, progress)
    except BuildError as error:
        # A workflow must not fall back, or a short registry outage would change the platform tag.
        if requested != "auto" or job.settings.image or os.environ.get("GITHUB_ACTIONS"):
            raise
        reason = error.message.splitlines()[-1][:200]
        progress.warn(f"{name} cannot run the image ({reason})")
        return open_engine("host", job, progress)


def _host_can_use_cibuildwheel(job: Job) -> bool:
    """On macOS, cibuildwheel builds only with python.org's Pythons. It installs them only in CI."""
    if job.flavor is not Flavor.MACOS or job.uses_installed_torch:
        return False
    if os.environ.get("CI"):
        return True
    return all(_python_org_folder(python).exists() for python in job.python)


def _python_org_folder(python: PythonVersion) -> Path:
    framework = "PythonT.framework" if python.free_threaded else "Python.framework"
    return Path("/Library/Frameworks", framework, "Versions", python.number)


@dataclass(frozen=True)
class Host:
    gcc: int | None
    uses_cibuildwheel: bool
    name = "host"
    image = None

    def project_folder(self, workspace: Workspace) -> Path:
        return workspace.project

    def scratch_folder(self, workspace: Workspace) -> Path:
        return workspace.root / "scratch"

    def run(self, launch: Launch, log: Log) -> None:
        job, workspace = launch.job, launch.workspace
        env = dict(launch.env)
        if job.flavor is Flavor.MACOS:
            env["MACOSX_DEPLOYMENT_TARGET"] = job.settings.macos_target
            env["ARCHFLAGS"] = "-arch arm64"
            # A universal2 Python would report another platform.
            env["_PYTHON_HOST_PLATFORM"] = "macosx-11.0-arm64"
        if self.uses_cibuildwheel:
            _run_cibuildwheel(launch, workspace.project, log, env)
            return
        env["PYTHONPATH"] = _steps_pythonpath(workspace.project, launch)
        for python in job.python:
            # An abi3 or py3 wheel from an earlier Python also serves this one.
            if not any(python.can_install(wheel.name) for wheel in workspace.repaired.iterdir()):
                _run_steps(launch, python, log, env)


def _run_steps(launch: Launch, python: PythonVersion, log: Log, env: dict[str, str]) -> None:
    """Run the three steps for one Python, without cibuildwheel."""
    root = launch.workspace.root
    built, repaired = root / f"built-{python}", root / f"repaired-{python}"
    built.mkdir()
    repaired.mkdir()
    interpreter = launch.interpreters.get(python) or find_python(python)
    step: list[str | Path] = [interpreter, "-s", "-m", "pipeline_inside"]
    log.run([*step, "before-build"], root, env)
    log.run([*step, "build", built], root, env)
    log.run([*step, "repair", *built.glob("*.whl"), repaired], root, env)
    shutil.move(next(repaired.glob("*.whl")), launch.workspace.repaired)
    shutil.rmtree(built)


@dataclass(frozen=True)
class Container:
    name: str
    """The engine's command: docker or podman."""
    image: Image
    gcc: int | None
    uses_cibuildwheel = True

    @classmethod
    def open(cls, name: str, job: Job, progress: Progress) -> "Container":
        """Pull the job's image if it is missing, and find its digest and its GCC version."""
        wanted = job.settings.image or "manylinux_2_28"
        image = cibuildwheel_adapter.resolve_image(wanted, job.machine)
        inspect = (name, "image", "inspect", "--format", "{{.Id}} {{.RepoDigests}}", "--", image)
        if not try_capture(*inspect):
            progress.step(f"  pulling {image}")
            capture(name, "pull", "--quiet", "--", image)
        # The last match is the registry's digest if there is one, or else the local image's id.
        digests = re.findall(r"[0-9a-f]{64}", f"{capture(*inspect)} {image}")
        probe_output = capture(name, "run", "--rm", "--", image, "sh", "-c", GCC_VERSION_COMMAND)
        return cls(name, Image(image, f"sha256:{digests[-1]}"), gcc_major(probe_output))

    def project_folder(self, workspace: Workspace) -> Path:
        return _PROJECT_IN_CONTAINER

    def scratch_folder(self, workspace: Workspace) -> Path:
        return Path("/pipeline")

    def run(self, launch: Launch, log: Log) -> None:
        label = f"cuda-wheel-pipeline={fingerprint(launch.workspace.root)}"
        create_args = shlex.join(_container_arguments(launch, label))
        engine = f"{self.name}; disable_host_mount: True; create_args: {create_args}"
        settings = {
            "CIBW_CONTAINER_ENGINE": engine,
            f"CIBW_MANYLINUX_{launch.job.machine.upper()}_IMAGE": self.image.name,
        }
        self._remove_containers(label)
        try:
            _run_cibuildwheel(launch, _PROJECT_IN_CONTAINER, log, {**launch.env, **settings})
        finally:
            self._remove_containers(label)

    def _remove_containers(self, label: str) -> None:
        """Remove this workspace's container. If cibuildwheel is killed, it leaves one running."""
        ids = try_capture(self.name, "ps", "--all", "--quiet", f"--filter=label={label}")
        if ids:
            try_capture(self.name, "kill", *ids.split())
            try_capture(self.name, "rm", "--force", *ids.split())


def _container_arguments(launch: Launch, label: str) -> list[str]:
    """Return the arguments for `docker create`: the label, the mounts and the variables."""
    # With its labels on, SELinux would deny the mounts or relabel the user's folders.
    arguments = [f"--label={label}", "--security-opt=label=disable"]
    arguments += [f"--volume={path}:{path}:ro" for path in {packages_dir(), *launch.readable}]
    arguments += [f"--volume={path}:{path}" for path in launch.writable]
    # Only the names are passed, so that no value appears on a command line.
    names = {name for name in launch.env if _NETWORK_VARIABLES.fullmatch(name)}
    names.update(name for name in launch.forwarded if name in launch.env)
    arguments += [f"--env={name}" for name in sorted(names)]
    bundle = _certificate_bundle(launch.env)
    if bundle and bundle.is_file():
        arguments.append(f"--volume={bundle.resolve()}:/pipeline-ca.pem:ro")
        arguments += [f"--env={name}=/pipeline-ca.pem" for name in _CERTIFICATE_VARIABLES]
    return arguments


def _certificate_bundle(env: Mapping[str, str]) -> Path | None:
    for name in _CERTIFICATE_VARIABLES:
        if env.get(name):
            return Path(env[name])
    return None


def _steps_pythonpath(project: Path, launch: Launch) -> str:
    return f"{project / 'steps'}:{launch.build_tools}"


def _run_cibuildwheel(launch: Launch, project: Path, log: Log, env: dict[str, str]) -> None:
    """Make cibuildwheel run the steps. `project` is the project folder as the build sees it."""
    job, workspace = launch.job, launch.workspace
    unsupported = cibuildwheel_adapter.unsupported_pythons(job)
    if unsupported:
        fix = "take it out of the recipe's python, or on Linux give --engine host"
        raise UsageError(f"cibuildwheel has no Python {unsupported[0]}", fix)
    builds = [cibuildwheel_adapter.build_identifier(job, python) for python in job.python]
    settings = {
        "CIBW_PLATFORM": cibuildwheel_adapter.platform_name(job),
        "CIBW_ARCHS": job.machine,
        "CIBW_BUILD": " ".join(builds),
        "CIBW_ENABLE": "cpython-prerelease",
        "CIBW_ENVIRONMENT": f"PYTHONPATH={shlex.quote(_steps_pythonpath(project, launch))}",
        "CIBW_BEFORE_BUILD": "python -m pipeline_inside before-build",
        "CIBW_BUILD_FRONTEND": "build; args: --no-isolation",
        "CIBW_REPAIR_WHEEL_COMMAND": "python -m pipeline_inside repair {wheel} {dest_dir}",
        "CIBW_AUDIT_COMMAND": "",  # The gate checks the final wheel instead.
        "CIBW_CACHE_PATH": str(cache_dir() / "cibuildwheel"),
    }
    command = [sys.executable, "-P", "-m", "cibuildwheel", "steps", "--output-dir"]
    log.run([*command, workspace.repaired], workspace.project, env | settings)
