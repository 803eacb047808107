"""The recipe keys that tell the gate what to demand and what to waive."""

from typing import Annotated, Self

from packaging.utils import canonicalize_name
from packaging.version import Version
from pydantic import AfterValidator, Field, PlainSerializer, WithJsonSchema, model_validator

from pipeline.cuda.drivers import parse_driver
from pipeline.errors import suggest
from pipeline.recipe.values import ArchList, Many, Section, Size, Switch, Text, key, parsed_by
from pipeline.wheel.features import FEATURES, Evidence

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
)


def _rule(name: str) -> str:
    if name not in RULE_NAMES:
        raise ValueError(f"{name!r} is none of the gate's rules; {suggest(name, RULE_NAMES)}")
    return name


def _reason(text: str) -> str:
    if not text.strip():
        raise ValueError("a waiver needs a reason; say why users are not harmed")
    return text.strip()


_Feature = Annotated[str, AfterValidator(str.lower)]
_Package = Annotated[str, AfterValidator(lambda name: str(canonicalize_name(name)))]
_Driver = Annotated[
    Version,
    parsed_by(parse_driver),
    PlainSerializer(str),
    WithJsonSchema({"type": ["string", "number"]}),
]


class FeatureEvidence(Section):
    """What proves a feature: any one of these patterns, or else the probe alone."""

    library: Many[str] = key((), "Libraries that are linked or bundled: `libzstd.*`.")
    symbol: Many[str] = key((), "Dynamic symbols, defined or used, as `nm -D` prints them.")
    file: Many[str] = key((), "Paths in the wheel.")
    requirement: Many[_Package] = key((), "Packages that the wheel always requires.")
    extra: Many[_Package] = key((), "Packages that one of the wheel's extras requires.")
    probe: str | None = key(None, "A shell command that succeeds where the wheel has the feature.")

    @model_validator(mode="after")
    def _proves_something(self) -> Self:
        if not any(dict(self).values()):
            raise ValueError("nothing here can prove a feature; give a library, symbol or probe")
        return self

    @property
    def value(self) -> Evidence:
        return Evidence(**dict(self))


class Expect(Section):
    """What each wheel must hold."""

    features: dict[_Feature, Switch | None] = key(
        {}, f"Features that must be `on` or `off`: {', '.join(FEATURES)}, or any in `evidence`."
    )
    evidence: dict[_Feature, FeatureEvidence] = key({}, "What proves each feature of your own.")
    device_code: Switch | None = key(None, "`off` for a CUDA flavor that rightly has no kernels.")
    driver: _Driver | None = key(None, "The oldest NVIDIA driver that the wheel must run with.")
    max_size: Size | None = key(None, "The largest that a wheel may be: `900MB`.")


def check_features(expect: Expect) -> None:
    """For a job's merged keys, since a feature may be defined at the top and asked for in a flavor.

    Raises ValueError with a message for the user.
    """
    known = [*FEATURES, *expect.evidence]
    for name in expect.features:
        if name not in known:
            raise ValueError(
                f"nothing under expect.evidence says what proves {name!r}; {suggest(name, known)}"
            )


class Allow(Section):
    """A waiver of one of the gate's rules."""

    rule: Annotated[str, AfterValidator(_rule), WithJsonSchema({"enum": list(RULE_NAMES)})] = Field(
        description="The rule whose findings are accepted."
    )
    reason: Annotated[Text, AfterValidator(_reason)] = Field(
        description="Why users are not harmed. It is shown in the report."
    )
    path: Many[str] = key((), "Only for these members: `*/_C*.so`.")
    kernels: Many[str] = key((), "For `arch-missing`: only for these kernels: `marlin*`.")
    archs: ArchList | None = key(None, "For `arch-missing` and `driver`: only for these archs.")

    @model_validator(mode="after")
    def _narrows_what_it_can(self) -> Self:
        if self.kernels and self.rule != "arch-missing":
            raise ValueError(f"{self.rule} is not about kernels; remove kernels")
        if self.archs and self.rule not in ("arch-missing", "driver"):
            raise ValueError(f"{self.rule} is not about archs; remove archs")
        return self
