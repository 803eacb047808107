"""The recipe keys for a native library: how CMake builds it, and how its wheel is repaired."""

import re
from pathlib import PurePosixPath
from typing import Annotated, Literal

from pydantic import AfterValidator

from pipeline.cuda.libraries import NVIDIA_LIBRARIES, NvidiaLibrary
from pipeline.errors import suggest
from pipeline.recipe.values import Many, RequirementText, Section, Switch, Text, key


def cuda_library(name: str) -> NvidiaLibrary:
    """From `cudnn` or `nvidia-cudnn-cu13`. Raises ValueError with a message for the user."""
    word = re.sub(r"^nvidia-|-cu\d\d$", "", name.lower().replace("_", "-"))
    for library in NVIDIA_LIBRARIES.values():
        if word in (library.name, library.stem):
            return library
    raise ValueError(
        f"{name!r} is none of NVIDIA's libraries that cuda-libs knows (pip-libs takes any"
        f" package); {suggest(word, NVIDIA_LIBRARIES)}"
    )


def _cuda_lib(text: str) -> str:
    match = re.fullmatch(r"\s*([\w.-]+)[^\[@;]*", text)
    if not match:
        raise ValueError(f"{text!r} must be a name with a version range or none: cudnn>=9.22")
    cuda_library(match[1])
    return text


def _inside(path: str) -> str:
    if not path or PurePosixPath(path).is_absolute() or ".." in PurePosixPath(path).parts:
        raise ValueError(f"{path!r} must be a relative path with no '..' in it")
    return path


def _package(text: str) -> str:
    if not re.fullmatch(r"[\w.{}-]+", text):
        raise ValueError(f"{text!r} must be a package's name alone, with no version")
    return text


CudaLib = Annotated[RequirementText, AfterValidator(_cuda_lib)]
_Inside = Annotated[str, AfterValidator(_inside)]


class CMake(Section):
    """A CMake build that runs once before the wheels are packaged."""

    source_dir: _Inside = key(".", "Where `CMakeLists.txt` is, inside the source.")
    defines: dict[str, Text] = key({}, "`-D` options. Values take placeholders.")
    unset: Many[str] = key((), "Variables to leave unset, such as `CMAKE_CUDA_ARCHITECTURES`.")
    target: Many[str] = key((), "The targets to build; by default all.")
    stage: dict[_Inside, _Inside] = key(
        {}, "Built files (names or globs), and the source's folders that they are copied to."
    )


class Repair(Section):
    """How a wheel is made to stand alone."""

    exclude: Many[str] = key((), "Libraries (names or globs) that are left to the user's machine.")
    platform_tag: Literal["auto", "linux"] = key("auto", "`linux` keeps a plain `linux_*` tag.")
    module_version: Switch = key(True, "Whether the package's own `__version__` is stamped too.")


class Requires(Section):
    """Changes to the wheel's requirements."""

    add: Many[RequirementText] = key((), "Requirements to add. They take placeholders.")
    remove: Many[Annotated[str, AfterValidator(_package)]] = key(
        (), "Names of requirements to remove, from extras too. `add` comes after."
    )
