"""Define what every engine offers, and what it is given."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from pipeline.build import cibuildwheel_adapter
from pipeline.build.engines.image import Image
from pipeline.build.log import Log
from pipeline.build.workspace import Workspace
from pipeline.errors import UsageError
from pipeline.plan.axes import PythonVersion
from pipeline.plan.job import Job
from pipeline.supply.compiler import DefaultCompiler
from pipeline.supply.installed_torch import InstalledTorch, inspect_torch
from pipeline.supply.pythons import find_python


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
    store: Path
    """The job's folder in the compile cache."""


@dataclass(frozen=True)
class Shell:
    """Runs commands on this machine. A subclass runs them in a container."""

    log: Log
    variables: Mapping[str, str]
    """The variables that a command starts from."""

    def run(self, command: Sequence[str | Path], cwd: Path, env: Mapping[str, str]) -> None:
        self.log.run(command, cwd, env)

    def make_writable(self, folder: Path) -> None:
        """Let this process write to the files that a command has made in `folder`."""


@dataclass(frozen=True)
class Engine(ABC):
    image: Image | None
    """The container's image, or None on the host."""
    compiler: DefaultCompiler
    uses_cibuildwheel: bool
    interpreters: Mapping[PythonVersion, Path]
    """The interpreters that the user gave by path, or those of an image that has torch."""

    @property
    def name(self) -> str:
        return self.image.program if self.image else "host"

    def project_folder(self, workspace: Workspace) -> Path:
        """Return the path at which the build sees the workspace's project folder."""
        return workspace.project

    def scratch_folder(self, workspace: Workspace) -> Path:
        """Return the folder in which the build steps keep their files."""
        return workspace.root / "scratch"

    def build_interpreter(self, job: Job, python: PythonVersion) -> Path | None:
        """Return the Python's path as the build sees it, or None if it is not known yet."""
        if self.uses_cibuildwheel:
            return cibuildwheel_adapter.interpreter_in_image(job, python)
        return self.interpreters.get(python) or find_python(python)

    def installed_torch(self, python: PythonVersion) -> InstalledTorch:
        """Describe the torch that `torch: installed` means for this Python."""
        if python not in self.interpreters:
            raise UsageError(
                "torch: installed builds against the torch of one environment",
                "give that environment's interpreter, as in --python $CONDA_PREFIX/bin/python,"
                " or set the recipe's image to one that has torch",
            )
        interpreter = self.interpreters[python]
        return inspect_torch([interpreter], str(interpreter))

    @abstractmethod
    def run(self, launch: Launch, log: Log) -> None:
        """Run the steps, and leave the repaired wheels in the workspace."""


@dataclass(frozen=True)
class WheelTestPlace:
    """A shell for a wheel's tests, and what those tests can count on there."""

    shell: Shell
    uv: Path
    has_driver: bool


class EngineForTests(Engine):
    """An engine that can run a wheel's tests too."""

    @abstractmethod
    def open_for_tests(
        self, job: Job, folder: Path, readable: Iterable[Path], log: Log, *, gpu: bool
    ) -> AbstractContextManager[WheelTestPlace]:
        """Prepare to run commands that write to `folder`, and that read `readable`."""
