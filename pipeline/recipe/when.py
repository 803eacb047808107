"""Define the condition that `when`, `exclude` and `release.pypi.wheels` use to select jobs."""

from typing import Self

from pydantic import model_validator

from pipeline.recipe.values import (
    Cuda,
    Flavor,
    ListOf,
    Machine,
    Python,
    Section,
    TorchCondition,
    optional,
)


class When(Section):
    """A condition that selects jobs. A job must match every key, and any value of a list."""

    part: ListOf[str] = optional((), "Matches the jobs of these `parts`.")
    flavor: ListOf[Flavor] = optional((), "Matches the jobs of these flavors.")
    machine: ListOf[Machine] = optional((), "Matches the jobs for these CPU architectures.")
    cuda: ListOf[Cuda] = optional((), "Matches the jobs for these CUDA versions.")
    torch: ListOf[TorchCondition] = optional(
        (),
        'Matches the jobs for these PyTorch versions, for a range such as `">=2.12"`, or for '
        "`nightly`. `2.11` also matches `2.11.0`.",
    )
    python: ListOf[Python] = optional(
        (), "Matches these Python versions. It works in `exclude`, but not in an override's `when`."
    )

    @model_validator(mode="after")
    def _check_not_empty(self) -> Self:
        if not any(dict(self).values()):
            raise ValueError("this matches every job; name a flavor, machine, cuda or torch")
        return self
