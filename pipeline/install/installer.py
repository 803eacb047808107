"""Write and run the pip or uv commands that install exact wheels and keep the user's torch."""

import json
import os
import subprocess
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from pipeline.doctor.redact import redact
from pipeline.errors import PipelineError
from pipeline.install.candidate import Candidate
from pipeline.install.versions import requirement_applies
from pipeline.machine.environment import Environment
from pipeline.machine.target import Target
from pipeline.progress import Progress

# pip must not see these, because a dependency's sdist runs its own code while pip builds it.
_TOKEN_VARIABLES = ("GH_TOKEN", "GITHUB_TOKEN", "GH_ENTERPRISE_TOKEN")


def install_wheel(
    candidate: Candidate,
    paths: Sequence[Path],
    environment: Environment,
    extras: Collection[str],
    progress: Progress,
    more_arguments: Sequence[str] = (),
) -> None:
    """Install with the environment's pip, or else with our own uv.

    `paths` has a file for each of the candidate's `wheels`.
    """
    uv = "uv"
    variables: Mapping[str, str] = {}
    if not environment.has_pip:
        from uv import find_uv_bin

        from pipeline.supply.packages import uv_variables

        uv = find_uv_bin()
        variables = uv_variables()
    urls = [path.as_uri() for path in paths]
    commands = install_commands(candidate, urls, environment, extras, more_arguments, uv)
    for command in commands:
        _run_installer(command, variables, progress)


def exact_requirement(candidate: Candidate, url: str, extras: Collection[str] = ()) -> str:
    """Name the wheel by URL and digest. With an index, the installer would choose again."""
    extras_text = f"[{','.join(sorted(extras))}]" if extras else ""
    return f"{candidate.name}{extras_text} @ {url}#sha256={candidate.sha256}"


def exact_requirements(
    candidate: Candidate, urls: Sequence[str], extras: Collection[str] = ()
) -> list[str]:
    """Name each of the candidate's `wheels`. The extras are those of the first."""
    requirements = [exact_requirement(candidate, urls[0], extras)]
    for wheel, url in zip(candidate.wheels[1:], urls[1:], strict=True):
        requirements.append(exact_requirement(wheel, url))
    return requirements


def install_commands(
    candidate: Candidate,
    urls: Sequence[str],
    environment: Environment,
    extras: Collection[str] = (),
    more_arguments: Sequence[str] = (),
    uv: str = "uv",
) -> list[list[str]]:
    """List the commands that install the wheel, or all wheels of a set.

    They use pip if the environment has it, because uv does not see a torch that the environment
    inherits from outside.
    """
    python = str(environment.interpreter)
    requirements = exact_requirements(candidate, urls, extras)
    requirements += _torch_pins(candidate, environment.target, extras)
    requirements += more_arguments
    # An installed package with the same version may be another variant. pip and uv would keep it.
    to_reinstall = {}
    for wheel, url in zip(candidate.wheels, urls, strict=True):
        installed = environment.installed.get(wheel.name)
        if installed and installed.version == wheel.version:
            to_reinstall[wheel.name] = exact_requirement(wheel, url)

    if not environment.has_pip:
        flags = []
        for name in to_reinstall:
            flags += ["--reinstall-package", name]
        return [[uv, "pip", "install", "--python", python, *flags, *requirements]]

    pip = [python, "-m", "pip", "install"]
    commands = [[*pip, *requirements]]
    if to_reinstall:
        commands.append([*pip, "--force-reinstall", "--no-deps", *to_reinstall.values()])
    return commands


def uninstall_command(names: Sequence[str], environment: Environment) -> list[str]:
    python = str(environment.interpreter)
    if environment.has_pip:
        return [python, "-m", "pip", "uninstall", "-y", *names]
    return ["uv", "pip", "uninstall", "--python", python, *names]


def uv_project_lines(
    candidate: Candidate, urls: Sequence[str], target: Target, extras: Collection[str] = ()
) -> str:
    """Return the lines to add to the pyproject.toml of a uv project that depends on the package."""
    # json.dumps also writes valid TOML strings and lists.
    lines = []
    pins = _torch_pins(candidate, target, extras)
    if pins:
        lines += ["[tool.uv]", f"constraint-dependencies = {json.dumps(pins)}", ""]

    lines.append("[tool.uv.sources]")
    if candidate.members:
        lines.append("# List each of these in `dependencies` too, or uv ignores its line.")
    for wheel, url in zip(candidate.wheels, urls, strict=True):
        lines.append(f"{wheel.name} = {{ {_uv_location(url)} }}")
    return "\n".join(lines)


def _uv_location(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme == "file":
        return f"path = {json.dumps(url2pathname(parts.path), ensure_ascii=False)}"
    return f"url = {json.dumps(url, ensure_ascii=False)}"


def _torch_pins(candidate: Candidate, target: Target, extras: Collection[str]) -> list[str]:
    """Pin the installed torch, if any dependency of the wheel could replace it.

    The pin also protects the NVIDIA packages that torch itself pins. With no torch installed, pin
    the one that an extension was built for, unless the wheel does so itself.
    """
    if candidate.name == "torch":
        return []
    if not target.torch:
        return [f"torch=={candidate.torch_minor}.*"] if _allows_a_newer_torch(candidate) else []
    for requirement in candidate.requirements:
        if requirement_applies(requirement, target, extras):
            return [f"torch=={target.torch.version}"]
    return []


def _allows_a_newer_torch(candidate: Candidate) -> bool:
    """Return whether an extension's requirements would let pip choose a torch that is too new."""
    built_for = candidate.compatibility.torch
    if not built_for:
        return False
    newer = f"{built_for.major}.{built_for.minor + 1}.0"
    return all(newer in requirement.specifier for requirement in candidate.torch_requirements)


def _run_installer(
    command: Sequence[str], variables: Mapping[str, str], progress: Progress
) -> None:
    """Run pip or uv. Show its output as it arrives, because it may download gigabytes."""
    env = {name: value for name, value in os.environ.items() if name not in _TOKEN_VARIABLES}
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
        fix = f"see {tool}'s message above"
        if any(word.startswith("torch==") for word in command):
            fix += (
                "; if it reports a conflict with your torch, use a new environment, "
                "because pipeline never replaces torch"
            )
        raise PipelineError(f"{tool} could not install the wheel", fix)
