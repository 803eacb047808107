"""Define the recipe's `release.pypi` section."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, ValidatorFunctionWrapHandler, WrapValidator, model_validator

from pipeline.recipe.values import Boolean, ListOf, Section, Size, Url, optional, parse_boolean
from pipeline.recipe.when import When


def _expand_wheels_shorthand(value: object) -> object:
    """Read `true` as no condition, and `false` as a list that no job matches."""
    switch = parse_boolean(value)
    if switch is None:
        return value or []
    return None if switch else []


class PyPI(Section):
    """Which files also go to PyPI, or to another server that takes the same uploads."""

    wheels: Annotated[
        ListOf[When] | None,
        BeforeValidator(_expand_wheels_shorthand, json_schema_input_type=Boolean | ListOf[When]),
    ] = optional(
        None,
        "The jobs whose wheels are uploaded: `true`, `false`, or conditions as in `exclude`, such "
        "as `{cuda: 13.0}`. These wheels get no local version. Default: `true`.",
    )
    sdist: Boolean = optional(True, "Whether the sdist is uploaded, if the release has one.")
    max_size: Size = optional(
        100 * 2**20,
        "The size of the largest file that PyPI takes for your project. The default is 100 MiB.",
    )
    upload_url: Url = optional(
        "https://upload.pypi.org/legacy", "The URL that files are uploaded to."
    )
    index_url: Url = optional(
        "https://pypi.org/simple", "The URL of the same server's index, which pip reads."
    )

    @model_validator(mode="after")
    def _check_urls(self) -> Self:
        if len({"upload_url", "index_url"} & self.model_fields_set) == 1:
            raise ValueError("both URLs must name the same server; set upload-url and index-url")
        return self


class PyPISwitchedOn(PyPI):
    """This is `pypi: true`. It changes no version, and does not know the project's size limit."""


def _read_switch_or_section(value: object, read_section: ValidatorFunctionWrapHandler) -> Any:
    switch = parse_boolean(value)
    if switch is None:
        # An empty value is refused, and not read as "upload everything".
        if not isinstance(value, dict):
            raise ValueError("expected true or false, or keys such as wheels")
        return read_section(value)
    return PyPISwitchedOn() if switch else None


PyPIOrSwitch = Annotated[
    PyPI | None, WrapValidator(_read_switch_or_section, json_schema_input_type=Boolean | PyPI)
]
