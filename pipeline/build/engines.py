"""Where a build runs: in a container through cibuildwheel, or on this machine."""

import os
import re
import shlex
import shutil
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from pipeline.build.log import Log
from pipeline.build.project import identifier
from pipeline.build.workspace import Workspace
from pipeline.cache import cache_dir, fingerprint, packages_dir
from pipeline.errors import BuildError, UsageError
from pipeline.machine.container_engines import choose_engine
from pipeline.plan.axes import Flavor, PythonVersion
from pipeline.plan.job import Job
from pipeline.process import capture, try_capture
from pipeline.progress import Progress
from pipeline.supply.compiler import PROBE, gcc_major
from pipeline.supply.pythons import find_python

# What a container needs of the user's environment to reach the same package index.
_NETWORK = re.compile(
    r"(?i:(https?|all|no)_proxy)|PIP_((EXTRA_)?INDEX_URL|TRUSTED_HOST|DEFAULT_TIMEOUT)"
    r"|UV_((DEFAULT_)?INDEX|(EXTRA_)?INDEX_URL|OFFLINE|HTTP_TIMEOUT|INSECURE_HOST)"
)
_CERTIFICATES = ("SSL_CERT_FILE", "PIP_CERT", "REQUESTS_CA_BUNDLE")


@dataclass(frozen=True)
class Launch:
    """What an engine needs to run the steps in a workspace."""

    job: Job
    workspace: Workspace
    kit: Path
    env: Mapping[str, str]
    """This machine's variables, less secrets."""
    forwarded: Iterable[str]
    """Those of them that a container gets too."""
    readable: Iterable[Path]
    writable: Iterable[Path]
    interpreters: Mapping[PythonVersion, Path]


class Engine(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def image(self) -> tuple[str, str] | None:
        """Its name and digest."""

    @property
    def gcc(self) -> int | None: ...

    @property
    def cibuildwheel(self) -> bool: ...

    def folders(self, workspace: Workspace) -> tuple[Path, Path]:
        """Where the build sees the workspace's project, and where it keeps its own files."""

    def run(self, launch: Launch, log: Log) -> None:
        """Leave the repaired wheels in the workspace."""


def open_engine(requested: str, job: Job, progress: Progress) -> Engine:
    local = job.flavor is Flavor.MACOS or job.uses_installed_torch
    name = "host" if local and requested == "auto" else choose_engine(requested)
    if name == "host":
        return Host(gcc_major(try_capture("sh", "-c", PROBE) or ""), _suits_cibuildwheel(job))
    if local:
        raise BuildError(f"{job.id} cannot be built in a container", "give --engine host")
    try:
        return Container.open(name, job, progress)
    except BuildError as error:
        # A workflow's release must not lose its platform tag to a registry's bad minute.
        if requested != "auto" or job.settings.image or os.environ.get("GITHUB_ACTIONS"):
            raise
        progress.warn(f"{name} cannot run the image ({error.message.splitlines()[-1][:200]})")
        return open_engine("host", job, progress)


def _suits_cibuildwheel(job: Job) -> bool:
    """On a Mac it builds with python.org's Pythons alone, and installs them only in CI."""
    if job.flavor is not Flavor.MACOS or job.uses_installed_torch:
        return False
    frameworks = Path("/Library/Frameworks")
    homes = (
        frameworks / f"Python{'T' * each.free_threaded}.framework/Versions" / each.number
        for each in job.python
    )
    return bool(os.environ.get("CI")) or all(home.exists() for home in homes)


@dataclass(frozen=True)
class Host:
    gcc: int | None
    cibuildwheel: bool
    name = "host"
    image = None

    def folders(self, workspace: Workspace) -> tuple[Path, Path]:
        return workspace.project, workspace.root / "scratch"

    def run(self, launch: Launch, log: Log) -> None:
        job, workspace = launch.job, launch.workspace
        env = dict(launch.env)
        if job.flavor is Flavor.MACOS:
            env["MACOSX_DEPLOYMENT_TARGET"] = job.settings.macos_target
            env["ARCHFLAGS"] = "-arch arm64"
            env["_PYTHON_HOST_PLATFORM"] = "macosx-11.0-arm64"  # a universal2 Python's would differ
        if self.cibuildwheel:
            _cibuildwheel(launch, workspace.project, log, env)
            return
        env["PYTHONPATH"] = f"{workspace.project / 'steps'}:{launch.kit}"
        for python in job.python:
            if any(python.can_install(wheel.name) for wheel in workspace.repaired.iterdir()):
                continue
            built, repaired = workspace.root / f"built-{python}", workspace.root / f"fit-{python}"
            built.mkdir()
            repaired.mkdir()
            interpreter = launch.interpreters.get(python) or find_python(python)
            step: list[str | Path] = [interpreter, "-s", "-m", "pipeline_inside"]
            log.run([*step, "before-build"], workspace.root, env)
            log.run([*step, "build", built], workspace.root, env)
            log.run([*step, "repair", *built.glob("*.whl"), repaired], workspace.root, env)
            shutil.move(next(repaired.glob("*.whl")), workspace.repaired)
            shutil.rmtree(built)


@dataclass(frozen=True)
class Container:
    name: str
    image: tuple[str, str]
    gcc: int | None
    cibuildwheel = True

    @classmethod
    def open(cls, name: str, job: Job, progress: Progress) -> "Container":
        from cibuildwheel.options import _get_pinned_container_images

        wanted = job.settings.image or "manylinux_2_28"
        image = _get_pinned_container_images()[job.machine].get(wanted, wanted)
        inspect = (name, "image", "inspect", "--format", "{{.Id}} {{.RepoDigests}}", "--", image)
        if not try_capture(*inspect):
            progress.step(f"  pulling {image}")
            capture(name, "pull", "--quiet", "--", image)
        # The registry's digest where there is one, else the local image's id.
        digests = re.findall(r"[0-9a-f]{64}", f"{capture(*inspect)} {image}")
        probed = capture(name, "run", "--rm", "--", image, "sh", "-c", PROBE)
        return cls(name, (image, f"sha256:{digests[-1]}"), gcc_major(probed))

    def folders(self, workspace: Workspace) -> tuple[Path, Path]:
        return Path("/project"), Path("/pipeline")

    def run(self, launch: Launch, log: Log) -> None:
        label = f"cuda-wheel-pipeline={fingerprint(launch.workspace.root)}"
        # Labelling is off because SELinux would deny the mounts, or relabel the user's folders.
        create = [f"--label={label}", "--security-opt=label=disable"]
        create += [f"--volume={path}:{path}:ro" for path in {packages_dir(), *launch.readable}]
        create += [f"--volume={path}:{path}" for path in launch.writable]
        # By name alone, so that no value is on a command line.
        names = {*launch.forwarded, *filter(_NETWORK.fullmatch, launch.env)}
        create += [f"--env={name}" for name in sorted(names) if name in launch.env]
        bundle = next(filter(None, map(launch.env.get, _CERTIFICATES)), None)
        if bundle and Path(bundle).is_file():
            create.append(f"--volume={Path(bundle).resolve()}:/pipeline-ca.pem:ro")
            create += [f"--env={name}=/pipeline-ca.pem" for name in _CERTIFICATES]
        engine = f"{self.name}; disable_host_mount: True; create_args: {shlex.join(create)}"
        settings = {
            "CIBW_CONTAINER_ENGINE": engine,
            f"CIBW_MANYLINUX_{launch.job.machine.upper()}_IMAGE": self.image[0],
        }
        self._remove(label)
        try:
            _cibuildwheel(launch, Path("/project"), log, {**launch.env, **settings})
        finally:
            self._remove(label)

    def _remove(self, label: str) -> None:
        """This workspace's container, which a killed cibuildwheel leaves running."""
        if found := try_capture(self.name, "ps", "--all", "--quiet", f"--filter=label={label}"):
            try_capture(self.name, "kill", *found.split())
            try_capture(self.name, "rm", "--force", *found.split())


def _cibuildwheel(launch: Launch, project: Path, log: Log, env: dict[str, str]) -> None:
    from cibuildwheel.util.resources import read_python_configs

    job, workspace = launch.job, launch.workspace
    configs = read_python_configs("macos" if job.flavor is Flavor.MACOS else "linux")
    for python in job.python:
        if identifier(job, python) not in (config["identifier"] for config in configs):
            fix = "take it out of the recipe's python, or on Linux give --engine host"
            raise UsageError(f"cibuildwheel has no Python {python}", fix)
    search = f"{project}/steps:{launch.kit}"
    settings = {
        "CIBW_PLATFORM": "macos" if job.flavor is Flavor.MACOS else "linux",
        "CIBW_ARCHS": job.machine,
        "CIBW_BUILD": " ".join(identifier(job, python) for python in job.python),
        "CIBW_ENABLE": "cpython-prerelease",
        "CIBW_ENVIRONMENT": f"PYTHONPATH={shlex.quote(search)}",
        "CIBW_BEFORE_BUILD": "python -m pipeline_inside before-build",
        "CIBW_BUILD_FRONTEND": "build; args: --no-isolation",
        "CIBW_REPAIR_WHEEL_COMMAND": "python -m pipeline_inside repair {wheel} {dest_dir}",
        "CIBW_AUDIT_COMMAND": "",  # the gate's work, on the final bytes
        "CIBW_CACHE_PATH": str(cache_dir() / "cibuildwheel"),
    }
    command = [sys.executable, "-P", "-m", "cibuildwheel", "steps", "--output-dir"]
    log.run([*command, workspace.repaired], workspace.project, env | settings)
