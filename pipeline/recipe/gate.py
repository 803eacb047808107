"""Define the recipe's `expect` and `allow` sections, which add and waive checks of the gate."""

from typing import Annotated, Self

from packaging.utils import canonicalize_name
from packaging.version import Version
from pydantic import AfterValidator, Field, PlainSerializer, WithJsonSchema, model_validator

from pipeline.cuda.drivers import parse_driver
from pipeline.errors import suggest
from pipeline.recipe.values import (
    ArchList,
    Boolean,
    ListOf,
    Section,
    Size,
    Text,
    optional,
    parsed_by,
)
from pipeline.wheel.features import FEATURES, Evidence

# This package cannot import the gate, so it lists the names here. A test compares the two lists.
RULE_NAMES = (
    "arch-missing",
    "no-device-code",
    "driver",
    "cuda-major",
    "unresolved-library",
    "undefined-symbol",
    "vendored-driver",
    "runpath",
    "torch-abi",
    "glibc",
    "tag",
    "exec-stack",
    "page-size",
    "static-tls",
    "cpu-baseline",
    "macos-path",
    "macos-target",
    "macos-signature",
    "archive",
    "record",
    "damaged-binary",
    "size",
    "version",
    "feature",
    "import",  # the load check of a build, which is not one of the gate's RULES
    "sdist",  # nor is the check of a job's sdist
    "cmake-option",  # a build checks this too, when CMake has configured
)


def _check_rule_name(name: str) -> str:
    if name not in RULE_NAMES:
        raise ValueError(f"the gate has no rule named {name!r}; {suggest(name, RULE_NAMES)}")
    return name


def _check_reason(text: str) -> str:
    if not text.strip():
        raise ValueError("a waiver needs a reason; say why the problem does not harm users")
    return text.strip()


_RuleName = Annotated[
    str, AfterValidator(_check_rule_name), WithJsonSchema({"enum": list(RULE_NAMES)})
]
_FeatureName = Annotated[str, AfterValidator(str.lower)]
_PackageName = Annotated[str, AfterValidator(lambda name: str(canonicalize_name(name)))]
_DriverVersion = Annotated[
    Version,
    parsed_by(parse_driver),
    PlainSerializer(str),
    WithJsonSchema({"type": ["string", "number"]}),
]


class FeatureEvidence(Section):
    """How to detect a feature. One matching glob is enough. If `probe` is set, only it counts."""

    library: ListOf[str] = optional(
        (), "Globs for a library that the wheel links to or contains: `libzstd.*`."
    )
    symbol: ListOf[str] = optional(
        (),
        "Globs for a dynamic symbol that a binary in the wheel defines or uses. Write the name as "
        "`nm -D` prints it.",
    )
    file: ListOf[str] = optional((), "Globs for the path of a file in the wheel.")
    requirement: ListOf[_PackageName] = optional(
        (), "Globs for a package that the wheel requires. Extras do not count."
    )
    extra: ListOf[_PackageName] = optional(
        (), "Globs for a package that one of the wheel's extras requires."
    )
    probe: str | None = optional(
        None,
        "A shell command that exits with 0 if the installed wheel has the feature. If you set it, "
        "the other keys are ignored.",
    )

    @model_validator(mode="after")
    def _check_not_empty(self) -> Self:
        if not any(dict(self).values()):
            raise ValueError("nothing here can prove a feature; give a library, symbol or probe")
        return self

    @property
    def value(self) -> Evidence:
        """Return these keys as the type that the gate uses."""
        return Evidence(**dict(self))


class Expect(Section):
    """Extra checks that each wheel must pass."""

    features: dict[_FeatureName, Boolean | None] = optional(
        {},
        "Features that the wheel must have (`on`) or must not have (`off`): `{cudnn: on}`. The "
        f"built-in features are {', '.join(FEATURES)}. Define others in `evidence`.",
    )
    evidence: dict[_FeatureName, FeatureEvidence] = optional(
        {},
        "How to detect your own features, by feature name: `{zstd: {library: libzstd.*}}`. One "
        "match is enough. An entry with a built-in name replaces that feature's definition.",
    )
    device_code: Boolean | None = optional(
        None,
        "Whether a `linux-cuda` wheel must contain GPU kernels. Set it to `off` if the project "
        "has no kernels of its own. Default: `on`, unless `features` has `cuda: off`.",
    )
    driver: _DriverVersion | None = optional(
        None, "The oldest NVIDIA driver version that the wheel must work with, such as `580`."
    )
    max_size: Size | None = optional(None, "The size limit for each wheel file, such as `900MB`.")


def check_features(expect: Expect) -> None:
    """Raise ValueError if `expect.features` names a feature that is not defined.

    Call this on a job's merged settings. It cannot be a validator, because a recipe may define a
    feature at the top level and ask for it in a flavor.
    """
    known_features = [*FEATURES, *expect.evidence]
    for name in expect.features:
        if name not in known_features:
            raise ValueError(
                f"the feature {name!r} is not built in, and expect.evidence does not define it; "
                f"{suggest(name, known_features)}"
            )


class Allow(Section):
    """A waiver. It lets a wheel pass the gate with a problem that you accept."""

    rule: _RuleName = Field(
        description="Required. The name of the rule to waive, such as `arch-missing`."
    )
    reason: Annotated[Text, AfterValidator(_check_reason)] = Field(
        description="Required. Why the problem does not harm users. The gate's report shows it."
    )
    path: ListOf[str] = optional(
        (), "Limits the waiver to the files in the wheel that match these globs: `*/_C*.so`."
    )
    kernels: ListOf[str] = optional(
        (),
        "Limits the waiver to the kernels that match these globs: `marlin*`. Only for the rule "
        "`arch-missing`.",
    )
    archs: ArchList | None = optional(
        None,
        "Limits the waiver to these GPU architectures. Only for the rules `arch-missing` and "
        "`driver`.",
    )

    options: ListOf[str] = optional(
        (),
        "Limits the waiver to the CMake variables that match these globs: `USE_NCCL`. Only for "
        "the rule `cmake-option`.",
    )

    @model_validator(mode="after")
    def _check_keys_apply_to_rule(self) -> Self:
        if self.kernels and self.rule != "arch-missing":
            raise ValueError(f"the rule {self.rule} is not about kernels; remove the kernels key")
        if self.archs and self.rule not in ("arch-missing", "driver"):
            raise ValueError(f"the rule {self.rule} is not about archs; remove the archs key")
        if self.options and self.rule != "cmake-option":
            raise ValueError(f"the rule {self.rule} is not about options; remove the options key")
        if self.path and self.rule == "cmake-option":
            raise ValueError("the rule cmake-option is not about files; limit it with options")
        return self
