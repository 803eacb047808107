"""Checks of a machine: its GPUs, toolchain, engines and room."""

from collections.abc import Iterator

from pipeline.cuda.drivers import major_need, meets, spell_driver
from pipeline.cuda.toolkits import TOOLKITS
from pipeline.doctor.check import Check, gigabytes
from pipeline.doctor.facts import HEADERS, Facts

_TIGHT_DISK = 10 * 10**9
_TIGHT_MEMORY = 4 * 10**9
_BY_HAND = "`pipeline build` fetches its own"


def check_machine(facts: Facts) -> Iterator[Check]:
    yield from _system(facts)
    if facts.environment.target.system == "Linux":
        yield from (*_gpus(facts), *_driver(facts), *_toolkit(facts))
    yield from (*_compiler(facts), *_headers(facts), *_engines(facts), *_room(facts))
    yield from _variables(facts)


def _system(facts: Facts) -> Iterator[Check]:
    environment, target = facts.environment, facts.environment.target
    linux = target.system == "Linux"
    libc = f", glibc {target.system_version}" if linux and target.system_version else ""
    yield Check("system", "ok", f"{target.platform}{libc} ({facts.os})")
    if linux and not target.system_version:
        fix = "use a distribution that has it, such as Debian or Ubuntu"
        yield Check("system", "warning", "CUDA and manylinux wheels need glibc", fix)
    python = f"{target.python}{'t' if target.free_threaded else ''}"
    yield Check("python", "ok", f"{python} at {environment.interpreter}")


def _gpus(facts: Facts) -> Iterator[Check]:
    devices = facts.devices
    if devices.fault:
        fix = "reboot if the driver was updated, else install it again; a sandbox may also block it"
        yield Check("gpu", "error", devices.fault, fix)
    elif devices.gpus:
        names = [str(gpu) for gpu in devices.gpus]
        counted = (f"{names.count(n)} x {n}".removeprefix("1 x ") for n in dict.fromkeys(names))
        yield Check("gpu", "ok", ", ".join(counted))
    elif devices.hidden:
        message = f"CUDA_VISIBLE_DEVICES hides {', '.join(map(str, devices.hidden))}"
        yield Check("gpu", "warning", message, "unset it, or name a GPU in it")
    else:
        fix = "install its driver; a container needs --gpus all, and a sandbox may hide it"
        yield Check(
            "gpu", "note", "none is visible, and building needs none", f"if you have one, {fix}"
        )


def _driver(facts: Facts) -> Iterator[Check]:
    if driver := facts.devices.driver:
        known = [cuda for cuda, release in TOOLKITS.items() if meets(driver, release.driver)]
        reach = f"compiles the PTX of CUDA up to {max(known)}" if known else "predates CUDA 11.8"
        yield Check("driver", "ok", f"{spell_driver(driver)}, which {reach}")


def _toolkit(facts: Facts) -> Iterator[Check]:
    if not (toolkit := facts.toolkit):
        yield Check("toolkit", "note", f"none is installed; {_BY_HAND}")
        return
    if not (cuda := toolkit.cuda):
        fix = f"point CUDA_HOME at a whole toolkit, for builds by hand; {_BY_HAND}"
        yield Check("toolkit", "warning", f"{toolkit.home} has no bin/nvcc that runs", fix)
        return
    yield Check("toolkit", "ok", f"CUDA {toolkit.version} in {toolkit.home}")
    if toolkit.lacks:
        yield Check(
            "toolkit",
            "warning",
            f"it lacks {' and '.join(toolkit.lacks)}, so CMake finds no CUDA, "
            "and a project with a CPU fallback builds with no GPU code",
            f"install the whole toolkit, for builds by hand; {_BY_HAND}",
        )
    if not (driver := facts.devices.driver):
        return
    if (need := major_need(cuda.major, "code from")).met_by(driver) is False:
        message = f"what it builds needs driver {need}, so will not run here"
        yield Check("toolkit", "warning", message, "update the driver, or use an older toolkit")
    elif cuda in TOOLKITS and not meets(driver, TOOLKITS[cuda].driver):
        message = (
            f"its PTX needs driver {spell_driver(TOOLKITS[cuda].driver)}; only cubins run here"
        )
        yield Check("toolkit", "warning", message, "build for this GPU, or update the driver")


def _compiler(facts: Facts) -> Iterator[Check]:
    if not (compiler := facts.compiler):
        name = facts.variables.get("CXX") or "c++"
        yield Check("compiler", "warning", f"{name} does not run", install_compiler(facts))
        return
    yield Check("compiler", "ok", f"{compiler} ({compiler.command})")
    newest = facts.toolkit and facts.toolkit.newest_gcc
    if newest and compiler.family == "GCC" and compiler.version[0] > newest:
        fix = f"for builds by hand set CC=gcc-{newest} CXX=g++-{newest}; {_BY_HAND}"
        yield Check("compiler", "warning", f"the toolkit takes GCC up to {newest}", fix)


def install_compiler(facts: Facts) -> str:
    return (
        "xcode-select --install" if facts.environment.target.system == "Darwin" else "install g++"
    )


def _headers(facts: Facts) -> Iterator[Check]:
    found = ["Python.h"] if facts.python_headers else []
    if not facts.python_headers:
        fix = f"install python3-dev, for builds by hand; {_BY_HAND}"
        yield Check("headers", "warning", f"{facts.environment.include} has no Python.h", fix)
    absent = []
    for library, header in HEADERS.items() if facts.compiler else ():
        recipe = f"in a recipe, add {library} to `cuda-libs`"
        if facts.compiler and header in facts.compiler.headers:
            found.append(header)
        elif folder := facts.pip_headers.get(library):
            message = f"{header} is in {folder}, where the compiler does not look"
            fix = f"for builds by hand add that folder to CPLUS_INCLUDE_PATH; {recipe}"
            yield Check("headers", "note", message, fix)
        elif library in facts.system_libraries:
            message = (
                f"lib{library} is installed without {header}: CMake may turn it off in silence"
            )
            yield Check("headers", "warning", message, f"install its -dev package; {recipe}")
        elif facts.environment.target.system == "Linux":
            absent.append(header)
    if found:
        yield Check("headers", "ok", ", ".join(found))
    if absent:
        yield Check(
            "headers", "note", f"no {' or '.join(absent)}; a recipe's `cuda-libs` fetches them"
        )


def _engines(facts: Facts) -> Iterator[Check]:
    for engine in facts.engines:
        if engine.version:
            yield Check("engine", "ok", f"{engine.name} {engine.version}")
        else:
            yield Check("engine", "note", f"{engine.name} does not answer: {engine.fault}")
    if not any(engine.version for engine in facts.engines):
        yield Check("engine", "ok", "host, which builds on this machine")


def _room(facts: Facts) -> Iterator[Check]:
    emulated = "; no bfloat16 instructions, so oneDNN emulates it" if facts.bf16 is False else ""
    yield Check("cpu", "ok", f"{facts.cores} core{'s' * (facts.cores != 1)}{emulated}")
    if facts.memory < _TIGHT_MEMORY:
        message = f"{gigabytes(facts.memory)}; one large CUDA file can take 3 GB to compile"
        yield Check("memory", "warning", message, "add memory or swap, if a compiler is killed")
    else:
        yield Check("memory", "ok", gigabytes(facts.memory))
    for disk in facts.disks:
        message = f"{gigabytes(disk.free)} free in the {disk.purpose} folder, {disk.folder}"
        if not disk.writable:
            message = f"the {disk.purpose} folder, {disk.folder}, cannot be written"
        if not disk.writable or disk.free < _TIGHT_DISK:
            yield Check("disk", "warning", message, more_disk(disk.purpose))
        else:
            yield Check("disk", "ok", message)


def more_disk(purpose: str) -> str:
    variable = "PIPELINE_CACHE_DIR" if purpose == "cache" else "TMPDIR"
    return f"set {variable} to a folder of yours that has room, or free some space"


def _variables(facts: Facts) -> Iterator[Check]:
    for name, value in facts.variables.items():
        turned_on = name.endswith("_USE_CCACHE") and value.lower() in ("1", "on", "true", "yes")
        words = [word.rpartition("/")[2] for word in value.replace(";", " ").split()]
        if turned_on or ("CUDA" in name and "HOST" not in name and "ccache" in words):
            message = f"{name} puts ccache around nvcc, where it can return stale kernels"
            yield Check(
                "variables", "warning", message, "unset it; builds have a cache of their own"
            )
        stubs = [each for each in value.split(":") if each.rstrip("/").endswith("/stubs")]
        if name == "LD_LIBRARY_PATH" and stubs:
            message = f"{name} has {stubs[0]}: a program that loads that libcuda finds no GPU"
            yield Check("variables", "warning", message, "move it to LIBRARY_PATH")
