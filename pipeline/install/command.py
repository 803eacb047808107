"""Run `pipeline install`: look at the machine, choose a wheel, and install it."""

import re
import shlex
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from pipeline.cuda.coverage import Verdict
from pipeline.errors import PipelineError, UsageError, suggest
from pipeline.formatting import join_names
from pipeline.install.candidate import Candidate
from pipeline.install.choose import choose
from pipeline.install.elsewhere.evidence import Evidence
from pipeline.install.elsewhere.labels import Label
from pipeline.install.elsewhere.listing import Listing, Offer
from pipeline.install.elsewhere.search import Found, Search
from pipeline.install.gpu_options import with_devices
from pipeline.install.installer import (
    install_commands,
    install_wheel,
    uninstall_command,
    uv_project_lines,
)
from pipeline.install.pick import Choice
from pipeline.install.rank import worst_verdict
from pipeline.install.siblings import find_distributions, find_siblings, list_project_names
from pipeline.install.sources import open_wheel_source
from pipeline.install.versions import requirement_applies
from pipeline.install.wheel_source import WheelSource
from pipeline.machine.environment import Environment, find_interpreter, inspect_environment
from pipeline.machine.target import Target
from pipeline.progress import Progress

_MAX_LISTED_VERSIONS = 25
_CUDA_SUFFIX = re.compile(r"-cu(da)?-?[0-9]{2,3}x?$")
_Wheel = TypeVar("_Wheel", Candidate, Offer)


@dataclass(frozen=True)
class InstallOptions:
    requirement: str | None
    """A name, maybe with extras and a range, as in `saxpy[onnx]<2`. None for the only project."""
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
    """What `install` did. The last four fields are None if no wheel fits."""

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
    evidence: Evidence | None = None
    """What was checked here. None for a wheel that `pipeline` checked when it published it."""


def install(options: InstallOptions, progress: Progress) -> InstallResult:
    named = None if options.requirement is None else _parse_requirement(options.requirement)
    environment = inspect_environment(find_interpreter(options.python))
    target = with_devices(environment.target, options.gpus, options.driver)
    source = open_wheel_source(
        options.source, progress, canonicalize_name(named.name) if named else ""
    )
    requirement, names = _find_wanted(named, source)
    prereleases = options.prereleases or source.is_one_release_or_channel
    extras = requirement.extras

    with TemporaryDirectory(prefix="pipeline-install-") as temporary:
        folder = Path(temporary)
        if isinstance(source, Listing):
            offers = _matching_wheels(source.name, source.offers, requirement, names)
            progress.step(f"choosing for {target}")
            search = Search(source, requirement, environment, target, folder, progress)
            found = search.run(offers, prereleases)
        else:
            candidates = _matching_wheels(source.name, source.candidates, requirement, names)
            progress.step(f"choosing for {target}")
            found = Found(choose(candidates, source, requirement, target, prereleases))

        choice = found.choice
        wheel = choice.candidate
        if not wheel:
            return InstallResult(Outcome.NO_WHEEL_FITS, requirement, environment, target, choice)
        for member in wheel.wheels:
            progress.step(f"chose {member.file}")
        if isinstance(source, WheelSource):
            clashes = _note_installed_siblings(wheel, source, environment, options)
            choice = replace(choice, notes=(*choice.notes, *clashes))
        if found.evidence:
            for line in found.evidence.summary():
                progress.step(line)
        for note in choice.notes:
            progress.warn(note)

        _check_dependencies_from_source(wheel, source, environment, extras)
        more_arguments = []
        if isinstance(source, Listing) and source.folder:
            more_arguments = ["--find-links", str(source.folder)]
        if not options.dry_run:
            if isinstance(source, WheelSource):
                paths = [source.fetch(member, folder, progress) for member in wheel.wheels]
            else:
                assert found.path
                paths = [found.path]
            install_wheel(wheel, paths, environment, extras, progress, more_arguments)
        elif source.login_note:
            progress.step(f"note: {source.login_note}")

    urls = [member.url for member in wheel.wheels]
    commands = install_commands(wheel, urls, environment, extras, more_arguments)
    return InstallResult(
        Outcome.DRY_RUN if options.dry_run else Outcome.INSTALLED,
        requirement,
        environment,
        target,
        choice,
        verdict=worst_verdict(wheel, target),
        shell_command=" && ".join(shlex.join(command) for command in commands),
        uv_project_lines=uv_project_lines(wheel, urls, environment.target, extras),
        evidence=found.evidence,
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


def _find_wanted(
    named: Requirement | None, source: WheelSource | Listing
) -> tuple[Requirement, Collection[str]]:
    """Return what the user asks for, and the distributions that may serve it."""
    wheels = source.offers if isinstance(source, Listing) else source.candidates
    present = {wheel.name for wheel in wheels}
    if not present:
        fix = "publish one with `pipeline release`, or see where the project publishes its wheels"
        raise PipelineError(f"{source.name} has no releases with wheels", fix)
    if not named:
        return _find_only_project(source, present)

    name = canonicalize_name(named.name)
    choices = set(present)
    if isinstance(source, WheelSource):
        names = present.intersection(find_distributions(name, source.projects))
        choices.update(list_project_names(source.projects, present))
    else:
        # A name that no wheel has also matches with a suffix, as in `cupy-cuda13x`.
        with_suffix = {each for each in present if _CUDA_SUFFIX.sub("", each) == name}
        names = {name} if name in present else with_suffix
    if not names:
        raise PipelineError(
            f"{source.name} has no {named.name}", suggest(named.name, sorted(choices))
        )
    return named, names


def _find_only_project(
    source: WheelSource | Listing, present: set[str]
) -> tuple[Requirement, Collection[str]]:
    fix = f"give a NAME; it has {join_names(sorted(present), most=12)}"
    if isinstance(source, Listing):
        raise UsageError(
            f"pipeline did not publish {source.name}, so its projects are unknown", fix
        )
    projects = [each for each, names in source.projects.items() if present.intersection(names)]
    if len(projects) > 1:
        raise UsageError(f"{source.name} has several packages", fix)
    return _parse_requirement(projects[0].name), present


def _matching_wheels(
    source_name: str, wheels: Sequence[_Wheel], requirement: Requirement, names: Collection[str]
) -> list[_Wheel]:
    """List the wheels with these names and the required version, or raise PipelineError."""
    same_name = [wheel for wheel in wheels if wheel.name in names]
    specifier = requirement.specifier
    matching = [wheel for wheel in same_name if specifier.contains(wheel.version, prereleases=True)]
    if not matching:
        versions = sorted({wheel.version for wheel in same_name}, reverse=True)
        listed = ", ".join(map(str, versions[:_MAX_LISTED_VERSIONS]))
        raise PipelineError(f"{source_name} has no {requirement}", f"choose from: {listed}")
    return matching


def _note_installed_siblings(
    chosen: Candidate, source: WheelSource, environment: Environment, options: InstallOptions
) -> list[str]:
    """Warn of each installed package that has the same files as a chosen wheel."""
    notes = []
    for wheel in chosen.wheels:
        siblings = find_siblings(wheel.name, source.projects)
        installed = [name for name in siblings if name in environment.installed]
        if installed:
            # Removing a sibling deletes the shared files, so the wheel must be installed again.
            commands = uninstall_command(installed, environment), _repeat_command(options, source)
            notes.append(
                f"{wheel.name} and the installed {join_names(installed)} overwrite each other's "
                f"files; to keep only {wheel.name}, run: {' && '.join(map(shlex.join, commands))}"
            )
    return notes


def _repeat_command(options: InstallOptions, source: WheelSource) -> list[str]:
    """Return the user's command, without `--dry-run` and without a login in its URL."""
    words = ["pipeline", "install", *filter(None, [options.requirement]), "--from", source.name]
    flags = [("--python", options.python), *(("--gpu", gpu) for gpu in options.gpus)]
    for flag, value in [*flags, ("--driver", options.driver)]:
        if value:
            words += [flag, value]
    return [*words, "--pre"] if options.prereleases else words


def _check_dependencies_from_source(
    wheel: Candidate,
    source: WheelSource | Listing,
    environment: Environment,
    extras: Collection[str],
) -> None:
    """Raise PipelineError if the wheel needs another package of `source` that is not installed.

    pip would look for that package on PyPI, where the name may belong to someone else.
    """
    if isinstance(source, WheelSource):
        packages = {candidate.name for candidate in source.candidates}
    else:
        # pip can take a package from a folder, but it cannot choose between its labels.
        offers = [offer for offer in source.offers if not source.folder or offer.label != Label()]
        packages = {offer.name for offer in offers}
    other_packages = packages - {member.name for member in wheel.wheels}
    for requirement in _list_requirements(wheel, environment.target, extras):
        name = canonicalize_name(requirement.name)
        if name not in other_packages:
            continue
        installed = environment.installed.get(name)
        if installed and requirement.specifier.contains(installed.version, prereleases=True):
            continue
        missing = f"{name}{requirement.specifier}"
        command = shlex.join(["pipeline", "install", missing, "--from", source.name])
        raise PipelineError(
            f"{wheel.file} needs {missing}, which is in {source.name}, "
            "but pip would look for it on PyPI",
            f"first run: {command}",
        )


def _list_requirements(
    chosen: Candidate, target: Target, extras: Collection[str]
) -> Iterator[Requirement]:
    """Yield what pip must find for the chosen wheels. The extras are those of the first."""
    for wheel in chosen.wheels:
        own_extras = extras if wheel is chosen.wheels[0] else ()
        for requirement in wheel.requirements:
            if requirement_applies(requirement, target, own_extras):
                yield requirement
