"""Whether a PyTorch extension fits the torch that will be installed beside it."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from packaging.specifiers import SpecifierSet

from pipeline.cuda.libraries import is_torch
from pipeline.gate.findings import Finding, Severity
from pipeline.gate.subject import Subject
from pipeline.wheel.demangle import plain_name
from pipeline.wheel.facts import Binary

_RULE = "torch-abi"
_MINORS = [(1, minor) for minor in range(14)] + [(2, minor) for minor in range(60)]
_CPP_API = re.compile(r"_Z(T[VIS])?NK?(3c10|2at|5torch|6caffe2)")
# Nearly every extension calls these, and their signatures changed: the first and last release.
_SIGNATURES = {
    "_ZN3c104cuda29c10_cuda_check_implementationEiPKcS2_ib": ((2, 0), (2, 9)),
    "_ZN3c104cuda29c10_cuda_check_implementationEiPKcS2_jb": ((2, 10), _MINORS[-1]),
    "_ZN3c104cuda9SetDeviceEi": ((2, 0), (2, 2)),
    "_ZN3c104cuda9SetDeviceEa": ((2, 3), (2, 7)),
    "_ZN3c104cuda9SetDeviceEab": ((2, 8), _MINORS[-1]),
}


class _Limit(NamedTuple):
    """The releases that a binary's symbols allow."""

    first: tuple[int, int]
    last: tuple[int, int]
    cause: str


def torch_abi(subject: Subject) -> Iterator[Finding]:
    """An extension beside another minor version of torch fails with "undefined symbol: _ZN3c10"."""
    job, wheel = subject.expect.job, subject.wheel
    labelled, built = _minor(subject.label, "torch"), _built_for(subject)
    metadata = f"{wheel.metadata.folder}/METADATA"
    if labelled and built and labelled != built:
        message = f"its label says torch {_text(labelled)}, and it was built for {_text(built)}"
        yield Finding(_RULE, "error", wheel.file, message, "use {torch} in the label")
    required = subject.requires.get("torch")
    admitted = _admitted(required.requirement.specifier) if required else []
    fix = f"require torch=={_text(built) if built else 'X.Y'}.*, as it was built"
    if required and built and built not in admitted:
        message = f"it was built for torch {_text(built)}, and requires {required.requirement}"
        yield Finding(_RULE, "error", metadata, message, fix)
    bound = _bound(subject)
    if bound and required and len(admitted) > 1 and (not built or built in admitted):
        severity: Severity = "error" if job else "warning"
        message = (
            f"{bound[0].name} uses torch's C++ API, which changes with each minor version, and the"
            f" wheel requires {required.requirement}"
        )
        yield Finding(_RULE, severity, metadata, message, fix)
    for choice in subject.choices(bound):
        faults = [
            _symbol_fault(subject, binary, [built] if built else admitted) for binary in choice
        ]
        if all(faults):
            yield from filter(None, faults)


def bound_torch(subject: Subject) -> str | None:
    """The one minor version of torch that the wheel is for, if there is one."""
    required = subject.requires.get("torch")
    admitted = _admitted(required.requirement.specifier) if required else []
    found = _built_for(subject) or (admitted[0] if len(admitted) == 1 else None)
    return _text(found) if found else None


def _built_for(subject: Subject) -> tuple[int, int] | None:
    job = subject.expect.job
    return _minor(str(job.torch), "") if job and job.torch else _minor(subject.label, "torch")


def _bound(subject: Subject) -> list[Binary]:
    """Those that use more than the stable C interface."""
    if any(is_torch(binary.name) for binary in subject.native):
        return []
    return [
        binary
        for binary in subject.native
        if any(is_torch(name.rpartition("/")[2]) for name in binary.needed)
        and any(map(_CPP_API.match, binary.imports))
    ]


def _symbol_fault(
    subject: Subject, binary: Binary, releases: list[tuple[int, int]]
) -> Finding | None:
    limits = [
        _Limit(*_SIGNATURES[name], f"it calls the {plain_name(name)} of another release")
        for name in sorted(binary.imports & _SIGNATURES.keys())
    ]
    symbols = list(filter(_CPP_API.match, binary.imports))
    new_abi = any("cxx11" in symbol for symbol in symbols)
    old_abi = not new_abi and any(re.search(r"(RK|[EO])Ss", symbol) for symbol in symbols)
    if old_abi:
        limits.append(_Limit(_MINORS[0], (2, 6), "it has the old C++ ABI, which 2.7 gave up"))
    fix = "build it again, against the torch that it is for"
    stated = re.search(r"cxx11abi(true|false)", subject.label.lower())
    if stated and (old_abi if stated[1] == "true" else new_abi):
        message = f"{binary.name} has the {'old' if old_abi else 'new'} C++ ABI, unlike its label"
        return Finding(_RULE, "error", binary.path, message, fix)
    for first, last, cause in limits:
        if releases and not any(first <= release <= last for release in releases):
            message = f"{binary.name} does not load with torch {_text(releases[0])}: {cause}"
            return Finding(_RULE, "error", binary.path, message, fix)
    return None


def _admitted(specifier: SpecifierSet) -> list[tuple[int, int]]:
    """The minor versions of which it admits some release, whatever their local versions."""
    public = SpecifierSet(re.sub(r"\+[\w.]+", "", str(specifier)).replace("===", "=="))
    pinned = {_minor(each.version, "") for each in public if each.operator == "=="}
    return [
        minor
        for minor in _MINORS
        if minor in pinned or any(f"{_text(minor)}.{patch}" in public for patch in (0, 1, 2, 9))
    ]


def _minor(text: str, after: str) -> tuple[int, int] | None:
    """2.10, from `cu130torch2.10` or a build tag's `torch2_10`."""
    match = re.search(rf"{after}([12])[._]([0-9]{{1,2}})(?![0-9])", text)
    return (int(match[1]), int(match[2])) if match else None


def _text(minor: tuple[int, int]) -> str:
    return f"{minor[0]}.{minor[1]}"
