"""Define the top-level keys of a recipe.

`Settings` holds the build keys, which can differ between jobs. `Recipe` adds the keys that apply
to the whole recipe.
"""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from pipeline.cuda.toolkits import CudaVersion
from pipeline.recipe.cmake import CMake
from pipeline.recipe.cuda_libs import CudaLib
from pipeline.recipe.gate import Allow, Expect
from pipeline.recipe.release import ReleaseSettings
from pipeline.recipe.repair import Repair, Requires
from pipeline.recipe.source import Source
from pipeline.recipe.values import (
    ArchList,
    Boolean,
    Cuda,
    Flavor,
    ListOf,
    Machine,
    Python,
    RequirementText,
    Section,
    Size,
    Text,
    Torch,
    VariableName,
    VersionText,
    optional,
)
from pipeline.recipe.when import When
from pipeline.recipe.workflow import WorkflowSettings


def _expand_runner_shorthand(labels: object) -> object:
    """Apply a plain list of runner labels to both machines."""
    if isinstance(labels, dict):
        return labels
    return {"x86_64": labels, "aarch64": labels}


_RunnerLabels = Annotated[
    dict[Machine, ListOf[str]],
    BeforeValidator(
        _expand_runner_shorthand, json_schema_input_type=ListOf[str] | dict[str, ListOf[str]]
    ),
]


def _normalize_gcc(text: str) -> str:
    match = re.fullmatch(r"g(?:cc|\+\+)-?([0-9]+)", text)
    if not match:
        raise ValueError(f"{text!r} is not a GCC version; write one such as gcc-13")
    return f"gcc-{match[1]}"


class Settings(Section):
    """The build keys. They can be set at the top level, in a flavor or in an override."""

    # What to build for.
    python: ListOf[Python] = optional(
        ("3.12",),
        "The Python versions to build for, from 3.10 up. Add `t` for free-threaded Python: "
        "`3.14t`.",
    )
    machine: ListOf[Machine] = optional(
        ("x86_64",),
        "The CPU architectures to build for: `x86_64`, `aarch64` or both. macOS wheels are always "
        "arm64.",
    )
    cuda: ListOf[Cuda] = optional(
        (CudaVersion(13, 0),),
        "The CUDA toolkit versions to build with. Each toolkit is downloaded for you, unless you "
        "set `cuda-home`.",
    )
    torch: ListOf[Torch] = optional(
        (),
        'The PyTorch versions to build against, such as `2.11`. A range such as `">=2.9"`, '
        "`newest 3` and `nightly` are looked up in the package indexes for each release. "
        "`installed` uses the PyTorch of the recipe's `image`, or else of the interpreter that "
        "you pass to `pipeline build --python`.",
    )
    stable_abi: Boolean = optional(
        False,
        'Whether the extension uses only torch\'s stable ABI. With `torch: ">=2.10"`, one wheel '
        "is then built with the oldest torch, and tested with the oldest and the newest.",
    )
    archs: ArchList | None = optional(
        None,
        "The GPU architectures to compile for. The build fails if the wheel lacks one. Default: "
        "`8.0;8.6;8.9;9.0;10.0;12.0+PTX`, without those that the toolkit does not support, and "
        "with PTX for the newest that remains.",
    )
    force_archs: Boolean = optional(
        False,
        "Whether to compile for `archs` even if the project passes other `-gencode` or `-arch` "
        "flags to nvcc. A file that the project compiles for an `a` or `f` arch keeps that arch.",
    )

    # The package and its version.
    package_dir: str = optional(
        ".", "The folder that contains `pyproject.toml` or `setup.py`, relative to `source`."
    )
    distribution: str | None = optional(
        None,
        "The name under which pip installs the wheel, such as `name-cu{cuda.major}`. The import "
        "name stays. Default: the name that the project's build backend reports.",
    )
    version: VersionText | None = optional(
        None,
        "The wheel's version, before the label and date are added. Default: the version that the "
        "project's build backend reports.",
    )
    stamp: Literal["local", "label", "build", "none"] = optional(
        "local",
        "Where to add the label and the release date. `local` adds them to the version: "
        "`1.0+cu130.20261225`. `label` adds only the label: `1.0+cu130`. `build` puts both in the "
        "wheel's build tag. `none` leaves them out. PyPI accepts only `build` and `none`.",
    )
    label: Text | None = optional(
        None,
        "The text that tells this job's wheels from those of other jobs. See `stamp` for where it "
        "goes. It can contain placeholders. Default: a label such as `cu130`, `cu130torch2.10`, "
        "`cpu.linux` or `cpu.macos`.",
    )
    download_label: Text | None = optional(
        None,
        "The label in the file name that the project's `setup.py` downloads, such as "
        "`cu{cuda.major}torch{torch}cxx11abiTRUE`. The release then also has a copy of each Linux "
        "wheel under that name, with the plain version inside.",
    )

    # How to build.
    before_all: ListOf[str] = optional(
        (), "Shell commands to run once in each job, before the first wheel is built."
    )
    before_build: ListOf[str] = optional(
        (), "Shell commands to run before the build for each Python version."
    )
    env: dict[VariableName, Text] = optional(
        {},
        "Environment variables for the build, `before-all` and `before-build`. Values can contain "
        "placeholders. Shell variables such as `$HOME` are not expanded.",
    )
    pass_env: ListOf[VariableName] = optional(
        (),
        "Names of variables to pass from your environment to builds and tests. Use it for a "
        "variable that a container needs, or whose name looks like a secret, such as `HF_TOKEN`.",
    )
    build_requires: ListOf[RequirementText] = optional(
        (), "Extra Python packages to install for the build, as pip requirements."
    )
    isolation: Boolean = optional(
        True,
        "Whether to install the build requirements that the project declares. With `false`, they "
        "are skipped, and you list what the build needs in `build-requires`.",
    )
    config_settings: dict[str, ListOf[Text]] = optional(
        {},
        "Settings for the project's build backend, like pip's `--config-settings`. Values can "
        "contain placeholders.",
    )
    cmake: CMake | None = optional(
        None,
        "A CMake build to run before each wheel is packaged. Use it if the project's build "
        "backend does not run CMake itself.",
    )

    # Tools and libraries.
    cuda_home: str | None = optional(
        None,
        "The path of an installed CUDA toolkit to use instead of downloading one. Its version "
        "must match `cuda`.",
    )
    cuda_libs: ListOf[CudaLib] = optional(
        (),
        "NVIDIA libraries that the project needs besides the CUDA runtime, such as `cublas` or "
        "`cudnn>=9.22`. They are downloaded for the build and added to the wheel's requirements.",
    )
    pip_libs: ListOf[RequirementText] = optional(
        (),
        "Other PyPI packages whose libraries the project links to, such as `mkl`. They are "
        "downloaded for the build and added to the wheel's requirements.",
    )
    native_deps: ListOf[str] = optional(
        (),
        "conda-forge packages to build against, such as `onednn`. The libraries that the project "
        "links to are copied into the wheel.",
    )
    host_compiler: Annotated[str, AfterValidator(_normalize_gcc)] | None = optional(
        None,
        "The GCC version for Linux builds, such as `gcc-13`. Default: the GCC of the machine or "
        "container. If nvcc or torch cannot use that, another GCC is downloaded for nvcc.",
    )
    image: str | None = optional(
        None,
        "The container image for Linux builds. With `torch: installed`, it is an image that has "
        "its own torch, such as one of NGC's. Default: cibuildwheel's manylinux_2_28 image.",
    )
    macos_target: VersionText = optional(
        "11.0", "The oldest macOS version that the wheel must run on (`MACOSX_DEPLOYMENT_TARGET`)."
    )
    cache_size: Size = optional(
        10**10,
        "The size limit of each job's compile cache, in bytes or with a unit: `20GB`."
        " The default is 10 GB.",
    )
    share_across_pythons: Boolean = optional(
        True,
        "Whether the Python versions share the compiled code of a CUDA file that includes"
        " `Python.h`, as `torch/extension.h` does. If such a file uses nothing of Python, its host"
        " code is compiled without Python's headers. `false` compiles it whole for each Python.",
    )
    shards: Annotated[int, Field(ge=1, le=64)] = optional(
        1,
        "The number of GitHub Actions runners that compile a job's `.cu` files in parallel, from "
        "1 to 64.",
    )

    # Changes to the built wheel.
    repair: Repair = optional(
        Repair(),
        "Options for repair, the step that copies needed libraries into the wheel and sets its "
        "platform tag.",
    )
    requires: Requires = optional(
        Requires(), "Requirements to add to, or remove from, those that the wheel declares."
    )

    # The gate.
    expect: Expect = optional(
        Expect(), "Extra checks that each wheel must pass: features, driver version and size."
    )
    allow: ListOf[Allow] = optional(
        (), "Waivers. Each one lets a wheel pass the gate with a problem that you accept."
    )
    alternatives: ListOf[str] = optional(
        (),
        "Globs for groups of libraries where the package loads only one of the group: "
        "`pkg/libcore_cuda*.so`. A GPU counts as supported if any library in the group supports "
        "it.",
    )

    # Tests.
    test: ListOf[str] = optional(
        (),
        "Shell commands that test the wheel. They run for each Python version, after the wheel is "
        "installed in a new environment.",
    )
    gpu_test: ListOf[str] = optional(
        (),
        "Shell commands that test the installed wheel on a GPU. `pipeline build` skips them if "
        "the machine has no GPU that the wheel supports.",
    )
    test_requires: ListOf[RequirementText] = optional(
        (), "Python packages to install for the tests, such as `pytest`."
    )
    test_sources: ListOf[str] = optional(
        (),
        "Files and folders to copy from the source into the folder where the tests run. That "
        "folder is otherwise empty.",
    )
    clean_test: Boolean = optional(
        False,
        "Whether the tests run without this machine's variables, and fail if the wheel loads a "
        "library from this machine that users may not have.",
    )

    # GitHub Actions runners.
    runner: _RunnerLabels = optional(
        {},
        "The labels of the GitHub Actions runner that builds the wheels, as in `runs-on`. Give "
        "one list, or one for each machine: `{aarch64: [self-hosted, arm64]}`. Default: "
        "`ubuntu-24.04`, `ubuntu-24.04-arm` or `macos-15`.",
    )
    gpu_runner: _RunnerLabels = optional(
        {},
        "The labels of the runner for `gpu-test`, in the same form as `runner`. Default: "
        "`runner`, unless that is a standard GitHub runner, which has no GPU. With no GPU runner, "
        "the workflow skips `gpu-test`.",
    )


class Override(Settings):
    """Build keys that apply only to the jobs that match `when`."""

    when: When = Field(description="The condition that selects the jobs for this override.")


class FlavorSettings(Settings):
    """The build keys of one flavor."""

    overrides: ListOf[Override] = optional(
        (),
        "Build keys for only some jobs. Each entry has build keys and a `when` condition, which "
        "takes the same keys as `exclude`. If several entries set a key, the last one wins.",
    )
    exclude: ListOf[When] = optional(
        (),
        "Combinations not to build, such as `{machine: aarch64, cuda: 12.6}`. An entry with "
        "`python` removes only those Python versions from the matching jobs.",
    )


class Part(FlavorSettings):
    """The build keys of one of the distributions that a release holds."""

    needs: ListOf[str] = optional(
        (),
        "The parts that this one's build or tests install. They are built first, and their new "
        "wheels are used in place of any from an index.",
    )
    pure: Boolean = optional(
        False,
        "Whether the part is pure Python, as a meta package is. One job then builds a "
        "`py3-none-any` wheel for all flavors.",
    )
    sdist: Boolean = optional(True, "Whether `release.sdist` applies to this part.")


def _check_part_name(text: str) -> str:
    if not re.fullmatch(r"[a-z][a-z0-9]*(-[a-z0-9]+)*", text):
        raise ValueError(
            f"{text!r} cannot be part of a job's id; "
            "use small letters and digits, joined by single '-', and start with a letter"
        )
    return text


class Flavors(Section):
    """The kinds of wheel to build."""

    linux_cuda: FlavorSettings = optional(FlavorSettings(), "Linux wheels built with CUDA.")
    linux_cpu: FlavorSettings = optional(FlavorSettings(), "Linux wheels built without CUDA.")
    macos: FlavorSettings = optional(FlavorSettings(), "macOS wheels for Apple silicon (arm64).")

    @model_validator(mode="after")
    def _check_not_empty(self) -> Self:
        if not self.model_fields_set:
            raise ValueError("there is no flavor; add linux-cuda, linux-cpu or macos")
        return self


def _expand_flavors_shorthand(value: object) -> object:
    """Convert a flavor name, or a list of names, to a mapping of flavors with no settings."""
    if isinstance(value, str):
        return {value: None}
    if isinstance(value, list) and all(isinstance(name, str) for name in value):
        return dict.fromkeys(value)
    return value


def _expand_source_shorthand(value: object) -> object:
    return {"path": value} if isinstance(value, str) else value


def _check_recipe_name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9]+([._-][A-Za-z0-9]+)*", text):
        raise ValueError(
            f"{text!r} cannot name a workflow or a tag; "
            "set name to letters and digits, joined by single '.', '_' or '-'"
        )
    return text


class Recipe(FlavorSettings):
    """A cuda-wheel-pipeline recipe: which wheels to build, and how to check and release them."""

    name: Annotated[Text, AfterValidator(_check_recipe_name)] = optional(
        "",
        "The recipe's name, which is used in the workflow's file name and in release tags. "
        "Default: the recipe's file name without its extension.",
    )
    tool: str | None = optional(
        None,
        "Where the generated workflow installs this tool from, as a pip requirement: "
        "`git+https://HOST/OWNER/cuda-wheel-pipeline@COMMIT`. The workflow cannot run without it.",
    )
    source: Annotated[
        Source, BeforeValidator(_expand_source_shorthand, json_schema_input_type=str | Source)
    ] = Field(
        description="Required. The project to build: a folder, `{pypi: name==1.2.3}` or "
        "`{git: URL, ref: REF}`."
    )
    patches: ListOf[str] = optional(
        (),
        "Patch files to apply to a copy of the source before it is built, in this order. Paths "
        "are relative to the root of the recipe's repository.",
    )
    flavors: Annotated[
        Flavors,
        BeforeValidator(_expand_flavors_shorthand, json_schema_input_type=Flavors | ListOf[Flavor]),
    ] = Field(
        description="Required. The kinds of wheel to build: `linux-cuda`, `linux-cpu` or `macos`. "
        "Give a list of names, or a mapping from each name to its build keys."
    )
    parts: dict[Annotated[str, AfterValidator(_check_part_name)], Part] = optional(
        {},
        "Several distributions that are released together, such as a core, a binding and a meta "
        "package. Each entry has a name of your choice, and build keys that include "
        "`distribution`.",
    )
    release: ReleaseSettings = optional(ReleaseSettings(), "How releases are named and published.")
    workflow: WorkflowSettings = optional(
        WorkflowSettings(),
        "Options for the GitHub Actions workflow that `pipeline gen-matrix` generates.",
    )
