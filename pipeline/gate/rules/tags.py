"""The `tag` rule: the wheel's file name must describe what the wheel contains.

This module compares the name with the metadata and with the recipe's job. `tagged_binaries.py`
compares it with the binaries.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from packaging.tags import Tag
from packaging.utils import canonicalize_name, canonicalize_version

from pipeline.formatting import join_names
from pipeline.gate.findings import Finding, Severity
from pipeline.gate.rules.tagged_binaries import RULE, check_machines, check_python_versions
from pipeline.gate.subject import Subject
from pipeline.plan.axes import Flavor
from pipeline.wheel.facts import WheelFacts
from pipeline.wheel.platforms import Platform, parse_platforms

_DO_NOT_RENAME = "do not rename a wheel: build it again, or use `wheel tags`"


@dataclass(frozen=True)
class _ParsedTag:
    """A tag with its platform parsed. Here manylinux2014 and manylinux_2_17 compare equal."""

    interpreter: str
    abi: str
    platform: Platform


def tag(subject: Subject) -> Iterator[Finding]:
    """Check the wheel's file name against its metadata, its binaries and its job.

    Installers choose a wheel only by its file name. So a wrong tag gets it installed where it
    cannot run.
    """
    yield from _check_dist_info_name(subject.wheel)
    yield from _check_metadata_file(subject.wheel)
    yield from _check_wheel_file(subject.wheel)
    yield from check_machines(subject)
    yield from check_python_versions(subject)
    yield from _check_job(subject)


def _check_dist_info_name(wheel: WheelFacts) -> Iterator[Finding]:
    folder = wheel.metadata.folder
    name, _, version = folder.removesuffix(".dist-info").rpartition("-")
    message = _describe_mismatch(wheel, "the .dist-info folder", name, version.replace("_", "+"))
    if message:
        # Installers find this folder by the project's name, and read the version from METADATA.
        severity: Severity = "warning" if canonicalize_name(name) == wheel.name else "error"
        yield Finding(RULE, severity, folder, message, _DO_NOT_RENAME)


def _check_metadata_file(wheel: WheelFacts) -> Iterator[Finding]:
    metadata = wheel.metadata
    path = f"{metadata.folder}/METADATA"
    if not metadata.name and _is_damaged(wheel, path):
        return
    message = _describe_mismatch(wheel, "METADATA", metadata.name or "", metadata.version or "")
    if message:
        yield Finding(RULE, "error", path, message, _DO_NOT_RENAME)


def _describe_mismatch(wheel: WheelFacts, source: str, name: str, version: str) -> str | None:
    """Compare a name and version with those in the file name. Return None if they agree."""
    same_name = canonicalize_name(name) == wheel.name
    same_version = canonicalize_version(version) == canonicalize_version(wheel.version)
    if same_name and same_version:
        return None
    return (
        f"the file's name says {wheel.name} {wheel.version}, but {source} says"
        f" {name or 'no name'} {version or 'and no version'}"
    )


def _check_wheel_file(wheel: WheelFacts) -> Iterator[Finding]:
    metadata = wheel.metadata
    path = f"{metadata.folder}/WHEEL"
    is_damaged = _is_damaged(wheel, path)
    if is_damaged and not metadata.tags:
        return

    name_tags = _parse_tags(wheel.tags)
    inner_tags = _parse_tags(metadata.tags)
    if name_tags != inner_tags:
        share_a_tag = not name_tags.isdisjoint(inner_tags)
        is_harmless = share_a_tag or all(_is_covered(named, inner_tags) for named in name_tags)
        message = (
            f"the file's name says {_list_tags(wheel.tags)}, but WHEEL says"
            f" {_list_tags(metadata.tags) or 'no tag'}"
        )
        yield Finding(RULE, "warning" if is_harmless else "error", path, message, _DO_NOT_RENAME)

    if wheel.build != metadata.build and not is_damaged:
        message = f"the file's name has the build tag {wheel.build}, but WHEEL has {metadata.build}"
        yield Finding(RULE, "warning", path, message, _DO_NOT_RENAME)


def _is_damaged(wheel: WheelFacts, path: str) -> bool:
    """Return whether a metadata file could not be read in full. The archive rule reports that."""
    return any(fault.path == path for fault in wheel.metadata.faults)


def _list_tags(tags: Iterable[Tag]) -> str:
    return join_names(sorted(map(str, tags)), 2)


def _parse_tags(tags: Iterable[Tag]) -> set[_ParsedTag]:
    parsed = set()
    for raw in tags:
        for platform in parse_platforms([raw]):
            parsed.add(_ParsedTag(raw.interpreter, raw.abi, platform))
    return parsed


def _is_covered(named: _ParsedTag, inner_tags: set[_ParsedTag]) -> bool:
    """Return whether a tag in WHEEL fits every machine that this tag in the file name fits."""
    fitting_pythons = ((named.interpreter, named.abi), ("py3", "none"))
    for inner in inner_tags:
        python_fits = (inner.interpreter, inner.abi) in fitting_pythons
        if python_fits and _platform_covers(inner.platform, named.platform):
            return True
    return False


def _platform_covers(inner: Platform, named: Platform) -> bool:
    if inner.family == "any":
        return True
    if (inner.format, inner.machine) != (named.format, named.machine):
        return False
    if "linux" in (inner.family, named.family):
        return True  # a plain `linux` tag says nothing about the C library
    if inner.family != named.family:
        return False
    return (inner.version or ()) <= (named.version or ())


def _check_job(subject: Subject) -> Iterator[Finding]:
    job = subject.expect.job
    wheel = subject.wheel
    if job is None:
        return
    fix = "verify it against the job that built it"

    job_format = "macho" if job.flavor is Flavor.MACOS else "elf"
    fits_job = any(
        platform.family == "any" or (platform.format, platform.machine) == (job_format, job.machine)
        for platform in subject.platforms
    )
    if not fits_job:
        message = f"the job is for {job.flavor} on {job.machine}, but the wheel's tag is not"
        yield Finding(RULE, "error", wheel.file, message, fix)

    if job.pure and not wheel.file.endswith("-none-any.whl"):
        message = "the recipe says that this part is pure, but the wheel's tag is not none-any"
        yield Finding(RULE, "error", wheel.file, message, "remove pure, or the compiled code")

    job_abis = {python.abi for python in job.pythons}
    wheel_abis = {wheel_tag.abi for wheel_tag in wheel.tags}
    is_version_specific = all(abi.startswith("cp") for abi in wheel_abis)
    if is_version_specific and wheel_abis.isdisjoint(job_abis):
        message = (
            f"the wheel is for {join_names(wheel_abis)}, but its job is for Python"
            f" {join_names(job.pythons)}"
        )
        yield Finding(RULE, "error", wheel.file, message, fix)
