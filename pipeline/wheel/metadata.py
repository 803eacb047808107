"""Parse a wheel's WHEEL, METADATA and RECORD files."""

import base64
import csv
import io
import re
from collections.abc import Callable, Collection, Iterable
from email.message import Message
from email.parser import HeaderParser

from packaging.requirements import InvalidRequirement, Requirement
from packaging.tags import Tag, parse_tag
from packaging.utils import canonicalize_name

from pipeline.wheel.facts import Dependency, Fault, Metadata
from pipeline.wheel.platforms import Platform, parse_platforms

MAX_METADATA_SIZE = 32 << 20
_MAX_FIELD_LINES = 50_000
_MAX_RECORD_ROWS = 300_000
_MAX_TAGS = 100
_MAX_TAG_LENGTH = 200
_ALL_PYTHON_MINORS = range(8, 20)
# For each binary format, the values of the environment markers that name the operating system.
_SYSTEM_MARKERS = {
    "elf": {"sys_platform": "linux", "platform_system": "Linux", "os_name": "posix"},
    "macho": {"sys_platform": "darwin", "platform_system": "Darwin", "os_name": "posix"},
    "pe": {"sys_platform": "win32", "platform_system": "Windows", "os_name": "nt"},
}


def read_metadata(
    folder: str, tags: frozenset[Tag], read_text: Callable[[str], str | None]
) -> Metadata:
    """Parse the files in the .dist-info `folder` of a wheel whose file name has `tags`.

    `read_text` returns a member's text, or None if the member is missing or cannot be read.
    """
    faults: list[Fault] = []
    wheel_path = f"{folder}/WHEEL"
    metadata_path = f"{folder}/METADATA"
    wheel = _parse_fields(read_text(wheel_path), wheel_path, faults)
    metadata = _parse_fields(read_text(metadata_path), metadata_path, faults)
    declared_tags = _parse_tags(wheel.get_all("Tag", []), wheel_path, faults)
    requires = tuple(" ".join(text.split()) for text in metadata.get_all("Requires-Dist", []))
    dependencies = _parse_dependencies(requires, tags, metadata_path, faults)
    return Metadata(
        folder,
        name=_get_field(metadata, "Name"),
        version=_get_field(metadata, "Version"),
        requires_python=_get_field(metadata, "Requires-Python"),
        requires=requires,
        dependencies=dependencies,
        tags=declared_tags,
        build=_get_field(wheel, "Build"),
        record=_parse_record(read_text(f"{folder}/RECORD")),
        faults=tuple(faults),
    )


def format_record_hash(algorithm: str, digest: bytes) -> str:
    """Format a hash as RECORD does: the algorithm, `=`, and URL-safe base64 without padding."""
    encoded = base64.urlsafe_b64encode(digest).rstrip(b"=").decode()
    return f"{algorithm}={encoded}"


def _parse_fields(text: str | None, path: str, faults: list[Fault]) -> Message:
    """Parse the fields before the first empty line. Add any problem to `faults`."""
    if text is None:
        faults.append(Fault(path, f"is missing, unreadable or over {MAX_METADATA_SIZE >> 20} MiB"))
        return Message()
    fields = re.split(r"\n\r?\n", text, maxsplit=1)[0]
    if fields.count("\n") > _MAX_FIELD_LINES:
        faults.append(Fault(path, f"has over {_MAX_FIELD_LINES:,} lines of fields"))
        return Message()
    return HeaderParser().parsestr(fields)


def _get_field(fields: Message, name: str) -> str | None:
    """Return a field's value, or None if the field is missing or empty."""
    return fields.get(name, "").strip() or None


def _parse_tags(texts: list[str], path: str, faults: list[Fault]) -> frozenset[Tag]:
    tags: set[Tag] = set()
    for text in texts[:_MAX_TAGS]:
        try:
            tags |= parse_tag(text.strip()[:_MAX_TAG_LENGTH])
        except ValueError:
            faults.append(Fault(path, f"has {text!r}, which is not a valid tag"))
    return frozenset(tags)


def _parse_dependencies(
    requires: Iterable[str], tags: frozenset[Tag], path: str, faults: list[Fault]
) -> tuple[Dependency, ...]:
    """Return the requirements that belong to an extra, or that can apply to a wheel with `tags`."""
    dependencies = []
    for text in requires:
        try:
            requirement = Requirement(text)
        except (InvalidRequirement, RecursionError):
            faults.append(Fault(path, f"has {text!r}, which is not a valid requirement"))
            continue
        is_extra = "extra ==" in str(requirement.marker)
        if is_extra or _can_apply(requirement, tags):
            name = canonicalize_name(requirement.name)
            dependencies.append(Dependency(name, requirement, is_extra))
    return tuple(dependencies)


def _can_apply(requirement: Requirement, tags: Collection[Tag]) -> bool:
    """Check whether the requirement's marker is true for any platform and Python in `tags`.

    The answer does not depend on the machine that runs this check.
    """
    known_platforms = [platform for platform in parse_platforms(tags) if platform.format]
    if requirement.marker is None or not known_platforms:
        return True
    for platform in known_platforms:
        for minor in _python_minors(tags):
            try:
                if requirement.marker.evaluate(_marker_environment(platform, minor)):
                    return True
            except (ValueError, KeyError):
                return True  # the marker has an undefined comparison or variable
    return False


def _marker_environment(platform: Platform, python_minor: int) -> dict[str, str]:
    assert platform.format is not None
    machine = platform.machine or ""
    if platform.family == "win" and machine == "x86_64":
        machine = "AMD64"
    return {
        **_SYSTEM_MARKERS[platform.format],
        "platform_machine": machine,
        "python_version": f"3.{python_minor}",
        "python_full_version": f"3.{python_minor}.0",
    }


def _python_minors(tags: Iterable[Tag]) -> Iterable[int]:
    """Return the minor versions of Python that can install the wheel, such as 12 for cp312."""
    minors = set()
    for tag in tags:
        match = re.match(r"cp3([0-9]{1,2})", tag.abi)
        if not match:
            return _ALL_PYTHON_MINORS  # an abi3 or py3 wheel
        minors.add(int(match[1]))
    return minors


def _parse_record(text: str | None) -> dict[str, tuple[str, str]] | None:
    """Return the hash and the size for each path, or None if RECORD cannot be read."""
    if text is None:
        return None
    # A row can end in two characters, CR and LF.
    if text.count("\n") + text.count("\r") > 2 * _MAX_RECORD_ROWS:
        return None
    record = {}
    try:
        for row in csv.reader(io.StringIO(text, newline="")):
            if row:
                digest = row[1] if len(row) > 1 else ""
                size = row[2] if len(row) > 2 else ""
                record[row[0]] = (digest, size)
    except csv.Error:
        return None
    return record
