"""Time `gen-matrix` on a recipe of 256 jobs, beside one of a single job; and `--help`.

python benchmarks/gen_matrix.py
"""

import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

RUNS = 7
ONE = "tool: .\nsource: .\nflavors: [linux-cuda]\n"
# Real torch releases have too few builds to fill a matrix, and unknown ones are taken on trust.
MANY = f"""{ONE}python: ["3.10", "3.11", "3.12", "3.13", "3.14"]
machine: [x86_64, aarch64]
cuda: ["12.8", "12.9", "13.0", "13.2"]
torch: {[f"3.{minor}" for minor in range(32)]}
gpu-runner: [self-hosted, blackwell]
gpu-test: python -m pytest
"""


def seconds(recipe):
    """On the clock, and of the processor."""
    (recipe.parent / ".github/workflows" / recipe.name).unlink(missing_ok=True)
    command = [Path(sys.executable).with_name("pipeline"), "gen-matrix", recipe]
    before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    # With bytecode, as an installed copy has it.
    env = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    subprocess.run(command, env=env, check=True, capture_output=True)
    wall, after = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
    return wall, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main():
    with tempfile.TemporaryDirectory() as folder:
        recipes = {"1 job": Path(folder, "one.yml"), "256 jobs": Path(folder, "many.yml")}
        for recipe, text in zip(recipes.values(), (ONE, MANY), strict=True):
            recipe.write_text(text)
        rounds = [[seconds(recipe) for recipe in recipes.values()] for _ in range(RUNS)]
    walls = []
    for name, times in zip(recipes, zip(*rounds, strict=True), strict=True):
        wall, processor = map(statistics.median, zip(*times, strict=True))
        walls.append(wall)
        print(f"{name:9} {wall:.2f} s ({processor:.2f} s of processor), median of {RUNS}")
    print(f"ratio     {walls[1] / walls[0]:.2f}")
    command = [Path(sys.executable).with_name("pipeline"), "--help"]
    times = timeit.repeat(lambda: subprocess.check_output(command), number=1, repeat=RUNS)
    print(f"--help    {statistics.median(times):.2f} s")


if __name__ == "__main__":
    main()
