"""Check that the wheels of a job will run on a machine's GPUs and driver."""

from collections.abc import Iterator

from packaging.requirements import Requirement
from packaging.version import Version

from pipeline.cuda.drivers import (
    PACKAGE_FLOORS,
    DriverNeed,
    cuda_major_need,
    format_driver,
    ptx_need,
)
from pipeline.cuda.libraries import NVIDIA_LIBRARIES
from pipeline.cuda.toolkits import TOOLKITS, CudaVersion
from pipeline.doctor.check import Check, Status
from pipeline.machine.gpus import Devices, Gpu, one_per_capability
from pipeline.plan.job import Job
from pipeline.plan.placeholders import expand_placeholders

_LOWER_BOUND_OPERATORS = (">=", ">", "==", "~=")


def check_gpu_test(job: Job, devices: Devices, required: bool) -> Iterator[Check]:
    """Check that the job's GPU test can run. A problem is an error only if it is `required`."""
    if not job.cuda:
        return
    if not devices.gpus or not devices.driver:
        if required:
            fix = "use a machine where nvidia-smi lists a GPU; in a workflow, correct `gpu-runner`"
            yield Check("gpu-test", Status.ERROR, "the test needs a GPU, but none is visible", fix)
        else:
            yield Check("gpu-test", Status.NOTE, "the test cannot run, because no GPU is visible")
        return

    for index, gpu in enumerate(one_per_capability(devices.gpus)):
        check = _check_gpu(job, job.cuda, gpu, devices.driver)
        # Only the first GPU has to work, because a test uses that one unless it chooses another.
        yield check if required and index == 0 else check.at_most_warning()


def _check_gpu(job: Job, cuda: CudaVersion, gpu: Gpu, driver: Version) -> Check:
    has_cubin = any(arch.cubin_runs_on(gpu.capability) for arch in job.archs.cubin)
    has_ptx = any(arch.ptx_runs_on(gpu.capability) for arch in job.archs.ptx)
    if not has_cubin and not has_ptx:
        message = f"nothing in {job.archs} runs on {gpu}"
        return Check("gpu-test", Status.ERROR, message, f"add {gpu.capability} to `archs`")

    needs = [cuda_major_need(cuda.major, "it is built with"), *_library_driver_needs(job, cuda)]
    if not has_cubin and cuda in TOOLKITS:
        needs.append(ptx_need(TOOLKITS[cuda].ptx_isa))
    need = max(needs)
    if need.is_met_by(driver) is False:
        message = (
            f"the wheel needs driver {need}, because {need.cause}; you have {format_driver(driver)}"
        )
        return Check("gpu-test", Status.ERROR, message, "update the NVIDIA driver")

    message = f"its cubins run on {gpu}" if has_cubin else f"its PTX runs on {gpu}"
    return Check("gpu-test", Status.OK, message)


def _library_driver_needs(job: Job, cuda: CudaVersion) -> Iterator[DriverNeed]:
    """List the driver needs of the `cuda-libs` that need more than their CUDA version does."""
    for text in job.settings.cuda_libs:
        requirement = Requirement(expand_placeholders(text, job))
        library = NVIDIA_LIBRARIES.get(requirement.name.lower())
        package_name = library.package(cuda.major) if library else requirement.name
        if package_name not in PACKAGE_FLOORS:
            continue
        since_version, driver = PACKAGE_FLOORS[package_name]
        if _requires_at_least(requirement, since_version):
            yield DriverNeed(driver, False, f"it links {requirement}")


def _requires_at_least(requirement: Requirement, version: Version) -> bool:
    for specifier in requirement.specifier:
        if specifier.operator in _LOWER_BOUND_OPERATORS:
            lower_bound = Version(specifier.version.removesuffix(".*"))
            if lower_bound >= version:
                return True
    return False
