"""A job's wheels are installed and loaded side by side. The recipe's `test` always runs alone."""

import os
import sys
import threading
from pathlib import Path

import pytest

from pipeline.build import check_wheel, wheel_tests
from pipeline.build.check_wheel import WheelChecker
from pipeline.build.engines.host import Host
from pipeline.build.log import Log
from pipeline.cache import cache_dir
from pipeline.cli.output import Stderr
from pipeline.errors import BuildError
from pipeline.gate.verify import verify_wheel
from pipeline.plan.axes import PythonVersion
from tests.support.native import QUIET, job_for, library, make_wheel

PYTHON = PythonVersion(sys.version_info.minor)
INTERPRETERS = {PYTHON: Path(sys.executable)}
HEADER = """
import os, time
from pathlib import Path

def note(text):
    with open({events!r}, "a") as file:
        print(text, file=file)

def wait_for(text):
    for _ in range(1200):
        if text in Path({events!r}).read_text():
            return
        time.sleep(0.05)
    raise RuntimeError(f"never saw {{text}}")

NUMBER = {number}
if "IN_TEST" not in os.environ:
    {on_load}
"""
TEST = (
    """IN_TEST=1 python -c 'import pkg; pkg.note(f"test {pkg.NUMBER}"); print("ran", pkg.NUMBER)'"""
)


class Wheels:
    """Wheel N has version N, and its package runs the Nth piece of code in the load check."""

    def __init__(self, folder):
        self.folder = folder
        self.events = folder / "events"
        self.log = Log(folder / f"logs-{folder.name}" / "job.log", QUIET)
        self.events.touch()

    def test(self, *on_load, at_once=2, interpreters=INTERPRETERS, **keys):
        code = library(self.folder / "libk.so", "int k(void) { return 1; }")
        reports = {}
        for number, line in enumerate(on_load, 1):
            init = HEADER.format(events=str(self.events), number=number, on_load=line)
            files = {"pkg/__init__.py": init, "pkg/libk.so": code}
            wheel = make_wheel(self.folder, files, f"linux_{os.uname().machine}", version=number)
            reports[wheel] = verify_wheel(wheel)
        job = job_for(python=str(PYTHON), **keys)
        engine = Host.open(job, interpreters)
        return WheelChecker(job, self.folder, None, engine, self.log).all_tests(reports, at_once)

    def happened(self):
        return self.events.read_text().splitlines()


@pytest.fixture
def wheels(tmp_path):
    return Wheels(tmp_path)


def test_wheels_load_together_and_then_each_test_runs_alone(wheels):
    runs = wheels.test(
        'wait_for("loading 2"); note("loaded 1")',
        'note("loading 2"); wait_for("loaded 1"); time.sleep(1); note("loaded 2")',
        'note("loaded 3")',
        test=TEST,
    )
    expected = ["loading 2", "loaded 1", "loaded 2", "test 1", "test 2", "loaded 3", "test 3"]
    assert wheels.happened() == expected
    assert [[run.kind for run in each] for each in runs.values()] == [["test"]] * 3
    assert len({run.sha256 for (run,) in runs.values()}) == 3

    text = wheels.log.path.read_text()
    in_order = ["pkg==1", "\nran 1", "pkg==2", "\nran 2", "pkg==3", "\nran 3"]
    assert sorted(in_order, key=text.index) == in_order


def test_a_wheel_that_fails_in_the_background_is_refused_and_kept(wheels):
    with pytest.raises(BuildError, match="RuntimeError: bad table") as caught:
        wheels.test("pass", 'raise RuntimeError("bad table")')
    kept = Path(caught.value.message.rpartition("the wheel is kept at ")[2])
    assert kept.name.startswith("pkg-2-")
    assert kept.is_relative_to(cache_dir() / "refused")
    assert kept.exists()
    assert caught.value.log == wheels.log.path
    assert "bad table" in wheels.log.path.read_text()


def test_a_failure_stops_the_background_work_and_removes_its_environment(wheels):
    with pytest.raises(BuildError, match="bad table"):
        wheels.test(
            'wait_for("venv"); raise RuntimeError("bad table")',
            'note(os.environ["VIRTUAL_ENV"]); time.sleep(120); note("went on")',
        )
    (venv,) = wheels.happened()
    assert not Path(venv).exists()


def test_a_failure_stops_a_thread_that_another_one_waits_for(wheels, monkeypatch):
    """The third wheel waits for the second, as it does while the second builds an sdist."""
    second_has_ended = threading.Event()
    check_loading = check_wheel.check_loading

    def load_in_turn(environment, job, report):
        if "pkg-3-" in report.facts.file:
            with wheels.events.open("a") as file:
                print("waiting", file=file)
            assert second_has_ended.wait(150)
        try:
            check_loading(environment, job, report)
        finally:
            if "pkg-2-" in report.facts.file:
                second_has_ended.set()

    monkeypatch.setattr(check_wheel, "check_loading", load_in_turn)
    with pytest.raises(BuildError, match="bad table"):
        wheels.test(
            'wait_for("started"); wait_for("waiting"); raise RuntimeError("bad table")',
            'note("started"); time.sleep(30); note("went on")',
            "pass",
            at_once=3,
        )
    assert sorted(wheels.happened()) == ["started", "waiting"]


def test_downloads_start_in_the_thread_that_ctrl_c_can_interrupt(wheels, monkeypatch):
    threads = []

    def find_python(version):
        threads.append(threading.current_thread())
        raise KeyboardInterrupt

    monkeypatch.setattr(wheel_tests, "find_python", find_python)
    with pytest.raises(KeyboardInterrupt):
        wheels.test("pass", "pass", interpreters={})
    assert threads == [threading.current_thread()]


def test_messages_from_the_background_name_their_stage(wheels, capsys):
    wheels.log.progress, wheels.log.verbose = Stderr(), True
    wheels.test("pass", "pass")
    lines = capsys.readouterr().err.splitlines()
    assert any(line.startswith("    |") and "pkg==1" in line for line in lines)
    assert any(line.startswith(f"    [test on {PYTHON}] |") and "pkg==2" in line for line in lines)


def test_a_clean_test_watches_the_wheels_that_loaded_in_the_background(wheels, tmp_path):
    outside = library(tmp_path / "machine/libcublas.so.13", "int gemm(void) { return 1; }")
    with pytest.raises(BuildError, match="libraries of this machine") as caught:
        wheels.test("pass", f"import ctypes; ctypes.CDLL({str(outside)!r})", clean_test=True)
    assert "/pkg-2-" in caught.value.message
