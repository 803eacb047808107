"""Find out whether Docker or Podman works on this machine, and choose the engine for a build."""

import shutil
from dataclasses import dataclass

from pipeline.errors import BuildError
from pipeline.process import capture

# These commands need a working engine. They fail if only its client is installed.
_VERSION_COMMANDS = {
    "docker": ("version", "--format", "{{.Server.Version}}"),
    "podman": ("info", "--format", "{{.Version.Version}}"),
}
CONTAINER_ENGINES = tuple(_VERSION_COMMANDS)
_TIMEOUT_SECONDS = 15


@dataclass(frozen=True)
class ContainerEngine:
    """The result of asking Docker or Podman for its version."""

    name: str
    version: str | None = None
    error: str = ""
    """The reason why the engine did not answer."""

    @property
    def answers(self) -> bool:
        return bool(self.version)


def inspect_engine(name: str) -> ContainerEngine:
    if not shutil.which(name):
        return ContainerEngine(name, error="it is not on PATH")
    try:
        version = capture(name, *_VERSION_COMMANDS[name], timeout=_TIMEOUT_SECONDS).strip()
    except BuildError as error:
        return ContainerEngine(name, error=error.message.splitlines()[-1])
    if not version:
        return ContainerEngine(name, error="it printed no version")
    return ContainerEngine(name, version)


def choose_engine(requested: str) -> str:
    """Return the engine to build with, given the value of `--engine`.

    `auto` chooses the first container engine that answers, or `host` if none does.
    Raise BuildError if `requested` names a container engine that does not answer.
    """
    if requested == "host":
        return "host"
    if requested == "auto":
        for name in CONTAINER_ENGINES:
            if inspect_engine(name).answers:
                return name
        return "host"

    engine = inspect_engine(requested)
    if engine.answers:
        return requested
    if "permission denied" in engine.error.lower():
        fix = f"add this user to the {requested} group"
    else:
        fix = f"install and start {requested}"
    raise BuildError(
        f"{requested} does not answer: {engine.error}", f"{fix}, or pass --engine host"
    )
