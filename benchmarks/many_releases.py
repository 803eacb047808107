"""Time the commands that read every release, on a folder with 250 and with 1,000 of them.

    python -m benchmarks.many_releases

Each release has 48 wheels, so that the larger catalog is past the size of one file.
"""

import tempfile
import time
from itertools import product
from pathlib import Path

from tests.support.candidates import many_releases, publish, wheel
from tests.support.command import pipeline

COMMANDS = {
    "index": ("index", "demo.yml", "--from", "site"),
    "install": ("install", "saxpy", "--from", "site", "--pre", "--dry-run"),
    "prune": ("prune", "demo.yml", "--from", "site", "--keep", "10", "-y"),
}


def wheels(version):
    """Four Pythons on two machines, for the CPU and for five CUDA versions."""
    for cuda in (None, "12.6", "12.8", "12.9", "13.0", "13.1"):
        for machine, minor in product(("x86_64", "aarch64"), (11, 12, 13, 14)):
            tags = {"python": f"cp3{minor}-cp3{minor}", "platform": f"manylinux_2_28_{machine}"}
            yield wheel(f"cu{cuda}" if cuda else "cpu", cuda, version=version, **tags)


def measure(count):
    releases = many_releases(count, wheels, prerelease=True)
    seconds = {}
    with tempfile.TemporaryDirectory() as folder:
        site = publish(Path(folder, "site"), *releases)
        Path(folder, "demo.yml").write_text("source: .\nflavors: linux-cpu\n")
        sizes = [path.stat().st_size / 2**20 for path in site.glob("releases*.json")]
        print(f"{count} releases: a catalog of {sum(sizes):.0f} MiB in {len(sizes)} files")
        for name, words in COMMANDS.items():
            started = time.monotonic()
            pipeline(*words, cwd=folder)
            seconds[name] = time.monotonic() - started
    return seconds


if __name__ == "__main__":
    few, many = measure(250), measure(1000)
    for name in COMMANDS:
        print(f"{name:8} {few[name]:5.1f} s, {many[name]:5.1f} s: {many[name] / few[name]:.1f}x")
