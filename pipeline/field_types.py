"""Field types for build records and manifests. Pydantic checks each value as a file is read."""

from collections.abc import Callable
from functools import lru_cache
from typing import Annotated

from packaging.utils import parse_sdist_filename, parse_wheel_filename
from packaging.version import Version
from pydantic import AfterValidator, Field, PlainSerializer, PlainValidator, ValidationError

from pipeline.cuda.arch import Archs
from pipeline.cuda.toolkits import CudaVersion
from pipeline.errors import UsageError
from pipeline.plan.axes import PythonVersion
from pipeline.plan.release_date import ReleaseDate


def _parsed_by(parse: Callable[[str], object]) -> AfterValidator:
    """Return a validator that accepts the text that `parse` accepts, and leaves it unchanged."""

    @lru_cache(maxsize=256)  # a long list of releases repeats most values
    def check(text: str) -> str:
        try:
            parse(text)
        except UsageError as error:
            raise ValueError(error.message) from None
        return text

    return AfterValidator(check)


# These files come from other people's machines, and names become parts of paths and URLs.
Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._+!-]*$", max_length=255)]
WheelName = Annotated[Name, _parsed_by(parse_wheel_filename)]
SdistName = Annotated[Name, _parsed_by(parse_sdist_filename)]
Sha256 = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
Commit = Annotated[str, Field(pattern=r"^[0-9a-f]{40,64}$")]
VersionText = Annotated[str, _parsed_by(Version)]
CudaText = Annotated[VersionText, _parsed_by(CudaVersion.parse)]
ArchsText = Annotated[str, _parsed_by(Archs.parse)]
Date = Annotated[str, _parsed_by(ReleaseDate)]
Python = Annotated[
    PythonVersion,
    PlainValidator(lambda value: PythonVersion.parse(str(value))),
    PlainSerializer(str),
]
BuildNumber = Annotated[int, Field(ge=0, le=99)]


def first_fault(error: ValidationError) -> str:
    """Describe the first bad value, as in `wheels: 0: version: Invalid version`."""
    first = error.errors()[0]
    place = "".join(f"{part}: " for part in first["loc"])
    return place + first["msg"].removeprefix("Value error, ")
