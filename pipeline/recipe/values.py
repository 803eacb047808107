"""The types of a recipe's values.

The reader hands every scalar over as the text that was typed, so that `3.10` stays 3.10. Each type
here parses that text, and tells the JSON Schema which YAML types an editor may see in its place.
"""

import re
from collections.abc import Callable
from typing import Annotated, Any, Literal, TypeVar

from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import InvalidVersion, Version
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    WithJsonSchema,
    model_validator,
)

from pipeline.cuda.arch import Archs
from pipeline.cuda.toolkits import CudaVersion
from pipeline.errors import suggest


class UnknownKeyError(ValueError):
    def __init__(self, key: str, fix: str) -> None:
        super().__init__(f"unknown key {key!r}; {fix}")
        self.key = key
        self.fix = fix


class Section(BaseModel):
    """A mapping in a recipe: frozen, with dashed keys, and none that it does not know."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        defer_build=True,
        alias_generator=lambda name: name.rstrip("_").replace("_", "-"),
    )

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, value: object) -> object:
        """Refuse a key that is not ours, and take a key with nothing under it as empty."""
        if not isinstance(value, dict):
            return {} if value is None else value
        defaults = {field.alias or name: field.default for name, field in cls.model_fields.items()}
        for name in value:
            if name not in defaults:
                raise UnknownKeyError(name, suggest(name, defaults))
        return {
            name: {} if item is None and defaults[name] == {} else item
            for name, item in value.items()
        }


def key(default: Any, description: str) -> Any:
    """An optional key. Its description goes into the JSON Schema and the reference."""
    return Field(default=default, description=description)


def _one_or_many(value: object) -> object:
    return value if isinstance(value, list | tuple) else [] if value is None else [value]


class _AlsoAlone:
    """In the JSON Schema, lets a list's one item stand without the list."""

    def __get_pydantic_json_schema__(self, schema: Any, handler: Any) -> dict[str, Any]:
        many = handler(schema)
        return {"anyOf": [many["items"], many]}


_SCALAR = {"type": ["string", "number"]}
_Item = TypeVar("_Item")

Many = Annotated[tuple[_Item, ...], BeforeValidator(_one_or_many), _AlsoAlone()]
"""A list, or one value that stands for a list of one."""

Text = Annotated[str, WithJsonSchema({"type": ["string", "number", "boolean"]})]
Switch = Annotated[bool, WithJsonSchema({"enum": [True, False, "on", "off", "yes", "no"]})]


def parsed_by(parse: Callable[[str], object]) -> PlainValidator:
    """Validates one scalar with `parse`, which raises ValueError with a message for the user."""

    def validate(value: object) -> object:
        if not isinstance(value, str):
            raise ValueError("expected one value here")
        return parse(value.strip())

    return PlainValidator(validate)


def parse_python(text: str) -> str:
    """`3.12`, from that or `cp312`; a final `t` is the free-threaded build."""
    match = re.fullmatch(r"(?:3\.|cp3|py3)([0-9]{1,2})(t?)", text)
    if not match:
        raise ValueError(f"{text!r} is no Python version; write one such as 3.12, or a list")
    if int(match[1]) < 10:
        raise ValueError(f"Python {text} is too old; wheels are built for 3.10 and newer")
    if match[2] and int(match[1]) < 13:
        raise ValueError(f"Python {text} does not exist; free-threaded builds start at 3.13t")
    return f"3.{int(match[1])}{match[2]}"


def _torch(text: str) -> str:
    if not re.fullmatch(r"installed|[0-9]+\.[0-9]+(\.[0-9]+)?", text):
        raise ValueError(f"{text!r} is no torch version; write one such as 2.11, or installed")
    return text


_MACHINES = {"x86_64": "x86_64", "amd64": "x86_64", "x64": "x86_64", "x86-64": "x86_64"} | {
    "aarch64": "aarch64",
    "arm64": "aarch64",
}


def parse_machine(text: str) -> str:
    """`x86_64` or `aarch64`, from any usual name for either."""
    if text.lower() not in _MACHINES:
        raise ValueError(f"{text!r} is no machine; {suggest(text, ['x86_64', 'aarch64', 'arm64'])}")
    return _MACHINES[text.lower()]


def _archs(value: Any) -> Archs:
    words = [value] if isinstance(value, str) else value
    if not isinstance(words, list) or not all(isinstance(word, str) for word in words):
        raise ValueError("expected archs as text or as a list, such as 8.0;9.0+PTX")
    return Archs.parse(words)


def _version(text: str) -> str:
    try:
        return str(Version(text))
    except InvalidVersion:
        raise ValueError(f"{text!r} is no version; write one such as 2.0.0") from None


def _requirement(text: str) -> str:
    # Placeholders are filled in later, and the result is checked then.
    try:
        Requirement(re.sub(r"\{[\w.-]+\}", "0.0", text))
    except InvalidRequirement:
        raise ValueError(f"{text!r} is no requirement; write one such as numpy>=2") from None
    return text


def parse_size(text: str) -> int:
    """Bytes, from `900MB` or `1.5 GiB`."""
    match = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) *(?:([kmgt])(i?))?b?", text.lower())
    if not match:
        raise ValueError(f"{text!r} is no size; write one such as 900MB or 2GiB")
    power = " kmgt".index(match[2] or " ")
    return round(float(match[1]) * float(1024 if match[3] else 1000) ** power)


def _variable(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise ValueError(f"{name!r} cannot name a variable; use letters, digits and _")
    return name


Flavor = Literal["linux-cuda", "linux-cpu", "macos"]
Python = Annotated[str, parsed_by(parse_python), WithJsonSchema(_SCALAR)]
Torch = Annotated[str, parsed_by(_torch), WithJsonSchema(_SCALAR)]
Machine = Annotated[str, parsed_by(parse_machine), WithJsonSchema({"enum": list(_MACHINES)})]
Cuda = Annotated[
    CudaVersion, parsed_by(CudaVersion.parse), PlainSerializer(str), WithJsonSchema(_SCALAR)
]
ArchList = Annotated[
    Archs,
    PlainValidator(_archs),
    PlainSerializer(str),
    WithJsonSchema({"anyOf": [_SCALAR, {"type": "array", "items": _SCALAR}]}),
]
VersionText = Annotated[str, parsed_by(_version), WithJsonSchema(_SCALAR)]
RequirementText = Annotated[str, AfterValidator(_requirement)]
Size = Annotated[int, parsed_by(parse_size), WithJsonSchema(_SCALAR)]
Variable = Annotated[str, AfterValidator(_variable)]
