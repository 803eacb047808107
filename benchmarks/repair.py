"""Repair, stamp and gate of a 200 MB wheel, against `auditwheel repair` alone.

Run it from the repository's root: python -m benchmarks.repair [--rounds N]
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from pipeline.cache import cached_folder
from pipeline.gate.verify import verify_wheel
from pipeline.supply.libraries import supply_libraries
from pipeline.supply.packages import pip_install
from tests.support.native import QUIET, job_for, library, make_wheel, patchelf_folder, repaired

TARGET = 0.85
KERNELS = "transformer-engine-cu13==2.11.0"


def job_and_supply():
    job = job_for("linux-cuda", native_deps="onednn=3")
    return job, supply_libraries(job, QUIET)


def make_input(folder):
    """A real CUDA library of 460 MB, beside one of ours that needs oneDNN vendored."""
    site = cached_folder("benchmark", KERNELS, lambda site: pip_install(site, "--no-deps", KERNELS))
    (onednn,) = job_and_supply()[1].paths["LIBRARY_PATH"]
    code = "void *dnnl_version(); void *version() { return dnnl_version(); }"
    core = library(folder / "libcore.so", code, f"-L{onednn}", "-ldnnl", f"-Wl,-rpath,{onednn}")
    files = {"pkg/libcore.so": core, "pkg/libkernels.so": next(site.rglob("*.so"))}
    return make_wheel(folder, files)


def ours(wheel):
    finished, _ = repaired(wheel, *job_and_supply())
    assert verify_wheel(finished).to_json()["cubin"]


def measure(command, wheel):
    """Seconds, peak MB and the result's MB, of a fresh process."""
    env = os.environ | {"PATH": f"{patchelf_folder()}:{os.environ['PATH']}"}
    start = time.perf_counter()
    process = subprocess.Popen(command, env=env, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    assert status == 0, command
    (result,) = wheel.parent.glob("*/*.whl")
    size = result.stat().st_size
    for path in wheel.parent.glob("*/**/*.whl"):
        path.unlink()
    return seconds, usage.ru_maxrss / 1e3, size / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--ours", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.ours:
        return ours(args.ours)
    with tempfile.TemporaryDirectory() as folder:
        wheel = make_input(Path(folder))
        excluded = ("--exclude", "libcu*", "--exclude", "libnv*")
        commands = {
            "auditwheel": ["auditwheel", "repair", *excluded, "-w", f"{folder}/out", wheel],
            "pipeline": ["benchmarks.repair", "--ours", wheel],
        }
        runs = {name: [] for name in commands}
        for _ in range(args.rounds):
            for name, command in commands.items():
                runs[name].append(measure([sys.executable, "-m", *command], wheel))
        print(f"input {wheel.stat().st_size / 1e6:.1f} MB, {os.cpu_count()} cores")
    medians = {}
    for name, results in runs.items():
        seconds, memory, size = zip(*results, strict=True)
        medians[name] = statistics.median(seconds)
        print(
            f"{name:10} {medians[name]:5.1f} s ({min(seconds):.1f} to {max(seconds):.1f})"
            f"  peak {max(memory):4.0f} MB  wheel {size[0]:.1f} MB"
        )
    ratio = medians["pipeline"] / medians["auditwheel"]
    print(f"ratio {ratio:.2f} (target: at most {TARGET})")
    return int(ratio > TARGET)


if __name__ == "__main__":
    sys.exit(main())
