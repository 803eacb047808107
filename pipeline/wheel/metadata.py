"""WHEEL, METADATA and RECORD."""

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
from pipeline.wheel.platforms import platforms

_MOST_FIELDS, _MOST_ROWS = 50_000, 300_000
_SYSTEMS = {"elf": ("linux", "Linux"), "macho": ("darwin", "Darwin"), "pe": ("win32", "Windows")}


def read_metadata(folder: str, tags: frozenset[Tag], load: Callable[[str], str | None]) -> Metadata:
    """`load` gives a member's text, or None where it is missing or cannot be read."""
    faults = []

    def headers(name: str) -> Message:
        text = load(f"{folder}/{name}")
        head = re.split(r"\n\r?\n", text or "", maxsplit=1)[0]
        if text is None:
            faults.append(Fault(f"{folder}/{name}", "is missing, unreadable or over 32 MiB"))
        elif head.count("\n") > _MOST_FIELDS:
            faults.append(Fault(f"{folder}/{name}", f"has over {_MOST_FIELDS:,} lines of fields"))
            head = ""
        return HeaderParser().parsestr(head)

    wheel, core = headers("WHEEL"), headers("METADATA")
    wheel_tags: set[Tag] = set()
    for text in wheel.get_all("Tag", [])[:100]:
        try:
            wheel_tags |= parse_tag(text.strip()[:200])
        except ValueError:
            faults.append(Fault(f"{folder}/WHEEL", f"has {text!r}, which is no tag"))
    requires = tuple(" ".join(text.split()) for text in core.get_all("Requires-Dist", []))
    dependencies = []
    for text in requires:
        try:
            requirement = Requirement(text)
        except (InvalidRequirement, RecursionError):
            faults.append(Fault(f"{folder}/METADATA", f"has {text!r}, which is no requirement"))
            continue
        extra = "extra ==" in str(requirement.marker)
        if extra or _can_apply(requirement, tags):
            dependencies.append(Dependency(canonicalize_name(requirement.name), requirement, extra))
    return Metadata(
        folder,
        name=core.get("Name", "").strip() or None,
        version=core.get("Version", "").strip() or None,
        requires_python=core.get("Requires-Python", "").strip() or None,
        requires=requires,
        dependencies=tuple(dependencies),
        tags=frozenset(wheel_tags),
        build=wheel.get("Build", "").strip() or None,
        record=_record(load(f"{folder}/RECORD")),
        faults=tuple(faults),
    )


def _can_apply(requirement: Requirement, tags: Collection[Tag]) -> bool:
    """Whether its marker holds on a platform of the wheel's, whatever machine is asking."""
    targets = [each for each in platforms(tags) if each.format]
    if requirement.marker is None or not targets:
        return True
    environments = (
        {
            "sys_platform": _SYSTEMS[each.format or ""][0],
            "platform_system": _SYSTEMS[each.format or ""][1],
            "os_name": "nt" if each.format == "pe" else "posix",
            "platform_machine": "AMD64" if each == ("win", None, "x86_64") else each.machine or "",
            "python_version": f"3.{minor}",
            "python_full_version": f"3.{minor}.0",
        }
        for each in targets
        for minor in _python_minors(tags)
    )
    try:
        return any(map(requirement.marker.evaluate, environments))
    except (ValueError, KeyError):  # a comparison or a variable that has no meaning
        return True


def _python_minors(tags: Iterable[Tag]) -> Iterable[int]:
    """12, for a cp312 wheel. An abi3 or py3 wheel may be installed on any."""
    matches = [re.match(r"cp3([0-9]{1,2})", tag.abi) for tag in tags]
    return {int(match[1]) for match in matches if match} if all(matches) else range(8, 20)


def _record(text: str | None) -> dict[str, tuple[str, str]] | None:
    if text is None or text.count("\n") + text.count("\r") > 2 * _MOST_ROWS:
        return None
    try:
        rows = ([*row, "", ""] for row in csv.reader(io.StringIO(text, newline="")) if row)
        return {row[0]: (row[1], row[2]) for row in rows}
    except csv.Error:
        return None
