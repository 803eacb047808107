"""Check a finished wheel: run the gate, and then the recipe's tests."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from pipeline.build.background import start_in_background
from pipeline.build.engines.engine import EngineForTests
from pipeline.build.load_check import check_loading
from pipeline.build.log import Log
from pipeline.build.needed_wheels import NeededWheels
from pipeline.build.wheel_tests import WheelEnvironment, download_python_and_torch, install_wheel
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
class _Case:
    """One wheel to test, on one Python and with the torch of one job."""

    wheel: Path
    report: Report
    python: PythonVersion
    job: Job

    @property
    def stage(self) -> str:
        return f"test on {self.python}{_with_torch(self.job)}"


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
                with self._install(wheel, self.job, python, self.log, gpu=False) as environment:
                    passed = {
                        name: environment.succeeds(probe) for name, probe in expectation.probes
                    }
                report = add_probe_results(report, passed)
            if not report.ok:
                raise GateError(report)
        return report

    def test(self, wheel: Path, python: PythonVersion) -> list[WheelTest]:
        """Load the wheel's compiled code, run the recipe's `test`, and return those runs.

        If the recipe has no `test`, return no run.
        """
        report = verify_wheel(wheel, expectation_for(self.job))
        runs = []
        for case in self._list_cases(wheel, python, report):
            self.log.start_stage(case.stage)
            with self._install_and_load(case, self.log) as environment:
                runs += self._run_recipes_test(case, environment)
        return runs

    def gpu_test(self, wheel: Path, python: PythonVersion, devices: Devices) -> list[WheelTest]:
        distinct_gpus = dict.fromkeys(str(gpu) for gpu in devices.gpus)
        runs = []
        for job in self.job.for_each_tested_torch(python):
            self.log.start_stage(f"gpu-test on {python} and {devices.gpus[0]}{_with_torch(job)}")
            with self._install(wheel, job, python, self.log, gpu=True) as environment:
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

    def all_tests(
        self, reports: Mapping[Path, Report], at_once: int
    ) -> dict[Path, list[WheelTest]]:
        """Test each wheel on each of its Pythons, and on this machine's GPUs if it runs there.

        Up to `at_once` environments are made and loaded at the same time.
        """
        cases = []
        for wheel, report in reports.items():
            for python in self._pythons_for(wheel):
                cases += self._list_cases(wheel, python, report)
        runs: dict[Path, list[WheelTest]] = {wheel: [] for wheel in reports}
        for start in range(0, len(cases), at_once):
            for case, case_runs in self._test_together(cases[start : start + at_once]):
                runs[case.wheel] += case_runs
        if self.job.settings.gpu_test:
            devices = find_devices()
            for wheel, report in reports.items():
                if _runs_on_every_gpu(report, devices):
                    runs[wheel] += self._gpu_test_each_python(wheel, devices)
        return runs

    def _test_together(self, cases: Sequence[_Case]) -> list[tuple[_Case, list[WheelTest]]]:
        first, *others = cases
        self.log.start_stage(first.stage)
        for case in others:
            with self._keeping_if_refused(case.wheel):
                download_python_and_torch(case.job, case.python, self.engine, self.log.progress)

        results = []
        stages = [(case.stage, partial(self._install_and_load, case)) for case in others]
        with start_in_background(stages, self.log) as background:
            environments = [self._install_and_load(first, self.log)]
            environments += [each.take_over() for each in background]

            for case, prepared in zip(cases, environments, strict=True):
                if case is not first:
                    self.log.start_stage(case.stage)
                with self._keeping_if_refused(case.wheel), prepared as environment:
                    # The recipe's test runs alone. It may need a fixed port, or all the memory.
                    for each in background:
                        each.wait()
                    results.append((case, self._run_recipes_test(case, environment)))
        return results

    def _list_cases(self, wheel: Path, python: PythonVersion, report: Report) -> list[_Case]:
        return [_Case(wheel, report, python, job) for job in self.job.for_each_tested_torch(python)]

    @contextmanager
    def _install_and_load(self, case: _Case, log: Log) -> Iterator[WheelEnvironment]:
        with self._install(case.wheel, case.job, case.python, log, gpu=False) as environment:
            check_loading(environment, case.job, case.report)
            yield environment

    def _run_recipes_test(self, case: _Case, environment: WheelEnvironment) -> list[WheelTest]:
        commands = case.job.settings.test
        if not commands:
            return []
        environment.with_log(self.log).run(commands)
        sha256, torch = file_sha256(case.wheel), _tested_torch(case.job)
        return [WheelTest(kind="test", python=case.python, sha256=sha256, torch=torch)]

    def _gpu_test_each_python(self, wheel: Path, devices: Devices) -> list[WheelTest]:
        runs = []
        with self._keeping_if_refused(wheel):
            for python in self._pythons_for(wheel):
                runs += self.gpu_test(wheel, python, devices)
        return runs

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
        self, wheel: Path, job: Job, python: PythonVersion, log: Log, *, gpu: bool
    ) -> AbstractContextManager[WheelEnvironment]:
        return install_wheel(
            wheel,
            job,
            self.recipe_root,
            python,
            self.source,
            self.engine,
            log,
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
