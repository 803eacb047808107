"""Check a machine's system, GPUs, container engines, memory, disks and environment variables."""

from collections import Counter
from collections.abc import Iterator, Sequence

from pipeline.cuda.drivers import format_driver, is_new_enough
from pipeline.cuda.toolkits import TOOLKITS
from pipeline.doctor.check import GB, Check, Status, format_gigabytes
from pipeline.doctor.facts import Disk, DiskPurpose, Facts
from pipeline.doctor.toolchain_checks import check_compiler, check_headers, check_toolkit
from pipeline.machine.gpus import Devices, Gpu

_LOW_DISK = 10 * GB
_LOW_MEMORY = 4 * GB


def check_machine(facts: Facts) -> Iterator[Check]:
    yield from _check_system(facts)
    yield _check_python(facts)
    if facts.is_linux:
        yield _check_gpus(facts.devices)
        yield from _check_driver(facts.devices)
        yield from check_toolkit(facts)
    yield from check_compiler(facts)
    yield from check_headers(facts)
    yield from _check_engines(facts)
    yield _check_cpu(facts)
    yield _check_memory(facts.memory)
    for disk in facts.disks:
        yield _check_disk(disk)
    for name, value in facts.variables.items():
        yield from _check_variable(name, value)


def _check_system(facts: Facts) -> Iterator[Check]:
    target = facts.environment.target
    system = target.platform
    if facts.is_linux and target.system_version:
        system += f", glibc {target.system_version}"
    yield Check("system", Status.OK, f"{system} ({facts.os_name})")

    if facts.is_linux and not target.system_version:
        fix = "use a distribution that has glibc, such as Debian or Ubuntu"
        yield Check("system", Status.WARNING, "CUDA and manylinux wheels need glibc", fix)


def _check_python(facts: Facts) -> Check:
    target = facts.environment.target
    suffix = "t" if target.free_threaded else ""
    return Check("python", Status.OK, f"{target.python}{suffix} at {facts.environment.interpreter}")


def _check_gpus(devices: Devices) -> Check:
    if devices.fault:
        fix = "reboot if you updated the driver, or else reinstall it; a sandbox can also block it"
        return Check("gpu", Status.ERROR, devices.fault, fix)
    if devices.gpus:
        return Check("gpu", Status.OK, _summarise_gpus(devices.gpus))
    if devices.hidden:
        hidden = ", ".join(map(str, devices.hidden))
        fix = "unset CUDA_VISIBLE_DEVICES, or list a GPU in it"
        return Check("gpu", Status.WARNING, f"CUDA_VISIBLE_DEVICES hides {hidden}", fix)
    fix = (
        "if you have a GPU, install its driver; "
        "a container needs --gpus all, and a sandbox may hide the GPU"
    )
    return Check("gpu", Status.NOTE, "no GPU is visible; you do not need one to build", fix)


def _summarise_gpus(gpus: Sequence[Gpu]) -> str:
    """Name each kind of GPU once, as in `2 x NVIDIA H100 (9.0), NVIDIA B200 (10.0)`."""
    counts = Counter(str(gpu) for gpu in gpus)
    return ", ".join(name if count == 1 else f"{count} x {name}" for name, count in counts.items())


def _check_driver(devices: Devices) -> Iterator[Check]:
    driver = devices.driver
    if not driver:
        return
    supported = [
        cuda for cuda, release in TOOLKITS.items() if is_new_enough(driver, release.driver)
    ]
    if supported:
        message = f"{format_driver(driver)}, which compiles the PTX of CUDA up to {max(supported)}"
    else:
        message = f"{format_driver(driver)}, which is older than CUDA 11.8"
    yield Check("driver", Status.OK, message)


def _check_engines(facts: Facts) -> Iterator[Check]:
    for engine in facts.engines:
        if engine.answers:
            yield Check("engine", Status.OK, f"{engine.name} {engine.version}")
        else:
            yield Check("engine", Status.NOTE, f"{engine.name} does not answer: {engine.error}")
    if not facts.working_engine:
        yield Check("engine", Status.OK, "host, which builds on this machine")


def _check_cpu(facts: Facts) -> Check:
    message = "1 core" if facts.cores == 1 else f"{facts.cores} cores"
    if facts.cpu_has_bf16 is False:
        message += "; no bfloat16 instructions, so oneDNN emulates them"
    return Check("cpu", Status.OK, message)


def _check_memory(memory: int) -> Check:
    if memory >= _LOW_MEMORY:
        return Check("memory", Status.OK, format_gigabytes(memory))
    message = f"{format_gigabytes(memory)}; one large CUDA file can take 3 GB to compile"
    return Check("memory", Status.WARNING, message, "if a compiler is killed, add memory or swap")


def _check_disk(disk: Disk) -> Check:
    place = f"the {disk.purpose} folder, {disk.folder}"
    if not disk.writable:
        return Check("disk", Status.WARNING, f"{place}, cannot be written to", disk_fix(disk))
    message = f"{format_gigabytes(disk.free_bytes)} free in {place}"
    if disk.free_bytes < _LOW_DISK:
        return Check("disk", Status.WARNING, message, disk_fix(disk))
    return Check("disk", Status.OK, message)


def disk_fix(disk: Disk) -> str:
    """Return the fix for a folder that is full or not writable."""
    variable = "PIPELINE_CACHE_DIR" if disk.purpose is DiskPurpose.CACHE else "TMPDIR"
    return f"set {variable} to a writable folder with more space, or free some space"


def _check_variable(name: str, value: str) -> Iterator[Check]:
    if _wraps_nvcc_in_ccache(name, value):
        message = f"{name} wraps nvcc in ccache, which can return stale kernels"
        fix = f"unset {name}; `pipeline build` has its own compile cache"
        yield Check("variables", Status.WARNING, message, fix)

    if name == "LD_LIBRARY_PATH":
        stubs = [folder for folder in value.split(":") if folder.rstrip("/").endswith("/stubs")]
        if stubs:
            message = f"{name} has {stubs[0]}: a program that loads libcuda from there finds no GPU"
            yield Check("variables", Status.WARNING, message, "move that folder to LIBRARY_PATH")


def _wraps_nvcc_in_ccache(name: str, value: str) -> bool:
    if name.endswith("_USE_CCACHE") and value.lower() in ("1", "on", "true", "yes"):
        return True
    # CUDAHOSTCXX names the C++ compiler, not nvcc.
    if "CUDA" not in name or "HOST" in name:
        return False
    # The value is a command line, or a CMake list with semicolons.
    words = value.replace(";", " ").split()
    return any(word.rpartition("/")[2] == "ccache" for word in words)
