"""Check that the installed torch suits the machine's GPUs, driver and toolkit."""

from collections.abc import Iterator

from pipeline.cuda.drivers import cuda_major_need, format_driver
from pipeline.cuda.toolkits import TOOLKITS, CudaVersion
from pipeline.doctor.check import Check, Status
from pipeline.doctor.facts import Facts
from pipeline.machine.gpus import Devices, one_per_capability

_WHERE_TO_GET_TORCH = "see https://pytorch.org/get-started for the index"


def check_torch(facts: Facts) -> Iterator[Check]:
    torch = facts.environment.target.torch
    if not torch:
        yield Check("torch", Status.NOTE, "not installed")
        return

    yield Check("torch", Status.OK, str(torch))
    if torch.cuda:
        yield from _check_driver(torch.cuda, facts.devices)
        yield from _check_gpus(torch.cuda, facts.devices)
        yield from _check_toolkit(torch.cuda, facts)
    elif facts.devices.gpus:
        message = "torch is a CPU build, but this machine has a GPU"
        fix = f"install a CUDA build; {_WHERE_TO_GET_TORCH}"
        yield Check("torch", Status.WARNING, message, fix)


def _check_driver(torch_cuda: CudaVersion, devices: Devices) -> Iterator[Check]:
    need = cuda_major_need(torch_cuda.major, "torch is built for")
    if devices.driver and need.is_met_by(devices.driver) is False:
        message = f"torch needs driver {need}; you have {format_driver(devices.driver)}"
        fix = "update the driver, or install torch for an older CUDA version"
        yield Check("torch", Status.ERROR, message, fix)


def _check_gpus(torch_cuda: CudaVersion, devices: Devices) -> Iterator[Check]:
    if torch_cuda not in TOOLKITS:
        return
    for gpu in one_per_capability(devices.gpus):
        # A GPU runs the cubins for its own capability, and for lower ones with the same major.
        usable_targets = range(gpu.capability.major * 10, gpu.capability.number + 1)
        if TOOLKITS[torch_cuda].targets.isdisjoint(usable_targets):
            message = f"CUDA {torch_cuda} cannot compile for {gpu}, so torch has no cubins for it"
            fix = f"install torch for a different CUDA version; {_WHERE_TO_GET_TORCH}"
            yield Check("torch", Status.ERROR, message, fix)


def _check_toolkit(torch_cuda: CudaVersion, facts: Facts) -> Iterator[Check]:
    toolkit_cuda = facts.toolkit.cuda if facts.toolkit else None
    if toolkit_cuda and toolkit_cuda.major != torch_cuda.major:
        message = (
            "torch refuses to build extensions with the installed toolkit, "
            f"which is CUDA {toolkit_cuda}"
        )
        fix = f"for manual builds, set CUDA_HOME to a CUDA {torch_cuda} toolkit"
        yield Check("torch", Status.WARNING, message, fix)
