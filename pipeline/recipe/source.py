"""Define the recipe's `source` section."""

import re
from typing import Annotated, Self

from packaging.requirements import InvalidRequirement, Requirement
from pydantic import AfterValidator, model_validator

from pipeline.recipe.values import Section, Text, optional


def _check_exact_version(text: str) -> str:
    try:
        specifiers = list(Requirement(text).specifier)
    except InvalidRequirement:
        specifiers = []
    if len(specifiers) != 1 or specifiers[0].operator != "==" or "*" in specifiers[0].version:
        raise ValueError(f"{text!r} must name one release, as in name==1.2.3")
    return text


class Source(Section):
    """The project to build. Give exactly one of `path`, `pypi` and `git`."""

    path: str | None = optional(
        None, "The project's folder. `source: FOLDER` is short for `source: {path: FOLDER}`."
    )
    pypi: Annotated[str, AfterValidator(_check_exact_version)] | None = optional(
        None, "A release on PyPI, written as `name==1.2.3`. Its sdist is downloaded and built."
    )
    git: str | None = optional(
        None,
        "The URL of a git repository, without a login in it. Submodules are downloaded too.",
    )
    ref: Text | None = optional(
        None, "The branch, tag or commit to build from `git`. Default: the repository's `HEAD`."
    )

    @model_validator(mode="after")
    def _check_location(self) -> Self:
        locations = [location for location in (self.path, self.pypi, self.git) if location]
        if len(locations) != 1 or (self.ref and not self.git):
            raise ValueError("expected a folder, {pypi: name==1.2.3} or {git: URL, ref: REF}")
        if self.git and re.match(r"https?://[^/]*@", self.git):
            raise ValueError(
                "the URL holds credentials; remove them, and use git's credential helper"
            )
        return self
