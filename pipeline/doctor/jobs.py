"""Checks of a machine against a recipe's job. What a build fetches by itself is never a fault."""

from collections.abc import Iterator
from dataclasses import replace

from packaging.requirements import Requirement
from packaging.version import Version

from pipeline.cuda.drivers import PACKAGE_FLOORS, Need, major_need, ptx_need, spell_driver
from pipeline.cuda.libraries import NVIDIA_LIBRARIES
from pipeline.cuda.toolkits import TOOLKITS, CudaVersion
from pipeline.doctor.check import Check, Status, gigabytes
from pipeline.doctor.facts import Facts
from pipeline.doctor.machine import install_compiler, more_disk
from pipeline.machine.gpus import Gpu, distinct
from pipeline.plan.axes import Flavor
from pipeline.plan.job import Job, Plan
from pipeline.plan.placeholders import expand

_LEAST_MEMORY = 10**9


def check_plan(plan: Plan, facts: Facts, engine: str, gpu_test: bool) -> Iterator[Check]:
    """`gpu_test` demands that the jobs' wheels run on this machine's GPUs."""
    target = facts.environment.target
    ours = [job for job in plan.jobs if job.runs_on(target.system, target.machine)]
    for job in plan.jobs:
        if job not in ours:
            message = (
                f"it is for {'macOS' if job.flavor is Flavor.MACOS else 'Linux'} {job.machine}"
            )
            if ours:
                yield Check("machine", "note", message, job=job.id)
            else:
                fix = (
                    "run it on a machine of that kind; in a workflow, correct the recipe's `runner`"
                )
                yield Check(
                    "machine", "error", f"{message}; this is {target.platform}", fix, job.id
                )
            continue
        # A runner that only tests needs nothing that builds.
        builds = not gpu_test or job.gpu_runner in (None, job.runner)
        found = [*_build(plan, job, facts, engine)] if builds else []
        if gpu_test or job.settings.gpu_test:
            found += _gpu_test(job, facts, demanded=gpu_test)
        yield from (replace(check, job=job.id) for check in found)


def _build(plan: Plan, job: Job, facts: Facts, engine: str) -> Iterator[Check]:
    answering = next((each.name for each in facts.engines if each.version), "host")
    uses_ours = job.flavor is Flavor.MACOS or job.uses_installed_torch
    chosen = "host" if uses_ours else answering
    found = [*_room(job, facts), *_cuda_home(job, facts), *_installed_torch(job, facts)]
    if uses_ours and engine not in ("auto", "host"):
        found.append(Check("engine", "error", "no container can build it", "give --engine host"))
    elif engine not in ("auto", chosen):
        fix = f"start {engine} and let this user reach it, or give --engine host"
        found.append(Check("engine", "error", f"{engine} does not answer", fix))
    elif chosen == "host":
        found += _host(job, facts)
    if plan.recipe.source.git and not facts.git:
        found.append(Check("git", "error", "the source is a git repository", "install git"))
    yield from found
    if not any(check.status == "error" for check in found):
        toolkit = (
            f", with a fetched CUDA {job.cuda}" if job.cuda and not job.settings.cuda_home else ""
        )
        yield Check("build", "ok", f"this machine can build it: engine {chosen}{toolkit}")


def _host(job: Job, facts: Facts) -> Iterator[Check]:
    target = facts.environment.target
    if target.system == "Linux" and not target.system_version:
        yield Check("system", "error", "a host build needs glibc", "use a container engine")
    if not facts.compiler and not (job.settings.host_compiler and target.system == "Linux"):
        fix = install_compiler(facts)
        fix += ", or set `host-compiler: gcc-13`" if target.system == "Linux" else ""
        # A hook may be what installs one.
        status: Status = "warning" if job.settings.before_all else "error"
        yield Check("compiler", status, "a host build needs a C++ compiler", fix)


def _room(job: Job, facts: Facts) -> Iterator[Check]:
    """Floors below which even a small project fails; a large one needs far more."""
    fetches_torch = job.torch and not job.uses_installed_torch
    least = 10**9 * (6 if job.cuda and fetches_torch else 2 if job.cuda else 1)
    for disk in facts.disks:
        need = least if disk.purpose == "cache" else 10**9
        if not disk.writable:
            message = f"{disk.folder} cannot be written"
            yield Check("disk", "error", message, more_disk(disk.purpose))
        elif disk.free < need:
            message = (
                f"it needs {gigabytes(need)} in {disk.folder}, which has {gigabytes(disk.free)}"
            )
            yield Check("disk", "error", message, more_disk(disk.purpose))
    if facts.memory < _LEAST_MEMORY:
        message = f"compiling needs {gigabytes(_LEAST_MEMORY)}; you have {gigabytes(facts.memory)}"
        yield Check("memory", "error", message, "raise the machine's or the container's limit")


def _cuda_home(job: Job, facts: Facts) -> Iterator[Check]:
    if not (job.cuda and job.settings.cuda_home):
        return
    toolkit = facts.named_toolkits[job.settings.cuda_home]
    fix = f"point `cuda-home` at a whole CUDA {job.cuda}, or remove the key to have one fetched"
    if not toolkit.cuda:
        yield Check("toolkit", "error", f"{toolkit.home} has no bin/nvcc that runs", fix)
    elif toolkit.cuda != job.cuda:
        yield Check("toolkit", "error", f"{toolkit.home} holds CUDA {toolkit.version}", fix)
    elif toolkit.lacks:
        yield Check("toolkit", "error", f"{toolkit.home} lacks {' and '.join(toolkit.lacks)}", fix)


def _installed_torch(job: Job, facts: Facts) -> Iterator[Check]:
    if not job.uses_installed_torch:
        return
    torch, interpreter = facts.environment.target.torch, facts.environment.interpreter
    if not torch:
        fix = "give --python the environment that has it"
        yield Check("torch", "error", f"`torch: installed`, and {interpreter} has no torch", fix)
    elif job.cuda and (not torch.cuda or torch.cuda.major != job.cuda.major):
        fix = f"set `cuda` to {torch.cuda}" if torch.cuda else "install a CUDA build of torch there"
        yield Check("torch", "error", f"it is for CUDA {job.cuda}, and torch is {torch}", fix)


def _gpu_test(job: Job, facts: Facts, demanded: bool) -> Iterator[Check]:
    if not job.cuda:
        return
    devices = facts.devices
    if not devices.gpus or not devices.driver:
        if demanded:
            fix = "run it where nvidia-smi lists a GPU; in a workflow, correct `gpu-runner`"
            yield Check("gpu-test", "error", "it needs a GPU, and none is visible", fix)
        else:
            yield Check("gpu-test", "note", "it cannot run here, since no GPU is visible")
        return
    # A test takes the first GPU, unless it chooses one.
    for index, gpu in enumerate(distinct(devices.gpus)):
        check = _runs_on(job, job.cuda, gpu, devices.driver)
        spared = check.status == "error" and (index or not demanded)
        yield replace(check, status="warning") if spared else check


def _runs_on(job: Job, cuda: CudaVersion, gpu: Gpu, driver: Version) -> Check:
    native = any(arch.cubin_runs_on(gpu.capability) for arch in job.archs.cubin)
    if not native and not any(arch.ptx_runs_on(gpu.capability) for arch in job.archs.ptx):
        message = f"nothing in {job.archs} runs on {gpu}"
        return Check("gpu-test", "error", message, f"add {gpu.capability} to `archs`")
    needs = [major_need(cuda.major, "it is built with"), *_library_needs(job, cuda)]
    if not native and cuda in TOOLKITS:
        needs.append(ptx_need(TOOLKITS[cuda].ptx_isa))
    if (need := max(needs)).met_by(driver) is False:
        message = f"it needs driver {need}, because {need.cause}; you have {spell_driver(driver)}"
        return Check("gpu-test", "error", message, "update the NVIDIA driver")
    return Check("gpu-test", "ok", f"its {'cubins run' if native else 'PTX runs'} on {gpu}")


def _library_needs(job: Job, cuda: CudaVersion) -> Iterator[Need]:
    for text in job.settings.cuda_libs:
        wanted = Requirement(expand(text, job))
        library = NVIDIA_LIBRARIES.get(wanted.name.lower())
        name = library.package(cuda.major) if library else wanted.name
        if name in PACKAGE_FLOORS:
            since, driver = PACKAGE_FLOORS[name]
            floors = (s for s in wanted.specifier if s.operator in (">=", ">", "==", "~="))
            if any(Version(each.version.removesuffix(".*")) >= since for each in floors):
                yield Need(driver, False, f"it links {wanted}")
