"""Define the questions that the front page asks about the visitor's machine."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, Generic, TypeVar

from packaging.version import Version

from pipeline.cuda.drivers import format_driver
from pipeline.cuda.gpus import GPU_NAMES
from pipeline.install.candidate import Candidate
from pipeline.install.gpu_options import typical_gpu
from pipeline.install.platform_tags import Platform, parse_platform_tag
from pipeline.machine.gpus import Gpu
from pipeline.machine.target import Target, Torch
from pipeline.plan.axes import PythonVersion

# These are offered for a wheel that is not tied to one Python version.
_COMMON_PYTHONS = frozenset(PythonVersion(minor) for minor in (10, 11, 12, 13, 14))
# The page does not ask for the version of glibc or macOS. It assumes that this is new enough.
_NEWEST_SYSTEM = Version("9999")

_Meaning = TypeVar("_Meaning")


@dataclass(frozen=True)
class Option(Generic[_Meaning]):
    """One entry in a drop-down list."""

    value: str
    """The `value` of the HTML option."""
    label: str
    """The text that the visitor sees."""
    meaning: _Meaning
    """What the option says about the visitor's machine."""


@dataclass(frozen=True)
class Question(Generic[_Meaning]):
    """One drop-down list."""

    key: str
    """The `name` of the HTML select element."""
    label: str
    options: Sequence[Option[_Meaning]]


@dataclass(frozen=True)
class Selection:
    """One option for each question."""

    platform: Option[Platform]
    gpu: Option[Gpu | None]
    driver: Option[Version | None]
    python: Option[PythonVersion]
    torch: Option[Torch | None]

    def option_for(self, question: Question[Any]) -> Option[Any]:
        option: Option[Any] = getattr(self, question.key)
        return option

    def count_typical_options(self) -> int:
        """Count the options that match the most common machine: Linux, H100 and Python 3.12."""
        matches = [
            self.platform.value == "Linux x86_64",
            self.gpu.value == "9.0",
            self.python.value == "3.12",
        ]
        return sum(matches)

    def to_target(self) -> Target:
        """Return the machine that these options describe."""
        python = self.python.meaning
        target = Target(
            system=self.platform.meaning.system,
            machine=self.platform.meaning.machine,
            system_version=_NEWEST_SYSTEM,
            # Assume the newest patch release of that Python.
            python=Version(f"{python.number}.99"),
            free_threaded=python.free_threaded,
            torch=self.torch.meaning,
        )
        if self.gpu.meaning and target.system == "Linux":
            return replace(target, gpus=(self.gpu.meaning,), driver=self.driver.meaning)
        return replace(target, cpu_wanted=True)


@dataclass(frozen=True)
class Form:
    """The questions for one project. Each has the name of its field as its `key`."""

    platform: Question[Platform]
    gpu: Question[Gpu | None]
    driver: Question[Version | None]
    python: Question[PythonVersion]
    torch: Question[Torch | None]

    @property
    def questions(self) -> list[Question[Any]]:
        """The questions, in the order of the page and of the fields of `Selection`."""
        return [self.platform, self.gpu, self.driver, self.python, self.torch]

    def selections(self) -> Iterator[Selection]:
        """Yield every combination of options. The last question's option changes fastest."""
        all_options = [question.options for question in self.questions]
        for options in product(*all_options):
            yield Selection(*options)


def make_form(candidates: Sequence[Candidate]) -> Form:
    """Return a form with the options that matter for these wheels."""
    return Form(
        platform=Question("platform", "Platform", _platform_options(candidates)),
        gpu=Question("gpu", "GPU", _gpu_options(candidates)),
        driver=Question("driver", "NVIDIA driver", _driver_options(candidates)),
        python=Question("python", "Python", _python_options(candidates)),
        torch=Question("torch", "PyTorch", _torch_options(candidates)),
    )


def _platform_options(candidates: Sequence[Candidate]) -> list[Option[Platform]]:
    platforms = set()
    for candidate in candidates:
        for tag in candidate.compatibility.tags:
            platform = parse_platform_tag(tag.platform).platform
            if platform:
                machine = platform.machine.replace("universal2", "arm64")
                platforms.add(Platform(platform.system, machine))
    if not platforms:
        platforms.add(Platform("Linux", "x86_64"))
    return [
        Option(f"{platform.system} {platform.machine}", str(platform), platform)
        for platform in sorted(platforms, reverse=True)
    ]


def _gpu_options(candidates: Sequence[Candidate]) -> list[Option[Gpu | None]]:
    options: list[Option[Gpu | None]] = []
    if any(candidate.cuda for candidate in candidates):
        for capability in sorted(GPU_NAMES, reverse=True):
            label = f"{GPU_NAMES[capability]} ({capability})"
            options.append(Option(str(capability), label, typical_gpu(capability)))
    options.append(Option("none", "None: the CPU wheel", None))
    return options


def _driver_options(candidates: Sequence[Candidate]) -> list[Option[Version | None]]:
    """Return one option for each range of drivers in which the same wheels fit."""
    min_drivers = set()
    for candidate in candidates:
        if not candidate.cuda:
            continue
        for gpu in GPU_NAMES:
            driver = candidate.compatibility.support_for(gpu).driver
            if driver:
                min_drivers.add(driver)
    if not min_drivers:
        return [Option("any", "Any", None)]

    options: list[Option[Version | None]] = []
    upper_limit = ""
    for driver in sorted(min_drivers, reverse=True):
        name = format_driver(driver)
        options.append(Option(name, f"{name} or newer{upper_limit}", driver))
        upper_limit = f", below {name}"
    return options


def _python_options(candidates: Sequence[Candidate]) -> list[Option[PythonVersion]]:
    pythons: set[PythonVersion] = set()
    for candidate in candidates:
        for tag in candidate.compatibility.tags:
            cpython = re.fullmatch(r"cp3([0-9]+)(t?)", tag.abi)
            if cpython:
                pythons.add(PythonVersion(int(cpython[1]), free_threaded=bool(cpython[2])))
            elif tag.abi in ("none", "abi3"):
                pythons |= _COMMON_PYTHONS
    return [
        Option(str(python), str(python), python) for python in sorted(pythons or _COMMON_PYTHONS)
    ]


def _torch_options(candidates: Sequence[Candidate]) -> list[Option[Torch | None]]:
    builds = set()
    for candidate in candidates:
        if candidate.torch_minor:
            builds.add(Torch(Version(candidate.torch_minor), candidate.cuda))

    options: list[Option[Torch | None]] = []
    for torch in sorted(builds, key=lambda torch: (torch.version, torch.cuda or ()), reverse=True):
        variant = torch.cuda.tag if torch.cuda else "cpu"
        options.append(Option(f"{torch.minor}+{variant}", str(torch), torch))
    options.append(Option("none", "Not installed", None))
    return options
