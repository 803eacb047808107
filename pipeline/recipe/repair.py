"""Define the recipe's `repair` and `requires` sections, which both change the built wheel."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator

from pipeline.recipe.values import Boolean, ListOf, RequirementText, Section, optional


def _check_package_name(text: str) -> str:
    if not re.fullmatch(r"[\w.{}-]+", text):
        raise ValueError(f"{text!r} must be only a package name, without a version")
    return text


def _normalize_lib_dir(text: str) -> str:
    # A RUNPATH gives `:` and `$` meanings of their own.
    parts = text.removesuffix("/").split("/")
    if not all(re.fullmatch(r"[\w.+-]+", part) and part.strip(".") for part in parts):
        raise ValueError(
            f"{text!r} is not a plain path from the top of the wheel; write one such as pkg/lib"
        )
    if parts[0].endswith((".data", ".dist-info")):
        raise ValueError(f"{parts[0]} cannot hold libraries; name a folder inside your package")
    return "/".join(parts)


class Repair(Section):
    """Options for repair, the step that copies needed libraries into the wheel and tags it."""

    exclude: ListOf[str] = optional(
        (),
        "Libraries that must not be copied into the wheel, as names or globs: `libgomp.so.*`. "
        "The user's machine must provide them.",
    )
    lib_dir: Annotated[str, AfterValidator(_normalize_lib_dir)] | None = optional(
        None,
        "The folder in the wheel for the copied libraries, such as `pkg/lib`. They then keep "
        "their own names. Default: `NAME.libs`, with a hash in each name, or `.dylibs` on macOS.",
    )
    platform_tag: Literal["auto", "linux"] = optional(
        "auto",
        "`auto` gives a Linux wheel the manylinux tag that it qualifies for. `linux` keeps the "
        "plain `linux_x86_64` or `linux_aarch64` tag.",
    )
    module_version: Boolean = optional(
        True, "Whether to write the stamped version into the package's `__version__` too."
    )
    strip: Boolean = optional(
        False,
        "Whether to strip the binaries of a Linux wheel. Their debug symbols are kept in a "
        "separate file, `WHEEL.debug.zip`, which is released with the wheel. macOS jobs ignore it.",
    )


class Requires(Section):
    """Changes to the dependencies that the wheel declares."""

    add: ListOf[RequirementText] = optional(
        (), "Requirements to add, such as `numpy>=2`. They can contain placeholders."
    )
    remove: ListOf[Annotated[str, AfterValidator(_check_package_name)]] = optional(
        (),
        "Names of packages to remove from the requirements, including those of extras. This "
        "happens before `add`, so you can use both keys to replace a requirement.",
    )
