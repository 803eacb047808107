"""Choose and word the facts that the front page shows about a wheel.

To show a new fact from `Compatibility`, append it in `listed_wheel_facts` (each release's list of
wheels) or `chosen_wheel_facts` (the answer to the form). No HTML, JSON or JavaScript has to change.
"""

from pipeline.cuda.coverage import Verdict
from pipeline.cuda.drivers import format_driver
from pipeline.cuda.torch import ngc_release
from pipeline.formatting import format_size
from pipeline.install.candidate import Candidate
from pipeline.install.fit.driver import required_driver
from pipeline.install.platform_tags import min_system_version, system_version_name
from pipeline.install.rank import worst_verdict
from pipeline.machine.target import Target
from pipeline.plan.axes import Flavor
from pipeline.release.manifest import Wheel

SEPARATOR = " · "

_PURE = "pure Python"
_DEVICE_CODE = {
    Verdict.NATIVE: "compiled for this GPU",
    Verdict.JIT: "PTX for this GPU",
    Verdict.PARTIAL: "most kernels for this GPU",
}


def listed_wheel_facts(wheel: Wheel) -> list[str]:
    """List the facts that are shown under every wheel in the "Releases" section."""
    compatibility = wheel.compatibility
    if wheel.is_pure:
        return [_PURE]
    facts = [describe_variant(wheel), *platform_and_driver(wheel)]
    if compatibility.glibc:
        facts.append(f"glibc {compatibility.glibc}+")
    tested_gpus = [test.gpu for test in wheel.tests if test.kind == "gpu-test" and test.gpu]
    if tested_gpus:
        facts.append(f"tested on {', '.join(dict.fromkeys(tested_gpus))}")
    if wheel.tests_not_run:
        facts.append("its GPU test was not run")
    return facts


def chosen_wheel_facts(candidate: Candidate, target: Target) -> list[str]:
    """List the facts that are shown under the chosen wheel in the "Install" section."""
    facts = [format_size(candidate.size), _describe_device_code(candidate, target)]
    driver = required_driver(candidate, target)
    if candidate.cuda and driver:
        facts.append(f"needs NVIDIA driver {format_driver(driver)} or newer")
    if candidate.ngc:
        facts.append(f"only for NGC container {candidate.ngc}")
    system_version = min_system_version(candidate, target)
    if system_version:
        facts.append(f"{system_version_name(target)} {system_version} or newer")
    return facts


def describe_variant(wheel: Wheel) -> str:
    """Return a name such as `CUDA 13.0, torch 2.11` or `CPU`."""
    if wheel.is_pure:
        return _PURE
    variant = f"CUDA {wheel.cuda}" if wheel.cuda else "CPU"
    torch = wheel.compatibility.torch
    if not torch:
        return f"{variant}, torch's stable ABI" if wheel.compatibility.min_torch else variant
    container = ngc_release(torch)
    return f"{variant}, NGC container {container}" if container else f"{variant}, torch {torch}"


def describe_platform(wheel: Wheel) -> str:
    system = "macOS" if wheel.flavor == Flavor.MACOS else "Linux"
    return f"{system} {wheel.machine}"


def platform_and_driver(wheel: Wheel) -> list[str]:
    facts = [describe_platform(wheel)]
    driver = wheel.compatibility.min_driver
    if driver:
        facts.append(f"driver {format_driver(driver)}+")
    return facts


def _describe_device_code(candidate: Candidate, target: Target) -> str:
    if candidate.is_pure:
        return _PURE
    verdict = worst_verdict(candidate, target)
    if verdict in _DEVICE_CODE:
        return _DEVICE_CODE[verdict]
    return "CUDA" if candidate.cuda else "CPU only"
