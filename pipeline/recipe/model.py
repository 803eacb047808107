"""What a recipe may say."""

import re
from typing import Annotated, Literal, Self

from packaging.requirements import InvalidRequirement, Requirement
from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from pipeline.cuda.toolkits import CudaVersion
from pipeline.recipe.gate import Allow, Expect
from pipeline.recipe.native import CMake, CudaLib, Repair, Requires
from pipeline.recipe.release import ReleaseSettings
from pipeline.recipe.values import (
    ArchList,
    Cuda,
    Flavor,
    Machine,
    Many,
    Python,
    RequirementText,
    Section,
    Size,
    Switch,
    Text,
    Torch,
    Variable,
    VersionText,
    key,
)
from pipeline.recipe.workflow import WorkflowSettings


def _by_machine(labels: object) -> object:
    return labels if isinstance(labels, dict) else {"x86_64": labels, "aarch64": labels}


Runners = Annotated[
    dict[Machine, Many[str]],
    BeforeValidator(_by_machine, json_schema_input_type=Many[str] | dict[str, Many[str]]),
]


def _gcc(text: str) -> str:
    if not (match := re.fullmatch(r"g(?:cc|\+\+)-?([0-9]+)", text)):
        raise ValueError(f"{text!r} is no GCC version; write one such as gcc-13")
    return f"gcc-{match[1]}"


class Settings(Section):
    """The build keys, which may stand at the top, in a flavor or in an override."""

    python: Many[Python] = key(("3.12",), "The Pythons to build for; `3.14t` is free-threaded.")
    machine: Many[Machine] = key(("x86_64",), "`x86_64` or `aarch64`. macOS is always arm64.")
    cuda: Many[Cuda] = key((CudaVersion(13, 0),), "The CUDA toolkits to build with.")
    torch: Many[Torch] = key((), "PyTorch versions, or `installed` for the one in `--python`.")
    archs: ArchList | None = key(
        None, "Default: `8.0;8.6;8.9;9.0;10.0;12.0+PTX`, less what the toolkit lacks."
    )

    package_dir: str = key(".", "Where `pyproject.toml` or `setup.py` is, inside the source.")
    version: VersionText | None = key(None, "Default: what the project's backend reports.")
    stamp: Literal["local", "build", "none"] = key(
        "local", "Where label and date go: the local version, the build tag, or nowhere."
    )
    label: Text | None = key(
        None, "Default: `cu130`, `cu130torch2.10`, `cpu.linux`, `cpu.macos`. Takes placeholders."
    )

    before_all: Many[str] = key((), "Shell commands that run once for each job.")
    before_build: Many[str] = key((), "Shell commands that run before each Python's build.")
    env: dict[Variable, Text] = key({}, "Variables for hooks and builds. They take placeholders.")
    pass_env: Many[Variable] = key((), "Your variables that builds and tests get, secrets too.")
    build_requires: Many[RequirementText] = key((), "More packages for the build's environment.")
    isolation: Switch = key(True, "`false` installs `build-requires` in place of the project's.")
    config_settings: dict[str, Many[Text]] = key({}, "Settings for the project's backend.")
    cmake: CMake | None = key(None, "A CMake build that runs before the wheels are packaged.")

    cuda_home: str | None = key(None, "An installed toolkit to use in place of a fetched one.")
    cuda_libs: Many[CudaLib] = key((), "NVIDIA's libraries to link: `cudnn>=9.22`.")
    pip_libs: Many[RequirementText] = key((), "Other PyPI packages whose libraries are linked.")
    native_deps: Many[str] = key((), "Libraries from conda-forge, which repair vendors.")
    host_compiler: Annotated[str, AfterValidator(_gcc)] | None = key(
        None, "A GCC such as `gcc-13`. Default: the machine's or image's, if the toolkit takes it."
    )
    image: str | None = key(None, "The container image. Default: cibuildwheel's manylinux_2_28.")
    macos_target: VersionText = key("11.0", "The oldest macOS that the wheel runs on.")
    cache_size: Size = key(10**10, "The most that each job's compile cache may hold, as in `20GB`.")
    shards: Annotated[int, Field(ge=1, le=64)] = key(1, "Runners that share a CUDA job's kernels.")

    repair: Repair = key(Repair(), "How the wheel is made to stand alone.")
    requires: Requires = key(Requires(), "Changes to the wheel's requirements.")

    expect: Expect = key(Expect(), "What each wheel must hold.")
    allow: Many[Allow] = key((), "Waivers of the gate's rules.")
    alternatives: Many[str] = key((), "Patterns for libraries of which only one is loaded.")

    test: Many[str] = key((), "Shell commands that test the installed wheel.")
    gpu_test: Many[str] = key((), "Shell commands that test the installed wheel on a GPU.")
    test_requires: Many[RequirementText] = key((), "Packages that the tests need.")
    test_sources: Many[str] = key((), "The source's files and folders that the tests need.")

    runner: Runners = key({}, "Labels of the runner that builds, or labels for each machine.")
    gpu_runner: Runners = key({}, "Labels of the runner for `gpu-test`. Default: `runner`.")


class When(Section):
    """Picks jobs: each key that is given must match one of its values."""

    flavor: Many[Flavor] = key((), "Flavors.")
    machine: Many[Machine] = key((), "Machines.")
    cuda: Many[Cuda] = key((), "CUDA versions.")
    torch: Many[Torch] = key((), "PyTorch versions.")
    python: Many[Python] = key((), "Pythons; in `exclude` alone.")

    @model_validator(mode="after")
    def _picks_something(self) -> Self:
        if not any(dict(self).values()):
            raise ValueError("this picks every job; name a flavor, machine, cuda or torch")
        return self


class Override(Settings):
    """Build keys for some jobs alone."""

    when: When = Field(description="The jobs that these keys are for.")


class FlavorSettings(Settings):
    """One flavor's build keys."""

    overrides: Many[Override] = key((), "Build keys for some jobs alone; later ones win.")
    exclude: Many[When] = key((), "Jobs, or Pythons of jobs, to leave out.")


class Flavors(Section):
    """The kinds of wheel to build."""

    linux_cuda: FlavorSettings = key(FlavorSettings(), "Linux, with device code.")
    linux_cpu: FlavorSettings = key(FlavorSettings(), "Linux, with no CUDA.")
    macos: FlavorSettings = key(FlavorSettings(), "macOS on arm64.")

    @model_validator(mode="after")
    def _at_least_one(self) -> Self:
        if not self.model_fields_set:
            raise ValueError("there is no flavor; add linux-cuda, linux-cpu or macos")
        return self


def _named_flavors(value: object) -> object:
    names = [value] if isinstance(value, str) else value
    listed = isinstance(names, list) and all(isinstance(name, str) for name in names)
    return dict.fromkeys(names) if listed and isinstance(names, list) else value


def _pinned(text: str) -> str:
    try:
        pins = list(Requirement(text).specifier)
    except InvalidRequirement:
        pins = []
    if len(pins) != 1 or pins[0].operator != "==" or "*" in pins[0].version:
        raise ValueError(f"{text!r} must name one release, as in name==1.2.3")
    return text


class Source(Section):
    """The project to build: a folder, a PyPI sdist or a git ref."""

    path: str | None = key(None, "A folder. `source: FOLDER` is short for this.")
    pypi: Annotated[str, AfterValidator(_pinned)] | None = key(None, "An sdist: `name==1.2.3`.")
    git: str | None = key(None, "A repository's URL. Its submodules are fetched too.")
    ref: Text | None = key(None, "The branch, tag or commit of `git`. Default: its `HEAD`.")

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if sum(map(bool, (self.path, self.pypi, self.git))) != 1 or (self.ref and not self.git):
            raise ValueError("give a folder, {pypi: name==1.2.3} or {git: URL, ref: REF}")
        if re.match(r"https?://[^/]*@", self.git or ""):
            raise ValueError("the URL holds credentials; give them to git's credential helper")
        return self


def _folder(value: object) -> object:
    return {"path": value} if isinstance(value, str) else value


def _name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9]+([._-][A-Za-z0-9]+)*", text):
        raise ValueError(
            f"{text!r} cannot name a workflow or a tag; set name to letters, digits, '.', '_', '-'"
        )
    return text


class Recipe(FlavorSettings):
    """A cuda-wheel-pipeline recipe."""

    name: Annotated[Text, AfterValidator(_name)] = key(
        "", "Names the workflow and the tags. Default: the file's stem."
    )
    tool: str | None = key(None, "The pip requirement that a workflow installs this tool from.")
    source: Annotated[Source, BeforeValidator(_folder, json_schema_input_type=str | Source)] = (
        Field(description="The project to build.")
    )
    flavors: Annotated[
        Flavors, BeforeValidator(_named_flavors, json_schema_input_type=Flavors | Many[Flavor])
    ] = Field(description="The kinds of wheel to build, each with its build keys.")
    release: ReleaseSettings = key(ReleaseSettings(), "How releases are named and published.")
    workflow: WorkflowSettings = key(WorkflowSettings(), "Additions to the generated workflow.")
