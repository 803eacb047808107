"""Holding a wheel to every rule."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from pipeline.gate.findings import Finding
from pipeline.gate.report import Report
from pipeline.gate.rules import archive, archs, cuda, libraries, linux, macos, recipe, tags, torch
from pipeline.gate.subject import Subject
from pipeline.gate.waivers import waive
from pipeline.plan.expectation import Expectation
from pipeline.wheel.read import read_wheel

RULES: tuple[Callable[[Subject], Iterable[Finding]], ...] = (
    archs.arch_missing,
    archs.no_device_code,
    cuda.driver,
    cuda.cuda_major,
    libraries.unresolved_library,
    cuda.vendored_driver,
    libraries.runpath,
    torch.torch_abi,
    linux.glibc,
    tags.tag,
    linux.exec_stack,
    linux.page_size,
    linux.cpu_baseline,
    macos.macos_path,
    macos.macos_target,
    macos.macos_signature,
    archive.archive,
    archive.record,
    archive.damaged_binary,
    archive.size,
    recipe.version,
    recipe.feature,
)
"""Each is named as its rule is, with underscores."""


def verify_wheel(
    path: Path, expectation: Expectation | None = None, *, kernels: bool = False
) -> Report:
    """With `kernels`, every kernel's name is read. Raises UsageError if the file is no wheel."""
    expectation = expectation or Expectation()
    kernels = kernels or any(waiver.kernels for waiver in expectation.allow)
    return judge(Subject(read_wheel(path, kernels=kernels), expectation))


def with_probes(report: Report, succeeded: Mapping[str, bool]) -> Report:
    """The report again, now that the features' probes have been run."""
    return judge(replace(report.subject, probed={**report.subject.probed, **succeeded}))


def judge(subject: Subject) -> Report:
    found = dict.fromkeys(finding for rule in RULES for finding in rule(subject))
    findings = waive(found, subject.expect.allow, subject.wheel.file)
    findings.sort(key=lambda finding: ("error", "warning", "note").index(finding.severity))
    return Report(subject, tuple(findings))
