"""Parse the entries of the recipe's `cuda-libs` key."""

import re
from typing import Annotated

from pydantic import AfterValidator

from pipeline.cuda.libraries import NVIDIA_LIBRARIES, NvidiaLibrary
from pipeline.errors import suggest
from pipeline.recipe.values import RequirementText


def find_cuda_library(name: str) -> NvidiaLibrary:
    """Look up a library by a name such as `cudnn` or `nvidia-cudnn-cu13`, or raise ValueError."""
    short_name = re.sub(r"^nvidia-|-cu\d\d$", "", name.lower().replace("_", "-"))
    for library in NVIDIA_LIBRARIES.values():
        if short_name in (library.name, library.stem):
            return library
    if short_name in ("nvml", "nvml-dev", "ml"):
        raise ValueError(f"remove {name!r}: every CUDA build can use NVML, which is in the toolkit")
    raise ValueError(
        f"{name!r} is not an NVIDIA library that cuda-libs knows (use pip-libs for other packages)"
        f"; {suggest(short_name, NVIDIA_LIBRARIES)}"
    )


def _check_cuda_lib(text: str) -> str:
    # Extras, URLs and markers are not allowed. They start with [, @ and ;.
    match = re.fullmatch(r"\s*([\w.-]+)[^\[@;]*", text)
    if not match:
        raise ValueError(f"{text!r} must be a name with an optional version range: cudnn>=9.22")
    find_cuda_library(match[1])
    return text


CudaLib = Annotated[RequirementText, AfterValidator(_check_cuda_lib)]
