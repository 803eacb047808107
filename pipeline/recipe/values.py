"""Define the base class of recipe sections, and the types of the values in them.

The YAML reader passes every scalar on as text, so that `3.10` does not become 3.1. Each type here
parses that text. It also tells the JSON Schema which YAML types to accept, because an editor does
read `3.10` as a number.

A validator rejects a value by raising ValueError("what is wrong; how to fix it").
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
    TypeAdapter,
    ValidationError,
    WithJsonSchema,
    model_validator,
)

from pipeline.cuda.arch import Archs
from pipeline.cuda.toolkits import CudaVersion
from pipeline.errors import suggest

_MACHINE_BY_NAME = {
    "x86_64": "x86_64",
    "amd64": "x86_64",
    "x64": "x86_64",
    "x86-64": "x86_64",
    "aarch64": "aarch64",
    "arm64": "aarch64",
}
_POWER_BY_SIZE_PREFIX = {None: 0, "k": 1, "m": 2, "g": 3, "t": 4}
_STRING_OR_NUMBER = {"type": ["string", "number"]}


class UnknownKeyError(ValueError):
    """A section contains a key that it does not define."""

    def __init__(self, key: str, fix: str) -> None:
        super().__init__(f"unknown key {key!r}; {fix}")
        self.key = key
        self.fix = fix


def _field_to_key(field_name: str) -> str:
    """Return the YAML key for a field: `before_all` is `before-all`, and `if_` is `if`."""
    return field_name.rstrip("_").replace("_", "-")


class Section(BaseModel):
    """The base class of every mapping in a recipe. It is frozen and rejects unknown keys."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        defer_build=True,
        alias_generator=_field_to_key,
    )

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, section: object) -> object:
        """Reject unknown keys, and read a section or mapping that has no value as empty."""
        if section is None:
            return {}
        if not isinstance(section, dict):
            return section  # pydantic reports the wrong type.
        defaults = {field.alias or name: field.default for name, field in cls.model_fields.items()}
        checked = {}
        for key, value in section.items():
            if key not in defaults:
                raise UnknownKeyError(key, suggest(key, defaults))
            is_empty_mapping = value is None and defaults[key] == {}
            checked[key] = {} if is_empty_mapping else value
        return checked


def optional(default: Any, description: str) -> Any:
    """Declare an optional key. The description must be one line of Markdown with no `|` in it."""
    return Field(default=default, description=description)


def parse_boolean(value: object) -> bool | None:
    """Return the value of `true`, `off` and the like, or None if it is something else."""
    try:
        return TypeAdapter(bool).validate_python(value)
    except ValidationError:
        return None


def _to_list(value: object) -> object:
    if value is None:
        return []
    if isinstance(value, list | tuple):
        return value
    return [value]


class _SchemaAcceptsSingleItem:
    """Makes the JSON Schema of a list also accept a single item."""

    def __get_pydantic_json_schema__(self, schema: Any, handler: Any) -> dict[str, Any]:
        list_schema = handler(schema)
        return {"anyOf": [list_schema["items"], list_schema]}


def parsed_by(parse: Callable[[str], object]) -> PlainValidator:
    """Return a validator that accepts only a scalar, and converts its text with `parse`."""

    def validate(value: object) -> object:
        if not isinstance(value, str):
            raise ValueError("expected one value here")
        return parse(value.strip())

    return PlainValidator(validate)


def parse_python(text: str) -> str:
    """Convert `3.12`, `cp312` or `py312` to `3.12`. A final `t` (free-threaded) is kept."""
    match = re.fullmatch(r"(?:3\.|cp3|py3)([0-9]{1,2})(t?)", text)
    if not match:
        raise ValueError(
            f"found no Python version in {text!r}; write a version such as 3.12, or a list of them"
        )
    minor, free_threaded = int(match[1]), match[2]
    if minor < 10:
        raise ValueError(f"Python {text} is too old; wheels are built for 3.10 and newer")
    if free_threaded and minor < 13:
        raise ValueError(f"Python {text} does not exist; free-threaded builds start at 3.13t")
    return f"3.{minor}{free_threaded}"


def _normalize_torch(text: str) -> str:
    """Accept a version, a range of minor versions, `newest N`, `nightly` or `installed`."""
    if re.fullmatch(r"installed|nightly|[0-9]+\.[0-9]+(\.[0-9]+)?", text):
        return text
    newest = re.fullmatch(r"newest(?: +([1-9][0-9]?))?", text)
    if newest:
        return f"newest {newest[1] or 1}"
    clauses = [clause.replace(" ", "") for clause in text.split(",")]
    if all(re.fullmatch(r"([<>]=?|[=!]=)[0-9]+(\.[0-9]+)?", clause) for clause in clauses):
        return ",".join(clauses)
    raise ValueError(
        f"{text!r} is not a torch version; write a version such as 2.11, "
        'a range of minor versions such as ">=2.9", or one of: newest 3, nightly, installed'
    )


def _normalize_torch_condition(text: str) -> str:
    torch = _normalize_torch(text)
    if torch.startswith("newest"):
        raise ValueError(f'{text!r} cannot be a condition; write a range such as ">=2.9"')
    return torch


def parse_machine(text: str) -> str:
    """Convert any usual name of a CPU architecture to `x86_64` or `aarch64`."""
    if text.lower() not in _MACHINE_BY_NAME:
        fix = suggest(text, ["x86_64", "aarch64", "arm64"])
        raise ValueError(f"{text!r} is not a supported machine; {fix}")
    return _MACHINE_BY_NAME[text.lower()]


def _parse_archs(value: Any) -> Archs:
    words = [value] if isinstance(value, str) else value
    if not isinstance(words, list) or not all(isinstance(word, str) for word in words):
        raise ValueError("expected archs as text or as a list, such as 8.0;9.0+PTX")
    return Archs.parse(words)


def _normalize_version(text: str) -> str:
    try:
        return str(Version(text))
    except InvalidVersion:
        raise ValueError(f"{text!r} is not a version; write one such as 2.0.0") from None


def _check_requirement(text: str) -> str:
    # Placeholders have no values yet. The planner fills them in and checks the result again.
    sample = re.sub(r"\{[\w.-]+\}", "0.0", text)
    try:
        Requirement(sample)
    except InvalidRequirement:
        raise ValueError(f"{text!r} is not a pip requirement; write one such as numpy>=2") from None
    return text


def parse_size(text: str) -> int:
    """Convert a size such as `900MB` or `1.5 GiB` to bytes."""
    match = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) *(?:([kmgt])(i?))?b?", text.lower())
    if not match:
        raise ValueError(f"{text!r} is not a size; write one such as 900MB or 2GiB")
    number, prefix, is_binary = match.groups()
    base = 1024.0 if is_binary else 1000.0
    return round(float(number) * base ** _POWER_BY_SIZE_PREFIX[prefix])


def _normalize_url(text: str) -> str:
    if not re.fullmatch(r"https?://[A-Za-z0-9][\w.:~%+/-]*", text, re.ASCII):
        raise ValueError(
            f"{text!r} is not a plain http or https URL; write one such as https://example.org/whl"
        )
    return text.rstrip("/")


def _check_variable_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise ValueError(
            f"{name!r} cannot name a variable; "
            "use letters, digits and _, and do not start with a digit"
        )
    return name


_Item = TypeVar("_Item")

ListOf = Annotated[tuple[_Item, ...], BeforeValidator(_to_list), _SchemaAcceptsSingleItem()]
"""A list. A single value counts as a list of one item."""

Text = Annotated[str, WithJsonSchema({"type": ["string", "number", "boolean"]})]
"""Text that may look like a number or a boolean to an editor, such as `8` or `ON`."""

Boolean = Annotated[bool, WithJsonSchema({"enum": [True, False, "on", "off", "yes", "no"]})]
Flavor = Literal["linux-cuda", "linux-cpu", "macos"]
Python = Annotated[str, parsed_by(parse_python), WithJsonSchema(_STRING_OR_NUMBER)]
Torch = Annotated[str, parsed_by(_normalize_torch), WithJsonSchema(_STRING_OR_NUMBER)]
TorchCondition = Annotated[
    str, parsed_by(_normalize_torch_condition), WithJsonSchema(_STRING_OR_NUMBER)
]
Machine = Annotated[str, parsed_by(parse_machine), WithJsonSchema({"enum": list(_MACHINE_BY_NAME)})]
Cuda = Annotated[
    CudaVersion,
    parsed_by(CudaVersion.parse),
    PlainSerializer(str),
    WithJsonSchema(_STRING_OR_NUMBER),
]
ArchList = Annotated[
    Archs,
    PlainValidator(_parse_archs),
    PlainSerializer(str),
    WithJsonSchema({"anyOf": [_STRING_OR_NUMBER, {"type": "array", "items": _STRING_OR_NUMBER}]}),
]
VersionText = Annotated[str, parsed_by(_normalize_version), WithJsonSchema(_STRING_OR_NUMBER)]
RequirementText = Annotated[str, AfterValidator(_check_requirement)]
Size = Annotated[int, parsed_by(parse_size), WithJsonSchema(_STRING_OR_NUMBER)]
VariableName = Annotated[str, AfterValidator(_check_variable_name)]
Url = Annotated[str, AfterValidator(_normalize_url)]
"""A URL with no login, query or final slash."""
