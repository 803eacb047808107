"""Whether the file's name tells the truth about what is in it."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from packaging.tags import Tag
from packaging.utils import canonicalize_name, canonicalize_version

from pipeline.gate.findings import Finding, Severity, listed
from pipeline.gate.subject import Subject
from pipeline.plan.axes import Flavor
from pipeline.wheel.facts import Binary
from pipeline.wheel.platforms import Platform, platforms

_SYSTEMS = {"elf": "Linux", "macho": "macOS", "pe": "Windows"}
_FOR_ONE_PYTHON = re.compile(r"(.*)\.(?:cpython-|cp)(3[0-9]+t?)[dm]*(?:-[\w-]+)?\.(?:so|pyd)")
# A package that names a machine in a path picks among several as it runs.
_NAMES_A_MACHINE = re.compile(
    r"(?<![a-z])(x86|x64|i[36]86|amd64|arm(?!a)|aarch64|ppc|s390|riscv|win32|android|tests?/)|32\b"
)


def tag(subject: Subject) -> Iterator[Finding]:
    """Installers choose by the file's name alone, so a wrong tag puts it where it cannot run."""
    yield from _metadata(subject)
    yield from _machines(subject)
    yield from _pythons(subject)
    yield from _job(subject)


def _metadata(subject: Subject) -> Iterator[Finding]:
    wheel, metadata = subject.wheel, subject.wheel.metadata
    fix = "do not rename a wheel: build it again, or use `wheel tags`"
    unread = {fault.path for fault in metadata.faults}
    core, wheel_file = f"{metadata.folder}/METADATA", f"{metadata.folder}/WHEEL"
    name, _, version = metadata.folder.removesuffix(".dist-info").rpartition("-")
    stated = {"the .dist-info folder": (metadata.folder, name, version.replace("_", "+"))}
    if metadata.name or core not in unread:
        stated["METADATA"] = (core, metadata.name or "", metadata.version or "")
    for where, (path, name, version) in stated.items():
        same_version = canonicalize_version(version) == canonicalize_version(wheel.version)
        if canonicalize_name(name) != wheel.name or not same_version:
            message = (
                f"the file's name says {wheel.name} {wheel.version}, and {where} says"
                f" {name or 'no name'} {version or 'and no version'}"
            )
            # Installers find the folder by the project's name, and take the version from METADATA.
            harmless = path != core and canonicalize_name(name) == wheel.name
            yield Finding("tag", "warning" if harmless else "error", path, message, fix)
    named, inside = _meaning(wheel.tags), _meaning(metadata.tags)
    if named != inside and (metadata.tags or wheel_file not in unread):
        message = (
            f"the file's name says {listed(sorted(map(str, wheel.tags)), 2)}, and WHEEL says"
            f" {listed(sorted(map(str, metadata.tags)), 2) or 'no tag'}"
        )
        harmless = bool(named & inside) or all(_is_covered(each, inside) for each in named)
        yield Finding("tag", "warning" if harmless else "error", wheel_file, message, fix)
    if wheel.build != metadata.build and wheel_file not in unread:
        message = f"the file's name has the build tag {wheel.build}, and WHEEL has {metadata.build}"
        yield Finding("tag", "warning", wheel_file, message, fix)


class _Claim(NamedTuple):
    interpreter: str
    abi: str
    platform: Platform


def _meaning(tags: Iterable[Tag]) -> set[_Claim]:
    return {_Claim(tag.interpreter, tag.abi, where) for tag in tags for where in platforms([tag])}


def _is_covered(named: _Claim, inside: set[_Claim]) -> bool:
    """Whether a tag in WHEEL fits every machine that this tag of the file's name does."""
    fitting_pythons = ((named.interpreter, named.abi), ("py3", "none"))
    for inner in inside:
        if (inner.interpreter, inner.abi) in fitting_pythons and _is_as_wide(
            inner.platform, named.platform
        ):
            return True
    return False


def _is_as_wide(inner: Platform, named: Platform) -> bool:
    if inner.family == "any":
        return True
    if (inner.format, inner.machine) != (named.format, named.machine):
        return False
    if "linux" in (inner.family, named.family):  # it says nothing of the C library
        return True
    return inner.family == named.family and (inner.version or ()) <= (named.version or ())


def _machines(subject: Subject) -> Iterator[Finding]:
    binaries = subject.wheel.binaries
    tags = listed(sorted({each.platform for each in subject.wheel.tags}), 2)
    anywhere = any(each.family == "any" for each in subject.platforms)
    if not anywhere and not any(each.format for each in subject.platforms):
        message = f"unchecked: this tool does not know what {tags} asks of a binary"
        yield Finding("tag", "note", subject.wheel.file, message, "test the wheel there")
        return
    served = {binary.path for binary in subject.native}
    targets = {
        each.path: (each.format, each.machine) for each in binaries if not _is_launcher(each)
    }
    for binary in {each.path: each for each in binaries if each.path not in served}.values():
        what = f"{binary.name} is for {_SYSTEMS[binary.format]} on {binary.machine}"
        launcher = _is_launcher(binary)
        chosen = bool(_NAMES_A_MACHINE.search(_folder_and_stem(binary)))
        severity: Severity
        if anywhere:
            picked = len(set(targets.values())) > 1 or re.search(r"(^|/)tests?/", binary.path)
            severity = "note" if launcher else "warning" if picked else "error"
            fix = "give the wheel a platform tag: mark it as not pure in its build"
        else:
            other_system = all(each.format != binary.format for each in subject.platforms)
            spare = subject.native and (other_system or chosen)
            severity = "note" if launcher and spare else "warning" if spare else "error"
            fix = "leave it out, or build it for the machine that the tag names"
        yield Finding("tag", severity, binary.path, f"{what}, in a wheel tagged {tags}", fix)
    machines = {each.machine for each in subject.platforms if each.format == "macho"}
    for binary in {each.path: each for each in subject.native if machines}.values():
        missing = machines - {each.machine for each in binaries if each.path == binary.path}
        if missing:
            message = f"{binary.name} has no {listed(missing)} slice, in a wheel tagged {tags}"
            severity = "warning" if _NAMES_A_MACHINE.search(_folder_and_stem(binary)) else "error"
            yield Finding("tag", severity, binary.path, message, "tag the wheel for one machine")


def _is_launcher(binary: Binary) -> bool:
    """pip and its kin carry small Windows programs, to copy as they install scripts."""
    return binary.format == "pe" and binary.executable


def _folder_and_stem(binary: Binary) -> str:
    match = _FOR_ONE_PYTHON.fullmatch(binary.installed)
    return (match[1] if match else binary.installed).lower()


def _pythons(subject: Subject) -> Iterator[Finding]:
    """Python looks only for the suffixes of its own version, and of abi3."""
    modules: dict[str, dict[str, Binary]] = {}
    for binary in subject.native:
        # A library that is opened by its path loads under any name, unless it calls into Python.
        if (match := _FOR_ONE_PYTHON.fullmatch(binary.path)) and _uses_python(binary):
            modules.setdefault(match[1], {})[match[2]] = binary
    tags = sorted({(each.interpreter, each.abi) for each in subject.wheel.tags})
    for versions in modules.values():
        for interpreter, abi in tags:
            one = re.fullmatch(r"cp(3[0-9]+t?)[dm]*", interpreter if abi == "none" else abi)
            if not one or one[1] not in versions:
                version, binary = next(iter(versions.items()))
                picks_one = len(versions) > 1 and not one
                imported = binary.is_module or binary.format == "pe"
                yield Finding(
                    "tag",
                    "error" if imported and not picks_one else "warning",
                    binary.path,
                    f"{binary.name} loads only in Python 3.{version[1:]}, in a wheel tagged"
                    f" {interpreter}-{abi}",
                    f"tag the wheel cp{version}, or build the module for the limited API",
                )
                break
        else:
            yield from _for_other_pythons(subject, versions, tags)


def _for_other_pythons(
    subject: Subject, versions: dict[str, Binary], tags: list[tuple[str, str]]
) -> Iterator[Finding]:
    """A build folder that several Pythons share leaves an earlier one's module beside ours."""
    ours = {part.removeprefix("cp").rstrip("dm") for tag in tags for part in tag}
    for version, binary in versions.items():
        if version not in ours:
            message = f"{binary.name} is for Python 3.{version[1:]}, which this wheel is not for"
            fix = "remove it: an earlier Python's build has left it in the package"
            yield Finding("tag", subject.doubtful, binary.path, message, fix)


def _uses_python(binary: Binary) -> bool:
    if binary.format == "pe":  # whose symbols are not read
        return any(name.lower().startswith("python3") for name in binary.needed)
    return binary.is_module or any(name.startswith(("Py", "_Py")) for name in binary.imports)


def _job(subject: Subject) -> Iterator[Finding]:
    job, wheel = subject.expect.job, subject.wheel
    if job is None:
        return
    wanted = ("macho" if job.flavor is Flavor.MACOS else "elf", job.machine)
    if not any((p.format, p.machine) == wanted or p.family == "any" for p in subject.platforms):
        message = f"the wheel is not tagged for {job.flavor} on {job.machine}, as its job is"
        yield Finding("tag", "error", wheel.file, message, "verify it against its own job")
    served = {python.abi for python in job.pythons}
    abis = {each.abi for each in wheel.tags}
    if all(abi.startswith("cp") for abi in abis) and not abis & served:
        message = f"the wheel is for {listed(abis)}, and its job for Python {listed(job.pythons)}"
        yield Finding("tag", "error", wheel.file, message, "verify it against its own job")
