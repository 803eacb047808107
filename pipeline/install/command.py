"""Run `pipeline install`: look at the machine, choose a wheel, and install it."""

import shlex
from collections.abc import Collection
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from tempfile import TemporaryDirectory

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from pipeline.cuda.coverage import Verdict
from pipeline.errors import PipelineError, UsageError, suggest
from pipeline.install.candidate import Candidate
from pipeline.install.fit import requirement_applies
from pipeline.install.gpu_options import with_devices
from pipeline.install.installer import install_commands, install_wheel, uv_project_lines
from pipeline.install.pick import Choice, pick
from pipeline.install.rank import worst_verdict
from pipeline.install.sources import WheelSource, open_wheel_source
from pipeline.machine.environment import Environment, find_interpreter, inspect_environment
from pipeline.machine.target import Target
from pipeline.progress import Progress

_MAX_LISTED_VERSIONS = 25


@dataclass(frozen=True)
class InstallOptions:
    requirement: str
    """The package's name. It may have extras and a version range, as in `saxpy[onnx]<2`."""
    source: str
    """A folder, a URL or `github:OWNER/REPO`."""
    python: str | None = None
    """An interpreter, an environment or a Python version. None means the active environment."""
    gpus: tuple[str, ...] = ()
    """The values of `--gpu`. If there are none, this machine's GPUs are used."""
    driver: str | None = None
    prereleases: bool = False
    dry_run: bool = False


class Outcome(Enum):
    INSTALLED = auto()
    DRY_RUN = auto()
    """A wheel fits, but it was not installed."""
    NO_WHEEL_FITS = auto()


@dataclass(frozen=True)
class InstallResult:
    """What `install` did. The last three fields are None if no wheel fits."""

    outcome: Outcome
    requirement: Requirement
    environment: Environment
    target: Target
    """The machine that the wheel was chosen for, after `--gpu` and `--driver` were applied."""
    choice: Choice
    verdict: Verdict | None = None
    """The chosen wheel's worst verdict on the target's GPUs. None if it has no device code."""
    shell_command: str | None = None
    """The pip or uv command that installs the chosen wheel."""
    uv_project_lines: str | None = None


def install(options: InstallOptions, progress: Progress) -> InstallResult:
    requirement = _parse_requirement(options.requirement)
    environment = inspect_environment(find_interpreter(options.python))
    target = with_devices(environment.target, options.gpus, options.driver)
    source = open_wheel_source(options.source, progress)
    candidates = _matching_candidates(source, requirement)

    progress.step(f"choosing for {target}")
    prereleases = options.prereleases or source.is_one_release_or_channel
    choice = pick(candidates, target, prereleases)
    wheel = choice.candidate
    if not wheel:
        return InstallResult(Outcome.NO_WHEEL_FITS, requirement, environment, target, choice)
    progress.step(f"chose {wheel.file}")
    for note in choice.notes:
        progress.warn(note)

    extras = requirement.extras
    _check_dependencies_from_source(wheel, source, environment, extras)
    if not options.dry_run:
        with TemporaryDirectory(prefix="pipeline-install-") as folder:
            path = source.fetch(wheel, Path(folder), progress)
            install_wheel(wheel, path, environment, extras, progress)
    elif source.login_note:
        progress.step(f"note: {source.login_note}")

    commands = install_commands(wheel, wheel.url, environment, extras)
    return InstallResult(
        Outcome.DRY_RUN if options.dry_run else Outcome.INSTALLED,
        requirement,
        environment,
        target,
        choice,
        verdict=worst_verdict(wheel, target),
        shell_command=" && ".join(shlex.join(command) for command in commands),
        uv_project_lines=uv_project_lines(wheel, wheel.url, environment.target, extras),
    )


def _parse_requirement(text: str) -> Requirement:
    try:
        requirement = Requirement(text)
    except InvalidRequirement:
        requirement = None
    # The message leaves out the text, which could be a URL with a password in it.
    if not requirement or requirement.url or requirement.marker:
        raise UsageError(
            "NAME is no package's name", "write a name such as saxpy, or 'saxpy[extra]<2'"
        )
    return requirement


def _matching_candidates(source: WheelSource, requirement: Requirement) -> list[Candidate]:
    """List the wheels with the required name and version. Raise PipelineError if there are none."""
    if not source.candidates:
        raise PipelineError(f"{source.name} has no releases", "publish one with `pipeline release`")

    name = canonicalize_name(requirement.name)
    same_name = [wheel for wheel in source.candidates if wheel.name == name]
    if not same_name:
        names = sorted({wheel.name for wheel in source.candidates})
        raise PipelineError(
            f"{source.name} has no {requirement.name}", suggest(requirement.name, names)
        )

    specifier = requirement.specifier
    matching = [wheel for wheel in same_name if specifier.contains(wheel.version, prereleases=True)]
    if not matching:
        versions = sorted({wheel.version for wheel in same_name}, reverse=True)
        listed = ", ".join(map(str, versions[:_MAX_LISTED_VERSIONS]))
        raise PipelineError(f"{source.name} has no {requirement}", f"choose from: {listed}")
    return matching


def _check_dependencies_from_source(
    wheel: Candidate, source: WheelSource, environment: Environment, extras: Collection[str]
) -> None:
    """Raise PipelineError if the wheel needs another package of `source` that is not installed.

    pip would look for that package on PyPI, where the name may belong to someone else.
    """
    other_packages = {candidate.name for candidate in source.candidates} - {wheel.name}
    for requirement in wheel.requirements:
        name = canonicalize_name(requirement.name)
        if name not in other_packages:
            continue
        installed = environment.installed.get(name)
        if installed and requirement.specifier.contains(installed.version, prereleases=True):
            continue
        if requirement_applies(requirement, environment.target, extras):
            missing = f"{name}{requirement.specifier}"
            command = shlex.join(["pipeline", "install", missing, "--from", source.name])
            raise PipelineError(
                f"{wheel.file} needs {missing}, which is in {source.name}, "
                "but pip would look for it on PyPI",
                f"first run: {command}",
            )
