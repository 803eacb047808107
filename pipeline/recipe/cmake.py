"""Define the recipe's `cmake` section."""

from pathlib import PurePosixPath
from typing import Annotated

from pydantic import AfterValidator

from pipeline.recipe.values import ListOf, Section, Text, optional


def _check_relative_path(text: str) -> str:
    path = PurePosixPath(text)
    if not text or path.is_absolute() or ".." in path.parts:
        raise ValueError(f"{text!r} must be a relative path with no '..' in it")
    return text


_RelativePath = Annotated[str, AfterValidator(_check_relative_path)]


class CMake(Section):
    """A CMake build that runs before the project's build backend packages the wheel."""

    source_dir: _RelativePath = optional(
        ".", "The folder that contains `CMakeLists.txt`, relative to `source`."
    )
    defines: dict[str, Text] = optional(
        {},
        "CMake variables to set with `-D`, such as `{USE_CUDA: ON}`. Values can contain "
        "placeholders. `CMAKE_BUILD_TYPE` is `Release` unless you set it.",
    )
    unset: ListOf[str] = optional(
        (),
        "CMake variables that must not be passed to CMake. For example, list "
        "`CMAKE_CUDA_ARCHITECTURES` if the project takes its archs from another variable.",
    )
    target: ListOf[str] = optional((), "The CMake targets to build. Default: all.")
    stage: dict[_RelativePath, _RelativePath] = optional(
        {},
        "Built files to copy into the source, so that they get into the wheel. Each key is a name "
        "or glob in CMake's build folder. Its value is the destination folder, relative to "
        "`source`: `{libcore.so: python/pkg}`.",
    )
