"""Download the tools that the build steps use, so that a build image does not need to have them."""

from importlib.metadata import version
from pathlib import Path

from pipeline.cache import cached_folder
from pipeline.plan.axes import Flavor
from pipeline.plan.job import Job
from pipeline.supply.packages import pip_install


def supply_build_tools(job: Job) -> Path:
    """Return a folder of pure Python packages. Its `bin` has uv and, on Linux, patchelf."""
    requirements = [_pin_to_installed(name) for name in ("build", "packaging", "uv")]
    if job.flavor is Flavor.MACOS:
        requirements.append(_pin_to_installed("delocate"))
        platform = "aarch64-apple-darwin"
    else:
        requirements += [_pin_to_installed("auditwheel"), "patchelf>=0.19"]
        platform = f"{job.machine}-manylinux_2_17"
    target_flags = ["--python-version", "3.10", "--python-platform", platform]

    def fill(folder: Path) -> None:
        pip_install(folder, *target_flags, *requirements)

    return cached_folder("kit", [requirements, target_flags], fill)


def _pin_to_installed(name: str) -> str:
    return f"{name}=={version(name)}"
