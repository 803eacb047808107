"""Proving a finished wheel: the gate, then the recipe's tests."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from pipeline.build.log import Log
from pipeline.build.wheel_tests import Installed, installed
from pipeline.cuda.coverage import Verdict
from pipeline.cuda.drivers import meets
from pipeline.errors import BuildError
from pipeline.gate import render
from pipeline.gate.report import Report
from pipeline.gate.verify import verify_wheel, with_probes
from pipeline.machine.gpus import Devices, find_devices
from pipeline.plan.axes import PythonVersion
from pipeline.plan.expectation import expectation_for
from pipeline.plan.job import Job
from pipeline.plan.release_date import ReleaseDate
from pipeline.record import WheelTest, file_sha256
from pipeline.source.snapshot import Source


class GateError(BuildError):
    """A wheel does not hold what its job promised."""

    def __init__(self, report: Report) -> None:
        super().__init__(f"the gate refuses {render.terminal(report)}")
        self.report = report


@dataclass(frozen=True)
class WheelChecker:
    job: Job
    source: Source | None
    interpreters: Mapping[PythonVersion, Path]
    log: Log

    def pythons(self, wheel: Path) -> tuple[PythonVersion, ...]:
        return tuple(python for python in self.job.python if python.can_install(wheel.name))

    def gate(self, wheel: Path, release_date: ReleaseDate) -> Report:
        self.log.stage("gate")
        expectation = expectation_for(self.job, release_date)
        report = verify_wheel(wheel, expectation)
        if report.ok and expectation.probes:
            python = self.pythons(wheel)[0]
            with self._installed(wheel, python, gpu=False) as place:
                probed = {name: place.succeeds(command) for name, command in expectation.probes}
            report = with_probes(report, probed)
        if not report.ok:
            raise GateError(report)
        return report

    def test(self, wheel: Path, python: PythonVersion) -> list[WheelTest]:
        """With no `test` in the recipe, this still shows that the wheel installs."""
        self.log.stage(f"test on {python}")
        with self._installed(wheel, python, gpu=False) as place:
            place.run(self.job.settings.test)
        run = WheelTest(kind="test", python=python, sha256=file_sha256(wheel))
        return [run] if self.job.settings.test else []

    def gpu_test(self, wheel: Path, python: PythonVersion, devices: Devices) -> WheelTest:
        self.log.stage(f"gpu-test on {python} and {devices.gpus[0]}")
        with self._installed(wheel, python, gpu=True) as place:
            place.run(self.job.settings.gpu_test)
        return WheelTest(
            kind="gpu-test",
            python=python,
            sha256=file_sha256(wheel),
            gpu=", ".join(dict.fromkeys(map(str, devices.gpus))),
            driver=str(devices.driver),
        )

    def all_tests(self, wheel: Path, report: Report) -> tuple[WheelTest, ...]:
        """The GPU's too, where this machine has one that the wheel is for."""
        runs = [run for python in self.pythons(wheel) for run in self.test(wheel, python)]
        if self.job.settings.gpu_test and _served(devices := find_devices(), report):
            runs += [self.gpu_test(wheel, python, devices) for python in self.pythons(wheel)]
        return tuple(runs)

    def _installed(
        self, wheel: Path, python: PythonVersion, *, gpu: bool
    ) -> AbstractContextManager[Installed]:
        interpreter = self.interpreters.get(python)
        return installed(wheel, self.job, python, self.source, interpreter, self.log, gpu=gpu)


def _served(devices: Devices, report: Report) -> bool:
    """Whether this machine has a GPU, and the wheel can run on each of them with this driver."""
    if not report.compatibility.has_device_code:
        return bool(devices.gpus)
    for gpu in devices.gpus:
        support = report.compatibility.support_for(gpu.capability)
        if support.verdict is Verdict.NONE or not support.driver or not devices.driver:
            return False
        if not meets(devices.driver, support.driver):
            return False
    return bool(devices.gpus)
