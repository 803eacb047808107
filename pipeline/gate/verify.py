"""Holding a wheel to every rule."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from pipeline.gate.findings import Finding, one_for_each_cause
from pipeline.gate.report import Report
from pipeline.gate.rules import (
    archive,
    archs,
    cuda,
    device_code,
    libraries,
    linux,
    macos,
    recipe,
    symbols,
    tags,
    torch,
)
from pipeline.gate.subject import Subject
from pipeline.gate.waivers import waive
from pipeline.plan.expectation import Expectation
from pipeline.wheel.read import read_wheel

RULES: tuple[Callable[[Subject], Iterable[Finding]], ...] = (
    archs.arch_missing,
    device_code.no_device_code,
    cuda.driver,
    cuda.cuda_major,
    libraries.unresolved_library,
    symbols.undefined_symbol,
    cuda.vendored_driver,
    linux.runpath,
    torch.torch_abi,
    linux.glibc,
    tags.tag,
    linux.exec_stack,
    linux.page_size,
    linux.static_tls,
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


def verify_wheel(path: Path, expectation: Expectation | None = None) -> Report:
    """Raises UsageError if the file is no wheel."""
    expectation = expectation or Expectation()
    # Opening every cubin takes several times as long, so it is done where a GPU is demanded.
    demands_gpus = bool(expectation.gpus or expectation.archs)
    return judge(Subject(read_wheel(path, every_entry=demands_gpus), expectation))


def with_probes(report: Report, succeeded: Mapping[str, bool]) -> Report:
    """The report again, now that the features' probes have been run."""
    return judge(replace(report.subject, probed={**report.subject.probed, **succeeded}))


def judge(subject: Subject) -> Report:
    found = dict.fromkeys(finding for rule in RULES for finding in rule(subject))
    findings = waive(found, subject.expect.allow, subject.wheel.file)
    # An error stays one for each member, since each has a waiver of its own.
    errors = [finding for finding in findings if finding.severity == "error"]
    others = one_for_each_cause(finding for finding in findings if finding.severity != "error")
    others.sort(key=lambda finding: finding.severity == "note")
    return Report(subject, (*errors, *others))
