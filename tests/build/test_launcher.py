import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from pipeline.build.inside import launcher
from pipeline.build.inside.module_command import module_command
from pipeline.build.inside.nvcc_command import without_ccbin
from pipeline.build.parallelism import choose_parallelism
from tests.support.builds import write

# As the kernel does when memory runs out: with more than ROOM at once, one is killed.
HUNGRY = """
    #!/bin/sh
    mkdir running/$$
    sleep 0.3
    count=$(ls running | wc -l)
    rmdir running/$$
    [ $count -le $ROOM ] || kill -9 $$
    echo $count >> counts
    """


def compile_at_once(folder, files, jobs, room):
    settings = {"jobs": jobs, "results": str(folder), "source": str(folder)}
    write(folder, {"cc": HUNGRY, "launcher.json": json.dumps(settings), "running/.keep": ""})
    command = [
        *module_command(Path(sys.executable), "launcher"),
        folder,
        "script",
        folder / "cc",
        "-c",
    ]
    env = {"ROOM": str(room), "PATH": "/usr/bin:/bin"}
    running = [
        subprocess.Popen([*command, f"{number}.c"], cwd=folder, env=env, stderr=subprocess.PIPE)
        for number in range(files)
    ]
    return [(each.communicate()[1].decode(), each.returncode) for each in running]


def test_no_more_compilers_run_than_there_are_jobs(tmp_path):
    assert compile_at_once(tmp_path, files=6, jobs=2, room=2) == [("", 0)] * 6
    assert len((tmp_path / "units.jsonl").read_text().splitlines()) == 6


def test_after_a_kill_for_memory_it_goes_on_with_fewer(tmp_path):
    results = compile_at_once(tmp_path, files=6, jobs=4, room=1)
    assert [code for _, code in results] == [0] * 6
    assert any("going on with" in said for said, _ in results)


def test_a_kill_with_one_job_is_a_failure(tmp_path):
    ((said, code),) = compile_at_once(tmp_path, files=1, jobs=2, room=0)
    assert code
    assert "out of memory" in said


def test_shards_are_even_and_agree_on_generated_files():
    kernels = [f"/src/{number}.cu" for number in range(8)]
    shares = Counter(launcher.choose_shard(Path(name), kernels, 4) for name in kernels)
    assert shares == {1: 2, 2: 2, 3: 2, 4: 2}
    here, there = (launcher.choose_shard(Path(top, "made.cu"), kernels, 4) for top in ("/a", "/b"))
    assert here == there


def test_a_projects_choice_of_host_compiler_is_removed():
    words = ["-ccbin", "g++", "-O2", "--compiler-bindir=/x", "-ccbin=y", "a.cu"]
    assert without_ccbin(words) == ["-O2", "a.cu"]


@pytest.mark.parametrize(
    ("cores", "gibibytes", "max_jobs", "chosen"),
    [
        (4, 16, None, (4, 1)),
        (64, 32, None, (10, 1)),
        (16, 256, None, (16, 4)),
        (2, 1, None, (1, 1)),
        (20, 120, "4", (4, 4)),
        (4, 16, "{jobs}", (4, 1)),
    ],
)
def test_jobs_and_threads_fit_cores_and_memory(cores, gibibytes, max_jobs, chosen):
    assert choose_parallelism(cores, gibibytes << 30, max_jobs) == chosen
