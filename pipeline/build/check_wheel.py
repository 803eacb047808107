"""Check a finished wheel: run the gate, and then the recipe's tests."""

import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from pipeline.build.engines.engine import EngineForTests
from pipeline.build.load_check import check_loading
from pipeline.build.log import Log
from pipeline.build.needed_wheels import NeededWheels
from pipeline.build.wheel_tests import WheelEnvironment, install_wheel
from pipeline.cache import cache_dir
from pipeline.cuda.coverage import Verdict
from pipeline.cuda.drivers import is_new_enough
from pipeline.errors import PipelineError, RefusedWheelError
from pipeline.gate import render
from pipeline.gate.report import Report
from pipeline.gate.verify import add_probe_results, verify_wheel
from pipeline.machine.gpus import Devices, find_devices
from pipeline.plan.axes import PythonVersion
from pipeline.plan.expectation import expectation_for
from pipeline.plan.job import Job
from pipeline.record import WheelRecord, WheelTest, file_sha256
from pipeline.source.snapshot import Source


class GateError(RefusedWheelError):
    """A wheel failed the gate."""

    def __init__(self, report: Report) -> None:
        super().__init__(f"the gate refuses {render.terminal(report)}")
        self.report = report


@dataclass(frozen=True)
class WheelChecker:
    """Checks the wheels of one job. A check that fails raises BuildError."""

    job: Job
    recipe_root: Path
    source: Source | None
    """The snapshot that has the recipe's `test-sources`."""
    engine: EngineForTests
    log: Log
    needed_wheels: NeededWheels = field(default_factory=dict)

    def gate(self, wheel: Path, record: WheelRecord) -> Report:
        """Run the gate, including the probes that need the wheel to be installed."""
        self.log.start_stage("gate")
        expectation = record.expectation(self.job)
        with self._keeping_if_refused(wheel):
            report = verify_wheel(wheel, expectation)
            if report.ok and expectation.probes:
                python = self._pythons_for(wheel)[0]
                with self._install(wheel, self.job, python, gpu=False) as environment:
                    passed = {
                        name: environment.succeeds(probe) for name, probe in expectation.probes
                    }
                report = add_probe_results(report, passed)
            if not report.ok:
                raise GateError(report)
        return report

    def test(
        self, wheel: Path, python: PythonVersion, report: Report | None = None
    ) -> list[WheelTest]:
        """Load the wheel's compiled code, run the recipe's `test`, and return those runs.

        If the recipe has no `test`, return no run.
        """
        runs = []
        for job in self.job.for_each_tested_torch(python):
            self.log.start_stage(f"test on {python}{_with_torch(job)}")
            with self._install(wheel, job, python, gpu=False) as environment:
                report = report or verify_wheel(wheel, expectation_for(self.job))
                check_loading(environment, job, report)
                environment.run(job.settings.test)
            if job.settings.test:
                sha256, torch = file_sha256(wheel), _tested_torch(job)
                runs.append(WheelTest(kind="test", python=python, sha256=sha256, torch=torch))
        return runs

    def gpu_test(self, wheel: Path, python: PythonVersion, devices: Devices) -> list[WheelTest]:
        distinct_gpus = dict.fromkeys(str(gpu) for gpu in devices.gpus)
        runs = []
        for job in self.job.for_each_tested_torch(python):
            self.log.start_stage(f"gpu-test on {python} and {devices.gpus[0]}{_with_torch(job)}")
            with self._install(wheel, job, python, gpu=True) as environment:
                environment.run(job.settings.gpu_test)
            run = WheelTest(
                kind="gpu-test",
                python=python,
                sha256=file_sha256(wheel),
                torch=_tested_torch(job),
                gpu=", ".join(distinct_gpus),
                driver=str(devices.driver),
            )
            runs.append(run)
        return runs

    def all_tests(self, wheel: Path, report: Report) -> tuple[WheelTest, ...]:
        """Run `test` on each Python. Run `gpu-test` too, if the wheel runs on this machine."""
        pythons = self._pythons_for(wheel)
        runs = []
        with self._keeping_if_refused(wheel):
            for python in pythons:
                runs += self.test(wheel, python, report)
            if self.job.settings.gpu_test:
                devices = find_devices()
                if _runs_on_every_gpu(report, devices):
                    for python in pythons:
                        runs += self.gpu_test(wheel, python, devices)
        return tuple(runs)

    @contextmanager
    def _keeping_if_refused(self, wheel: Path) -> Iterator[None]:
        """If a check fails, move the wheel to the cache. The job's earlier one is deleted."""
        # This mirrors the job's log, which is logs/RECIPE/JOB.log.
        folder = cache_dir() / "refused" / self.log.path.parent.name / self.job.id
        shutil.rmtree(folder, ignore_errors=True)
        try:
            yield
        except PipelineError as error:
            with suppress(OSError):  # A full disk must not hide why the wheel was refused.
                folder.mkdir(parents=True)
                kept = shutil.move(wheel, folder / wheel.name)
                error.message += f"\nthe wheel is kept at {kept}"
            raise

    def _pythons_for(self, wheel: Path) -> list[PythonVersion]:
        return [python for python in self.job.python if python.can_install(wheel.name)]

    def _install(
        self, wheel: Path, job: Job, python: PythonVersion, *, gpu: bool
    ) -> AbstractContextManager[WheelEnvironment]:
        return install_wheel(
            wheel,
            job,
            self.recipe_root,
            python,
            self.source,
            self.engine,
            self.log,
            gpu=gpu,
            needed=self.needed_wheels.get(python, ()),
        )


def _tested_torch(job: Job) -> str | None:
    return job.torch_build.version if job.settings.stable_abi and job.torch_build else None


def _with_torch(job: Job) -> str:
    return f" with torch {job.torch}" if job.settings.stable_abi else ""


def _runs_on_every_gpu(report: Report, devices: Devices) -> bool:
    """Return whether this machine has GPUs, and the wheel runs on all of them with this driver."""
    if not devices.gpus:
        return False
    if not report.compatibility.has_device_code:
        return True
    for gpu in devices.gpus:
        support = report.compatibility.support_for(gpu.capability)
        if support.verdict is Verdict.NONE or not support.driver:
            return False
        if not devices.driver or not is_new_enough(devices.driver, support.driver):
            return False
    return True
