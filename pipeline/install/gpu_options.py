"""A target's GPUs and driver: those that `--gpu` and `--driver` name, else this machine's."""

from collections.abc import Sequence
from dataclasses import replace

from pipeline.cuda.arch import Capability
from pipeline.cuda.drivers import parse_driver
from pipeline.cuda.gpus import describe_gpu, parse_gpu
from pipeline.errors import PipelineError, UsageError, split_message_and_fix
from pipeline.machine.gpus import Devices, Gpu, find_devices
from pipeline.machine.target import Target


def with_devices(target: Target, gpus: Sequence[str], driver: str | None) -> Target:
    names = [name.strip() for text in gpus for name in text.split(",")]
    cpu_wanted = "none" in map(str.lower, names)
    if cpu_wanted and len(names) > 1:
        raise UsageError("--gpu none stands with another --gpu", "give one or the other")
    try:
        named = () if cpu_wanted else tuple(_gpu(name) for name in names)
        version = parse_driver(driver) if driver is not None else None
    except ValueError as error:
        raise UsageError(*split_message_and_fix(str(error))) from error
    devices = Devices() if cpu_wanted or (named and version) else find_devices()
    if devices.fault and not named:
        raise PipelineError(
            f"this machine's GPUs cannot be seen: {devices.fault}",
            "mend the driver (`pipeline doctor`), or give --gpu and --driver, or --gpu none",
        )
    return replace(
        target, gpus=named or devices.gpus, driver=version or devices.driver, cpu_wanted=cpu_wanted
    )


def typical_gpu(capability: Capability) -> Gpu:
    return Gpu(describe_gpu(capability).removesuffix(f" ({capability})"), capability)


def _gpu(name: str) -> Gpu:
    capability = parse_gpu(name)
    is_number = name[0].isdigit() or name.lower().startswith(("sm", "compute", "cc"))
    return typical_gpu(capability) if is_number else Gpu(name, capability)
