"""What a release matrix costs, beside stock cibuildwheel in the same image.

    sudo .venv/bin/python -m benchmarks.compile_once

It needs what `scripts/test --full` needs, and an idle machine for about ten cold builds.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from pipeline.build.toolkit import supply_toolkit
from pipeline.cache import packages_dir
from pipeline.cli.output import Stderr
from pipeline.cuda.arch import Archs
from pipeline.cuda.toolkits import CudaVersion
from tests.support.builds import PURE, Project, new_project
from tests.support.command import commit_all
from tests.support.image import build_image, podman_variables

PYTHONS = ("3.11", "3.12", "3.13", "3.14")
ARCHS = Archs.parse("8.0;8.6;8.9;9.0;10.0;12.0+PTX")
ONE = ("--python", PYTHONS[0])
HEAVY = Path(__file__).with_name("heavy")


def ours(project: Project, title: str, *flags: str) -> float:
    started = time.monotonic()
    job = project.build("--engine", "podman", *flags, env=podman_variables())
    seconds = time.monotonic() - started
    stages = {stage["name"]: stage["seconds"] for stage in job["stages"]}
    print(f"{title}: {seconds:.1f} s, {job['compile']['kernels_compiled']} passes", flush=True)
    print(f"  {json.dumps(stages)}", file=sys.stderr, flush=True)
    return seconds


def stock(project: Project, image: str, pythons: tuple[str, ...]) -> float:
    """With the same toolkit mounted, as a maintainer would set it up."""
    home = supply_toolkit(CudaVersion(13, 0), Stderr()).home
    create = f"--volume={packages_dir()}:{packages_dir()}:ro"
    variables = f'CUDACXX={home}/bin/nvcc CUDAARCHS="{ARCHS.cmake}"'
    if bundle := os.environ.get("PIP_CERT"):
        create += f" --volume={bundle}:/ca.pem:ro"
        variables += " PIP_CERT=/ca.pem"
    settings = {
        "CIBW_BUILD": " ".join(f"cp{each.replace('.', '')}-manylinux_x86_64" for each in pythons),
        "CIBW_CONTAINER_ENGINE": f"podman; create_args: {create}",
        "CIBW_MANYLINUX_X86_64_IMAGE": image,
        "CIBW_ENVIRONMENT": variables,
    }
    started = time.monotonic()
    subprocess.run(
        [sys.executable, "-m", "cibuildwheel", "--output-dir", project.root.with_name("stock")],
        cwd=project.root,
        env=os.environ | podman_variables() | settings,
        stdout=subprocess.DEVNULL,
        check=True,
    )
    seconds = time.monotonic() - started
    print(f"stock cibuildwheel, {len(pythons)} Pythons: {seconds:.1f} s", flush=True)
    return seconds


def measure(project: Project, image: str) -> list[tuple[str, float, str]]:
    recipe = f"source: .\nimage: {image}\npython: {list(PYTHONS)}\n"
    project.write(PURE)
    project.set_recipe(recipe + "flavors: linux-cpu")
    ours(project, "downloads, which no row counts")
    project.forget()
    shutil.rmtree(project.root)

    shutil.copytree(HEAVY, project.root)
    project.set_recipe(recipe + f"flavors: {{linux-cuda: {{archs: '{ARCHS}'}}}}")
    commit_all(project.root)
    cold = ours(project, "one Python, cold", *ONE)
    unchanged = ours(project, "nothing changed", *ONE)
    # A new commit in a new folder, so that no wheel can be reused.
    clone = Project(project.root.with_name("clone"), project.name)
    subprocess.run(["git", "clone", "--quiet", project.root, clone.root], check=True)
    commit_all(clone.root)
    warm = ours(clone, "clean checkout, warm cache", *ONE)
    project.forget()
    four = ours(project, "four Pythons, cold")

    shards, handed = [], str(project.root.with_name("shards"))
    for shard in ("1/4", "2/4", "3/4", "4/4"):
        project.forget()
        shards.append(ours(project, f"shard {shard}", *ONE, "--shard", shard, "--out", handed))
    project.forget()
    link = ours(project, "link", *ONE, "--from-shards", handed)
    stock_one, stock_four = stock(clone, image, PYTHONS[:1]), stock(clone, image, PYTHONS)
    return [
        ("four Pythons against one, cold", four / cold, "at most 1.5"),
        ("stock cibuildwheel against ours, four Pythons, cold", stock_four / four, "at least 2.5"),
        ("ours against stock cibuildwheel, one Python, cold", cold / stock_one, "at most 1.2"),
        ("clean checkout with a warm cache against cold", warm / cold, "at most 0.15"),
        ("nothing changed against cold", unchanged / cold, "at most 0.03"),
        (
            "longest of four shards plus the link against cold",
            (max(shards) + link) / cold,
            "at most 0.45",
        ),
    ]


def main() -> None:
    image = build_image(*PYTHONS)
    with tempfile.TemporaryDirectory() as folder:
        project = new_project(Path(folder, "heavy"))
        try:
            rows = measure(project, image)
        finally:
            project.forget()
    for title, ratio, target in rows:
        print(f"{title:55} {ratio:6.3f}  ({target})")


if __name__ == "__main__":
    main()
