"""Check the CUDA toolkit, the C++ compiler and the headers that are installed on a machine.

No problem here is an error. Most affect only manual builds, which are run without `pipeline`.
"""

from collections.abc import Iterator

from packaging.version import Version

from pipeline.cuda.drivers import cuda_major_need, format_driver, is_new_enough
from pipeline.cuda.toolkits import TOOLKITS, CudaVersion
from pipeline.doctor.check import Check, Status
from pipeline.doctor.facts import LIBRARY_HEADERS, Facts


def check_toolkit(facts: Facts) -> Iterator[Check]:
    toolkit = facts.toolkit
    if not toolkit:
        yield Check("toolkit", Status.NOTE, "not installed; `pipeline build` downloads its own")
        return
    if not toolkit.cuda:
        fix = _manual_build_fix("set CUDA_HOME to a complete toolkit")
        yield Check("toolkit", Status.WARNING, f"{toolkit.home} has no bin/nvcc that runs", fix)
        return

    yield Check("toolkit", Status.OK, f"CUDA {toolkit.version} in {toolkit.home}")
    if toolkit.missing_files:
        missing = " and ".join(toolkit.missing_files)
        message = (
            f"the toolkit lacks {missing}, so CMake does not find CUDA, "
            "and a project with a CPU fallback is built without GPU code"
        )
        fix = _manual_build_fix("install the complete toolkit")
        yield Check("toolkit", Status.WARNING, message, fix)
    if facts.devices.driver:
        yield from _check_toolkit_against_driver(toolkit.cuda, facts.devices.driver)


def _check_toolkit_against_driver(cuda: CudaVersion, driver: Version) -> Iterator[Check]:
    need = cuda_major_need(cuda.major, "code from")
    if need.is_met_by(driver) is False:
        message = f"code from this toolkit needs driver {need}, so it will not run here"
        fix = "update the driver, or use an older toolkit"
        yield Check("toolkit", Status.WARNING, message, fix)
    elif cuda in TOOLKITS and not is_new_enough(driver, TOOLKITS[cuda].driver):
        ptx_driver = format_driver(TOOLKITS[cuda].driver)
        message = f"this toolkit's PTX needs driver {ptx_driver}, so only its cubins run here"
        yield Check("toolkit", Status.WARNING, message, "build for this GPU, or update the driver")


def check_compiler(facts: Facts) -> Iterator[Check]:
    compiler = facts.compiler
    if not compiler:
        command = facts.variables.get("CXX") or "c++"
        fix = missing_compiler_fix(facts)
        yield Check("compiler", Status.WARNING, f"{command} does not run", fix)
        return

    yield Check("compiler", Status.OK, f"{compiler} ({compiler.command})")
    newest_gcc = facts.toolkit.newest_gcc if facts.toolkit else None
    if newest_gcc and compiler.family == "GCC" and compiler.version[0] > newest_gcc:
        fix = _manual_build_fix(f"set CC=gcc-{newest_gcc} CXX=g++-{newest_gcc}")
        yield Check("compiler", Status.WARNING, f"the toolkit takes GCC up to {newest_gcc}", fix)


def missing_compiler_fix(facts: Facts) -> str:
    if facts.environment.target.system == "Darwin":
        return "xcode-select --install"
    return "install g++"


def check_headers(facts: Facts) -> Iterator[Check]:
    available = []
    if facts.has_python_headers:
        available.append("Python.h")
    else:
        message = f"{facts.environment.include} has no Python.h"
        yield Check("headers", Status.WARNING, message, _manual_build_fix("install python3-dev"))

    not_installed = []
    if facts.compiler:
        for library, header in LIBRARY_HEADERS.items():
            if header in facts.compiler.headers:
                available.append(header)
            elif library in facts.pip_headers or library in facts.system_libraries:
                yield _explain_missing_header(library, header, facts)
            elif facts.is_linux:
                not_installed.append(header)

    if available:
        yield Check("headers", Status.OK, ", ".join(available))
    if not_installed:
        message = f"no {' or '.join(not_installed)}; a recipe can download them with `cuda-libs`"
        yield Check("headers", Status.NOTE, message)


def _explain_missing_header(library: str, header: str, facts: Facts) -> Check:
    """Say why the compiler does not find the header of a library that is installed."""
    recipe_fix = f"in a recipe, add {library} to `cuda-libs`"
    if library in facts.pip_headers:
        message = f"{header} is in {facts.pip_headers[library]}, where the compiler does not look"
        fix = f"for manual builds, add that folder to CPLUS_INCLUDE_PATH; {recipe_fix}"
        return Check("headers", Status.NOTE, message, fix)
    message = (
        f"lib{library} is installed without {header}, so CMake may silently turn {library} off"
    )
    return Check("headers", Status.WARNING, message, f"install its -dev package; {recipe_fix}")


def _manual_build_fix(step: str) -> str:
    return f"for manual builds, {step}; `pipeline build` downloads its own"
