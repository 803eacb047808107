"""What four Pythons cost for a torch extension, on the host engine.

    .venv/bin/python -m benchmarks.torch_extensions torchsort|kernels|example [--out DIR]

`torchsort` is also built with plain `pip wheel`, and the two builds must have the same device code.
It needs an idle machine.
"""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from benchmarks.compile_once import ARCHS, ONE, PYTHONS, ours, print_rows
from benchmarks.plain_pip import pip_wheel
from pipeline.cli.output import Stderr
from pipeline.plan.job import Job
from pipeline.plan.jobs import make_plan
from pipeline.recipe.load import load_recipe
from pipeline.source.fetch import fetch_sdist
from pipeline.supply.pythons import find_python
from pipeline.supply.toolkit import supply_toolkit
from pipeline.supply.torch import supply_torch
from tests.support.builds import Project, new_project
from tests.support.command import ROOT
from tests.support.tools import conda_tool

TARGETS = {"torchsort": "at most 2", "kernels": "at most 1.5", "example": "at most 2.3"}
# nvcc puts a hash of the source's path in the names of local symbols, and the builds' paths differ.
PATH_HASH = re.compile(rb"(?<=_)[0-9a-f]{8}(?=_16_isotonic_cuda_cu_)")


def find_source(name: str) -> Path:
    if name == "torchsort":
        return fetch_sdist("torchsort==0.1.10", Stderr())[0]
    return ROOT / ("examples/torch-ext" if name == "example" else "benchmarks/torch_kernels")


def prepare(project: Project, source: Path) -> Job:
    """Copy the source, write its recipe, and do the downloads, which no row counts."""
    shutil.copytree(source, project.root, dirs_exist_ok=True)
    flavor = f"{{linux-cuda: {{cuda: '13.0', archs: '{ARCHS}', torch: 2.11}}}}"
    project.set_recipe(f"source: .\npython: {list(PYTHONS)}\nflavors: {flavor}")
    (job,) = make_plan(load_recipe(project.recipe)).jobs
    supply_toolkit(job.cuda, Stderr())
    for python in job.python:
        find_python(python)
        supply_torch(job, python, None, Stderr())
    return job


def device_code(wheel: Path) -> list[bytes]:
    """Return each cubin and each PTX file that cuobjdump finds in torchsort's wheel."""
    cuobjdump = conda_tool("cuda-cuobjdump=13.2") / "cuobjdump"
    with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(wheel) as archive:
        (name,) = [name for name in archive.namelist() if name.endswith(".so") and "cuda" in name]
        library = archive.extract(name, folder)
        for flag in ("-xelf", "-xptx"):
            subprocess.run(
                [cuobjdump, flag, "all", library], cwd=folder, stdout=sys.stderr, check=True
            )
        files = [*Path(folder).glob("*.cubin"), *Path(folder).glob("*.ptx")]
        return [PATH_HASH.sub(b"", path.read_bytes()) for path in sorted(files)]


def compare_device_code(job: Job, our_wheels: Path, plain_wheels: Path) -> None:
    for python in job.python:
        (our_wheel,) = our_wheels.rglob(f"*-{python.abi}-*.whl")
        (plain_wheel,) = plain_wheels.glob(f"*-{python.abi}-*.whl")
        code = device_code(our_wheel)
        if not code or code != device_code(plain_wheel):
            sys.exit(f"the device code for Python {python} differs from that of pip wheel")
        print(f"Python {python}: all {len(code)} cubins and PTX files equal those of pip wheel")


def measure(name: str, project: Project, out: Path) -> None:
    source = find_source(name)
    job = prepare(project, source)
    one = ours(project, "one Python, cold", *ONE, "--out", str(out / "one"), engine="host")
    project.forget()
    four = ours(project, "four Pythons, cold", "--out", str(out / "four"), engine="host")
    print_rows([(f"{name}: four Pythons against one, cold", four / one, TARGETS[name])])
    if name != "torchsort":
        return

    plain = [pip_wheel(source, job, python, out / "plain").wall for python in job.python]
    print_rows(
        [
            ("pip wheel against ours, four Pythons", sum(plain) / four, "at least 2"),
            ("ours against pip wheel, one Python", one / plain[0], "at most 1.1"),
        ]
    )
    compare_device_code(job, out / "four", out / "plain")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("project", choices=TARGETS)
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="keep the wheels in this new folder"
    )
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        project = new_project(Path(folder, args.project))
        try:
            measure(args.project, project, (args.out or Path(folder, "wheels")).resolve())
        finally:
            project.forget()


if __name__ == "__main__":
    main()
