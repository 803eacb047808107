"""Build a torch extension with plain `pip wheel`, from the same toolkit and torch as ours."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.stopwatch import Times, stopwatch
from pipeline.cli.output import Stderr
from pipeline.plan.axes import PythonVersion
from pipeline.plan.job import Job
from pipeline.supply.packages import run_uv
from pipeline.supply.pythons import find_python
from pipeline.supply.toolkit import supply_toolkit
from pipeline.supply.torch import supply_torch


def pip_wheel(source: Path, job: Job, python: PythonVersion, out: Path) -> Times:
    """Time only pip's command. Its environment is ready, and has torch and ninja."""
    supply = supply_toolkit(job.cuda, Stderr()).supply + supply_torch(job, python, None, Stderr())
    with tempfile.TemporaryDirectory() as folder:
        venv, copy = Path(folder, "venv"), Path(folder, "source")
        shutil.copytree(source, copy)
        run_uv("venv", "--python", find_python(python), venv)
        run_uv("pip", "install", "--python", venv, "pip", "setuptools", "wheel", "ninja")
        (site,) = venv.glob("lib/python*/site-packages")
        (site / "torch.pth").write_text(f"{supply.site_packages[0]}\n")

        env = os.environ | supply.env | {"TORCH_CUDA_ARCH_LIST": job.archs.torch}
        for name, folders in supply.paths.items():
            env[name] = ":".join(map(str, folders))
        env["PATH"] = f"{venv}/bin:{env['CUDA_HOME']}/bin:{os.environ['PATH']}"
        command = [venv / "bin/pip", "wheel", "--no-build-isolation", "--no-deps", "-w", out, copy]
        with stopwatch() as times:
            subprocess.run(command, env=env, stdout=sys.stderr, check=True)
    print(f"pip wheel for Python {python}: {times}", flush=True)
    return times
