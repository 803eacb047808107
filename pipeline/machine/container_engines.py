"""Which container engine answers."""

import shutil
from dataclasses import dataclass

from pipeline.errors import BuildError
from pipeline.process import capture

# Each needs the engine itself to work: a client alone fails it.
_QUESTIONS = {
    "docker": ("version", "--format", "{{.Server.Version}}"),
    "podman": ("info", "--format", "{{.Version.Version}}"),
}
CONTAINER_ENGINES = tuple(_QUESTIONS)
_PATIENCE = 15


@dataclass(frozen=True)
class Engine:
    name: str
    version: str | None = None
    """None when it does not answer."""
    fault: str = ""


def ask_engine(name: str) -> Engine:
    if not shutil.which(name):
        return Engine(name, fault="it is not on PATH")
    try:
        version = capture(name, *_QUESTIONS[name], timeout=_PATIENCE).strip()
    except BuildError as error:
        return Engine(name, fault=error.message.splitlines()[-1])
    return Engine(name, version) if version else Engine(name, fault="it named no version")


def choose_engine(requested: str) -> str:
    """`auto` gives a container engine that answers, else `host`. A named one has to answer."""
    if requested == "host":
        return requested
    if requested == "auto":
        return next((name for name in CONTAINER_ENGINES if ask_engine(name).version), "host")
    engine = ask_engine(requested)
    if not engine.version:
        remedy = (
            f"add this user to the {requested} group"
            if "permission denied" in engine.fault.lower()
            else f"install and start {requested}"
        )
        raise BuildError(
            f"{requested} does not answer: {engine.fault}", f"{remedy}, or give --engine host"
        )
    return requested
