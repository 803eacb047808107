"""Which commands the launcher guesses for the later Pythons, and when it guesses none."""

import itertools
import json
import os
import shutil
import time
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.build.inside import ahead
from pipeline.build.inside.ahead import PythonFlags, for_other_python, with_outputs_in
from pipeline.build.inside.job_slots import wait_for_slot

WORDS = st.lists(st.sampled_from(["-c", "a.cpp", "-DA=1", "-std=c++17", "-Iinclude", "-MD"]))


def flags_of(root, minor, cflags):
    include = f"{root}/include/python3.{minor}"
    return PythonFlags(include, f"{root}/venv/lib/python3.{minor}", {"CC": ["-pthread"]}, cflags)


@given(before=WORDS, after=WORDS)
def test_only_the_pythons_own_flags_change(before, after):
    old, new = flags_of("/a", 11, ["-O2", "-fwrapv"]), flags_of("/b", 12, ["-O3"])

    def command_for(python):
        return [*before, *python.cflags, f"-I{python.include_folder}", *after]

    assert for_other_python(command_for(old), old, new) == command_for(new)


@given(
    words=WORDS,
    output=st.sampled_from([["-o", "x/a.o"], ["--output-file", "x/a.o"], ["--output-file=x/a.o"]]),
    depfile=st.sampled_from([[], ["-MF", "x/a.d"], ["-MFx/a.d"], ["--dependency-output=x/a.d"]]),
)
def test_a_guess_writes_none_of_the_builds_files(words, output, depfile):
    moved_depfile = ["-MF", "/t/ahead.d"] if depfile else []
    moved = with_outputs_in(Path("/t"), [*depfile, *words, *output])
    assert moved == [*words, *moved_depfile, "-o", "/t/ahead.o"]


@pytest.fixture
def guessed(tmp_path):
    """Return a function that gives the Pythons for which a compile for 3.11 is run ahead."""
    cflags = {11: ["-O2"], 12: ["-O3"], 13: ["-O3"]}
    pythons = [flags_of(tmp_path, minor, flags) for minor, flags in cflags.items()]
    (tmp_path / ahead.PYTHONS_FILE).write_text(json.dumps(pythons))
    for python in pythons:
        Path(python.include_folder).mkdir(parents=True)
        Path(python.include_folder, "Python.h").touch()
    log = tmp_path / "log"
    script = tmp_path / "wrapper"
    script.write_text(f'#!/bin/sh\necho "$@" >> "{log}"\n')
    script.chmod(0o755)

    def run(*flags, text="#include <Python.h>\n", jobs=4, missed=True, compile_file=None):
        source = tmp_path / "a.c"
        source.write_text(text)
        arguments = ["-O2", f"-I{pythons[0].include_folder}", *flags, "-c", str(source)]
        command = ahead.Command(str(script), shutil.which("cc"), arguments, source, {**os.environ})
        log.write_text("")
        slot, _ = wait_for_slot(tmp_path, jobs)
        signal = source if missed else tmp_path / "no-signal"
        with slot, ahead.compiling_ahead(command, tmp_path, jobs, signal):
            if compile_file:
                compile_file(log)
            time.sleep(0.1)
        return [minor for minor in cflags if f"include/python3.{minor}" in log.read_text()]

    return run


def test_each_idle_core_takes_one_later_python(guessed):
    assert guessed(jobs=4) == [12, 13]
    assert guessed(jobs=2) == [12]
    assert guessed(jobs=1) == []


def test_a_core_that_falls_idle_during_the_compile_is_used(guessed, tmp_path):
    other_file, _ = wait_for_slot(tmp_path, 2)

    def compile_file(log):
        time.sleep(0.3)
        assert not log.read_text()
        other_file.close()
        deadline = time.monotonic() + 30
        while not log.read_text() and time.monotonic() < deadline:
            time.sleep(0.05)

    assert guessed(jobs=2, compile_file=compile_file) == [12]


def test_the_gap_between_two_other_files_is_no_idle_core(guessed, monkeypatch):
    free_slots = itertools.cycle([0, 1, 1])
    monkeypatch.setattr(ahead, "count_free_slots", lambda scratch, jobs: next(free_slots))
    monkeypatch.setattr(ahead, "_SECONDS_BETWEEN_CHECKS", 0.001)
    assert guessed(jobs=2) == []


def test_a_compile_with_no_guess_does_not_watch_the_slots(guessed, monkeypatch):
    checks = []
    monkeypatch.setattr(ahead, "count_free_slots", lambda scratch, jobs: checks.append(jobs) or 0)
    guessed("-save-temps")
    assert not checks
    guessed()
    assert checks


def test_a_cache_hit_starts_nothing(guessed):
    assert guessed(missed=False) == []


def test_a_file_without_python_is_compiled_once_for_each_set_of_flags(guessed):
    assert guessed(text="int a;\n") == [12]


def test_an_abi3_file_is_not_compiled_for_later_pythons(guessed):
    assert guessed("-DPy_LIMITED_API=0x030B0000") == []
    assert guessed(text="#define Py_LIMITED_API 3\n#include <Python.h>\n") == []


def test_a_command_that_needs_the_pythons_packages_or_keeps_files_is_not_guessed(guessed, tmp_path):
    assert guessed(f"-I{tmp_path}/venv/lib/python3.11/site-packages/numpy") == []
    assert guessed("-save-temps") == []
