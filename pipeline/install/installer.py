"""The pip and uv commands that install one exact wheel and leave torch alone."""

import json
import os
import subprocess
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from packaging.utils import canonicalize_name

from pipeline.doctor.redact import redact
from pipeline.errors import PipelineError
from pipeline.install.candidate import Candidate
from pipeline.install.fit import holds
from pipeline.machine.environment import Environment
from pipeline.machine.target import Target
from pipeline.progress import Progress

# A dependency's sdist runs its own code while pip builds it.
_TOKENS = ("GH_TOKEN", "GITHUB_TOKEN", "GH_ENTERPRISE_TOKEN")


def requirement(candidate: Candidate, url: str, extras: Collection[str] = ()) -> str:
    """By address and digest, since an index would let the installer choose again."""
    listed = f"[{','.join(sorted(extras))}]" if extras else ""
    return f"{candidate.name}{listed} @ {url}#sha256={candidate.sha256}"


def torch_pin(candidate: Candidate, target: Target, extras: Collection[str] = ()) -> list[str]:
    """Asking for the torch that is there keeps it, and the NVIDIA packages that it pins."""
    at_risk = candidate.name != "torch" and any(
        holds(each, target, extras) for each in candidate.requires
    )
    return [f"torch=={target.torch.version}"] if target.torch and at_risk else []


def missing_siblings(
    candidate: Candidate,
    published: Collection[str],
    environment: Environment,
    extras: Collection[str] = (),
) -> list[str]:
    """What the wheel needs of its own source's other packages, which pip would seek on PyPI."""
    missing = []
    for each in candidate.requires:
        name = canonicalize_name(each.name)
        present = environment.installed.get(name)
        met = present and each.specifier.contains(present.version, prereleases=True)
        sibling = name in published and name != candidate.name
        if sibling and not met and holds(each, environment.target, extras):
            missing.append(f"{name}{each.specifier}")
    return missing


def install_commands(
    candidate: Candidate,
    url: str,
    environment: Environment,
    extras: Collection[str] = (),
    uv: str = "uv",
) -> list[list[str]]:
    """pip where the environment has it, because uv misses a torch that comes from outside it."""
    python = str(environment.interpreter)
    wanted = [
        requirement(candidate, url, extras),
        *torch_pin(candidate, environment.target, extras),
    ]
    # An installed package of the same version may be another variant, and would be kept.
    present = environment.installed.get(candidate.name)
    again = present and present.version == candidate.version
    if not environment.has_pip:
        flags = ["--reinstall-package", candidate.name] if again else []
        return [[uv, "pip", "install", "--python", python, *flags, *wanted]]
    pip = [python, "-m", "pip", "install"]
    forced = (
        [[*pip, "--force-reinstall", "--no-deps", requirement(candidate, url)]] if again else []
    )
    return [[*pip, *wanted], *forced]


def uv_lines(candidate: Candidate, url: str, target: Target, extras: Collection[str] = ()) -> str:
    """For the pyproject.toml of a project that has the wheel's name among its dependencies."""
    parts = urlsplit(url)
    key, place = ("path", url2pathname(parts.path)) if parts.scheme == "file" else ("url", url)
    pin = torch_pin(candidate, target, extras)
    lines = ["[tool.uv]", f"constraint-dependencies = {json.dumps(pin)}", ""] if pin else []
    # A JSON string is a TOML string.
    source = f"{candidate.name} = {{ {key} = {json.dumps(place, ensure_ascii=False)} }}"
    return "\n".join([*lines, "[tool.uv.sources]", source])


def run_installer(command: Sequence[str], variables: Mapping[str, str], progress: Progress) -> None:
    """Its output goes to `progress` as it comes, since dependencies may be gigabytes."""
    env = {name: value for name, value in os.environ.items() if name not in _TOKENS}
    with subprocess.Popen(
        command,
        env=env | dict(variables),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
    ) as process:
        try:
            for line in process.stdout or ():
                progress.step(f"  {redact(line.rstrip())}")
        except BaseException:
            process.terminate()
            raise
    if process.returncode:
        tool = "uv" if Path(command[0]).name == "uv" else "pip"
        fix = "its reason is above"
        if any(word.startswith("torch==") for word in command):
            fix += "; if it is a conflict with your torch, which stays, use a new environment"
        raise PipelineError(f"{tool} could not install the wheel", fix)
