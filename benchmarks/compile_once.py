"""What a release matrix costs, beside stock cibuildwheel in the same image.

    .venv/bin/python -m benchmarks.compile_once cache|pairs|shards [--cuda VERSION]

It needs an idle machine, and what `scripts/test --full` needs.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.stopwatch import stopwatch
from pipeline.cache import packages_dir
from pipeline.cli.output import Stderr
from pipeline.cuda.arch import Archs
from pipeline.cuda.toolkits import CudaVersion
from pipeline.plan.jobs import make_plan
from pipeline.recipe.load import load_recipe
from pipeline.supply.build_tools import supply_build_tools
from pipeline.supply.toolkit import supply_toolkit
from tests.support.builds import PURE, Project, new_project
from tests.support.command import commit_all
from tests.support.image import build_image, podman_variables

PYTHONS = ("3.11", "3.12", "3.13", "3.14")
ARCHS = Archs.parse("8.0;8.6;8.9;9.0;10.0;12.0+PTX")
ONE = ("--python", PYTHONS[0])
PAIRS = 3
HEAVY = Path(__file__).with_name("heavy")


def ours(project: Project, title: str, *flags: str, engine: str = "podman") -> float:
    env = podman_variables() if engine == "podman" else {}
    with stopwatch() as times:
        job = project.build("--engine", engine, *flags, env=env)
    stages = {stage["name"]: stage["seconds"] for stage in job["stages"]}
    print(f"{title}: {times}, {job['compile']['kernels_compiled']} compiled", flush=True)
    print(f"  {json.dumps(stages)}", file=sys.stderr, flush=True)
    print(f"  {json.dumps(job['compile'])}", file=sys.stderr, flush=True)
    return times.wall


def stock(
    project: Project, image: str, cuda: CudaVersion, pythons: tuple[str, ...] = PYTHONS
) -> tuple[float, float]:
    """The seconds until its first wheel is repaired, and until it has all its wheels."""
    home = supply_toolkit(cuda, Stderr()).home
    create = f"--volume={packages_dir()}:{packages_dir()}:ro"
    variables = f'CUDACXX={home}/bin/nvcc CUDAARCHS="{ARCHS.cmake}"'
    if bundle := os.environ.get("PIP_CERT"):
        create += f" --volume={bundle}:/ca.pem:ro"
        variables += " PIP_CERT=/ca.pem"
    # The tests' image has no auditwheel or patchelf, so it gets the ones that our builds use.
    (job,) = make_plan(load_recipe(project.recipe)).jobs
    tools = supply_build_tools(job)
    auditwheel = f"PATH={tools}/bin:$PATH PYTHONPATH={tools} python -m auditwheel"
    settings = {
        "CIBW_BUILD": " ".join(f"cp{each.replace('.', '')}-manylinux_x86_64" for each in pythons),
        "CIBW_CONTAINER_ENGINE": f"podman; create_args: {create}",
        "CIBW_MANYLINUX_X86_64_IMAGE": image,
        "CIBW_ENVIRONMENT": variables,
        "CIBW_REPAIR_WHEEL_COMMAND": auditwheel + " repair -w {dest_dir} {wheel}",
    }
    started = time.monotonic()
    with subprocess.Popen(
        [sys.executable, "-m", "cibuildwheel", "--output-dir", project.root.with_name("stock")],
        cwd=project.root,
        env=os.environ | podman_variables() | settings | {"PYTHONUNBUFFERED": "1"},
        stdout=subprocess.PIPE,
    ) as process:
        ends = [time.monotonic() for line in process.stdout if re.search(rb"cp3.* finished", line)]
    if process.returncode or len(ends) != len(pythons):
        sys.exit("stock cibuildwheel failed")
    first, whole = ends[0] - started, time.monotonic() - started
    print(f"stock cibuildwheel: {first:.1f} s for one Python, {whole:.1f} s in all", flush=True)
    return first, whole


def prepare(project: Project, cuda: CudaVersion) -> str:
    """Make it the heavy project, with every download done; and name the image."""
    image = build_image(*PYTHONS)
    recipe = f"source: .\nimage: {image}\npython: {list(PYTHONS)}\n"
    project.write(PURE)
    project.set_recipe(recipe + "flavors: linux-cpu")
    ours(project, "downloads, which no row counts")
    project.forget()
    shutil.rmtree(project.root)

    shutil.copytree(HEAVY, project.root)
    project.set_recipe(recipe + f"flavors: {{linux-cuda: {{cuda: '{cuda}', archs: '{ARCHS}'}}}}")
    supply_toolkit(cuda, Stderr())
    commit_all(project.root)
    return image


def measure_cache(project: Project, cuda: CudaVersion) -> list[tuple[str, float, str]]:
    image = prepare(project, cuda)
    # A machine's speed drifts. In this order, each of our cold builds is next to the stock one.
    cold = ours(project, "one Python, cold", *ONE)
    clone = Project(project.root.with_name("clone"), project.name)
    subprocess.run(["git", "clone", "--quiet", project.root, clone.root], check=True)
    commit_all(clone.root)
    warm = ours(clone, "clean checkout, warm cache", *ONE)
    stock_one, stock_four = stock(project, image, cuda)
    project.forget()
    four = ours(project, "four Pythons, cold")
    return [
        ("four Pythons against one, cold", four / cold, "at most 1.5"),
        ("stock cibuildwheel against ours, four Pythons, cold", stock_four / four, "at least 2.5"),
        ("ours against stock cibuildwheel, one Python, cold", cold / stock_one, "at most 1.2"),
        ("clean checkout with a warm cache against cold", warm / cold, "at most 0.15"),
    ]


def measure_pairs(project: Project, cuda: CudaVersion) -> list[tuple[str, float, str]]:
    """Build one Python with each tool in turn, so that a drift in speed affects both alike."""
    image = prepare(project, cuda)
    our_total = stock_total = 0.0
    for _ in range(PAIRS):
        project.forget()
        our_total += ours(project, "one Python, cold", *ONE)
        stock_one, _ = stock(project, image, cuda, PYTHONS[:1])
        stock_total += stock_one
    title = f"ours against stock cibuildwheel, one Python, {PAIRS} pairs"
    return [(title, our_total / stock_total, "at most 1.2")]


def measure_shards(project: Project, cuda: CudaVersion) -> list[tuple[str, float, str]]:
    prepare(project, cuda)
    cold = ours(project, "one Python, cold", *ONE)
    shards, handed = [], str(project.root.with_name("shards"))
    for shard in ("1/4", "2/4", "3/4", "4/4"):
        project.forget()
        shards.append(ours(project, f"shard {shard}", *ONE, "--shard", shard, "--out", handed))
    project.forget()
    sharded = max(shards) + ours(project, "link", *ONE, "--from-shards", handed)
    return [("longest of four shards plus the link against cold", sharded / cold, "at most 0.45")]


def print_rows(rows: list[tuple[str, float, str]]) -> None:
    for title, ratio, target in rows:
        print(f"{title:60} {ratio:6.3f}  ({target})")


def main() -> None:
    measures = {"cache": measure_cache, "pairs": measure_pairs, "shards": measure_shards}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("--cuda", type=CudaVersion.parse, default="13.0")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        project = new_project(Path(folder, "heavy"))
        try:
            rows = measures[args.measure](project, args.cuda)
        finally:
            project.forget()
    print_rows(rows)


if __name__ == "__main__":
    main()
