"""While a build is still compiling, find problems for which the gate would refuse its wheel."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pipeline.build.inside.cmake_verdict import read_doubts
from pipeline.build.inside.launcher import NVCC_STARTED_FILE, CompileRecord
from pipeline.build.inside.setuptools_plugin import NoCuda
from pipeline.gate.object_file import find_missing_archs
from pipeline.gate.waivers import suggest_waiver
from pipeline.plan.axes import Flavor
from pipeline.plan.expectation import CMAKE_OPTION_RULE, expectation_for
from pipeline.plan.job import Job

# What is compiled from these folders is usually not put in the wheel.
_UNSHIPPED = re.compile(r"(?i)(^|[/_-])(tests?|examples?|samples?|bench(marks?)?|tools?)([/_.-]|$)")
_PREBUILT_BINARY = re.compile(r".*\.(a|o|cubin|fatbin|ptx|so(\.[0-9.]+)?)")


@dataclass(frozen=True)
class Problem:
    rule: str
    message: str
    fix: str
    is_certain: bool
    """Whether the gate is sure to refuse the wheel."""


class EarlyChecks:
    """Collects the first problem of each rule. A certain problem replaces an uncertain one."""

    def __init__(self, job: Job, source: Path, results: Path) -> None:
        self._job = job
        self._expectation = expectation_for(job)
        self._source = source
        self._results = results
        self.problems: dict[str, Problem] = {}

    def update(self, new_records: Sequence[CompileRecord]) -> None:
        for record in new_records:
            self._check_archs(record)
            self._check_cpu(record)
        self._check_configuration()
        self._check_cmake_options()

    def _add(self, problem: Problem) -> None:
        known = self.problems.get(problem.rule)
        if not known or (problem.is_certain and not known.is_certain):
            self.problems[problem.rule] = problem

    def _has_waiver(self, rule: str) -> bool:
        return any(waiver.rule == rule for waiver in self._expectation.allow)

    def _check_archs(self, record: CompileRecord) -> None:
        if not record.object_copy:
            return
        path = self._results / record.object_copy
        missing = find_missing_archs(path, record.name, self._expectation)
        path.unlink()
        if not missing:
            return
        finding = missing.finding
        fix = "the project chooses its own archs; set force-archs: true in the recipe"
        if self._job.settings.force_archs:
            fix = "force-archs does not change this file's archs; change them in the project"
        waiver = suggest_waiver(finding, wheel_name=finding.path)
        fix += f". If the arch is left out on purpose, add to allow: {waiver}"
        message = record.name + finding.message.removeprefix(Path(record.name).name)
        is_shipped = not _UNSHIPPED.search(record.name)
        self._add(Problem(finding.rule, message, fix, missing.is_certain and is_shipped))

    def _check_cpu(self, record: CompileRecord) -> None:
        if not record.for_native_cpu or self._has_waiver("cpu-baseline"):
            return
        message = (
            f"{record.name} is compiled for this machine's own CPU (-march=native or -mcpu=native),"
            " so the wheel can crash on other CPUs"
        )
        fix = (
            "turn off the project's option that adds this flag. If the code checks the CPU before"
            " it runs, add to allow: {rule: cpu-baseline, reason: WHY}"
        )
        is_linux = self._job.flavor is not Flavor.MACOS
        gets_manylinux_tag = is_linux and self._job.settings.repair.platform_tag == "auto"
        self._add(Problem("cpu-baseline", message, fix, gets_manylinux_tag))

    def _check_configuration(self) -> None:
        rule = "no-device-code"
        if (self._results / NVCC_STARTED_FILE).exists():
            self.problems.pop(rule, None)
            return
        if rule in self.problems or not self._expectation.device_code or self._has_waiver(rule):
            return
        report = NoCuda.read(self._results)
        if not report:
            return
        fix = (
            "turn the project's CUDA switch on. For CMake: env: {CMAKE_ARGS: -DOPTION=ON}."
            " For meson: config-settings: {setup-args: -Doption=true}."
            ' For setup.py, a variable such as env: {FORCE_CUDA: "1"}.'
            " If the wheel is meant to have no kernels, set expect: {device-code: off}"
        )
        is_certain = report.is_certain and not self._may_have_prebuilt_kernels()
        if not is_certain:
            fix = f"ignore this if the kernels come from another step. Otherwise, {fix}"
        self._add(Problem(rule, f"this is a CUDA job, but {report.description}", fix, is_certain))

    def _check_cmake_options(self) -> None:
        """Warn of the doubtful options. For a wrong one, CMake itself stops the build."""
        doubts = read_doubts(self._results)
        if doubts:
            fix = (
                "check that this is what you want. To hide this warning, add to allow:"
                f" {{rule: {CMAKE_OPTION_RULE}, options: NAME, reason: WHY}}"
            )
            message = "\n".join(["CMake may not use the recipe's options:", *doubts])
            self.problems[CMAKE_OPTION_RULE] = Problem(CMAKE_OPTION_RULE, message, fix, False)

    def _may_have_prebuilt_kernels(self) -> bool:
        """Return whether the wheel could get its kernels from a library that is already built."""
        if self._job.settings.native_deps:
            return True
        return any(_PREBUILT_BINARY.fullmatch(path.name) for path in self._source.rglob("*"))
