"""The tools that our own steps need where the build runs, so that any image will do."""

from importlib.metadata import version
from pathlib import Path

from pipeline.cache import cached_folder
from pipeline.plan.axes import Flavor
from pipeline.plan.job import Job
from pipeline.supply.packages import pip_install


def supply_build_tools(job: Job) -> Path:
    """A folder of pure Python packages, with uv and patchelf in its `bin`."""
    macos = job.flavor is Flavor.MACOS
    names = ("build", "packaging", "uv", "delocate" if macos else "auditwheel")
    wanted = [f"{name}=={version(name)}" for name in names] + ["patchelf>=0.19"] * (not macos)
    platform = "aarch64-apple-darwin" if macos else f"{job.machine}-manylinux_2_17"
    target = ["--python-version", "3.10", "--python-platform", platform]
    return cached_folder(
        "kit", [wanted, target], lambda folder: pip_install(folder, *target, *wanted)
    )
