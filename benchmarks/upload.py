"""Peak memory of `pipeline release --to github` with a 1.9 GB wheel, beside a tiny one.

python benchmarks/upload.py

The server is the tests' one, on loopback. It needs 2 GB of free disk.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from pipeline.record import file_sha256
from tests.support.command import PIPELINE
from tests.support.github import GitHub
from tests.support.releases import make_project

TARGET = 150 * 10**6
# From a small parent: a process's peak starts at that of the one that it was forked from.
LAUNCHER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_maxrss * (1 if sys.platform == "darwin" else 1024), used.ru_utime + used.ru_stime)
"""


def measure(padding):
    """The wheel's bytes, the command's peak bytes, and its seconds of processor."""
    with tempfile.TemporaryDirectory() as folder, GitHub() as github:
        project = make_project(Path(folder), flavors={"linux-cuda": {}})
        (wheel,) = project.build(padding=padding)
        command = ["env", "GH_HOST=", "GH_ENTERPRISE_TOKEN=", "GH_TOKEN="]
        command += [f"{name}={value}" for name, value in github.env.items()]
        command += [PIPELINE, "release", project.recipe, "--to=github", "--skip-build", "-y"]
        said = subprocess.check_output([sys.executable, "-c", LAUNCHER, *command], cwd=folder)
        (release,) = github.releases
        (arrived,) = (asset for asset in release["assets"] if asset["name"] == wheel.name)
        assert not release["draft"]
        assert arrived["sha256"] == file_sha256(wheel)
        return arrived["size"], *map(float, said.split())


def main():
    tiny, large = measure(0), measure(1900 * 10**6)
    for size, peak, seconds in (tiny, large):
        print(
            f"wheel of {size:>13,} bytes: peak {peak / 10**6:.0f} MB, {seconds:.1f} s of processor"
        )
    met = large[1] < TARGET
    print(f"ratio of peaks {large[1] / tiny[1]:.2f}; under 150 MB: {'yes' if met else 'NO'}")
    return int(not met)


if __name__ == "__main__":
    sys.exit(main())
