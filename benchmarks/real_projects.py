"""Take real sdists from `pipeline init` to a gated wheel, and time each build.

    .venv/bin/python -m benchmarks.real_projects [PROJECT ...] [--out DIR] [--offline]

A PROJECT is one of the pinned names, or NAME==VERSION for any other sdist on PyPI.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

import yaml

from pipeline.cache import cache_dir
from pipeline.cli.output import Stderr
from pipeline.errors import PipelineError
from pipeline.source.fetch import fetch_sdist

PINNED = {
    "torchsort": "0.1.10",
    "torch-cluster": "1.6.3",
    "causal-conv1d": "1.7.0",
    "gsplat": "1.5.3",
    "cuvec": "6.0.1",
    "cufinufft": "2.5.1",
    "lightgbm": "4.7.0",
    "llama-cpp-python": "0.3.38",
}
PIPELINE = Path(sys.executable).with_name("pipeline")
# cufinufft downloads CPM.cmake from GitHub, only to download CCCL with it. The toolkit has CCCL.
CPM_STAND_IN = """\
macro(CPMAddPackage)
  find_package(CCCL REQUIRED CONFIG HINTS "${CUDAToolkit_LIBRARY_DIR}/cmake")
endmacro()
"""


def edit_for_offline(name: str, recipe: dict, scratch: Path) -> str:
    """Make the edit that a machine without internet needs, and describe it."""
    if name != "cufinufft":
        return "none"
    stand_in = scratch / "cpm/CPM_0.42.0.cmake"
    stand_in.parent.mkdir()
    stand_in.write_text(CPM_STAND_IN)
    recipe.setdefault("env", {})["CPM_SOURCE_CACHE"] = str(scratch)
    return "offline only: `CPM_SOURCE_CACHE`"


def measure(project: str, scratch: Path, out: Path, offline: bool) -> tuple[str, str, str]:
    """Return the edits needed, the build time and the result."""
    requirement = f"{project}=={PINNED[project]}" if project in PINNED else project
    folder = scratch / "source"
    shutil.copytree(fetch_sdist(requirement, Stderr())[0], folder, symlinks=True)
    # Each recipe name has its own compile cache, so a new name starts with an empty one.
    name = f"real-{uuid.uuid4().hex[:8]}"
    subprocess.run([PIPELINE, "init", "--name", name], cwd=folder, stdout=sys.stderr, check=True)

    path = folder / "matrix" / f"{name}.yml"
    recipe = yaml.safe_load(path.read_text())
    if "linux-cuda" not in recipe["flavors"]:
        return "", "", "failed: init found no CUDA"
    recipe["python"] = ["3.12"]
    recipe["flavors"]["linux-cuda"]["archs"] = "9.0"
    edits = edit_for_offline(project, recipe, scratch) if offline else "none"
    path.write_text(yaml.safe_dump(recipe, sort_keys=False))

    command = [PIPELINE, "build", path, "--engine", "host", "--out", out, "--json"]
    started = time.monotonic()
    try:
        built = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, check=False)
    finally:
        shutil.rmtree(cache_dir() / "compile" / name, ignore_errors=True)
    minutes, seconds = divmod(round(time.monotonic() - started), 60)
    duration = f"{minutes} min {seconds} s"
    if built.returncode:
        return edits, duration, f"failed: see {cache_dir() / 'logs' / name}"
    [wheel] = json.loads(built.stdout)["jobs"][0]["wheels"]
    return edits, duration, "passed, and imports" if wheel["tests"] else "passed, with no test"


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("projects", metavar="PROJECT", nargs="*", default=list(PINNED))
    parser.add_argument("--out", metavar="DIR", help="keep the wheels, in a folder per project")
    parser.add_argument("--offline", action="store_true", help="this machine cannot reach GitHub")
    args = parser.parse_args()
    for project in args.projects:
        if project not in PINNED and "==" not in project:
            parser.error(f"{project} is not pinned: write NAME==VERSION, or {', '.join(PINNED)}")

    print("| project | edits needed | build time | result |\n|---|---|---|---|", flush=True)
    failed = False
    for project in args.projects:
        with tempfile.TemporaryDirectory() as scratch:
            out = Path(args.out or scratch).resolve() / project.partition("==")[0]
            try:
                edits, duration, result = measure(project, Path(scratch), out, args.offline)
            except (PipelineError, OSError, subprocess.CalledProcessError) as error:
                edits, duration, result = "", "", f"failed: {error}"
        failed |= result.startswith("failed")
        title = f"{project} {PINNED[project]}" if project in PINNED else project
        print(f"| {title} | {edits} | {duration} | {result} |", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
