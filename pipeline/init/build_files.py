"""Read a project's build files, and choose the switches that its recipe sets."""

import ast
import re
from collections.abc import Sequence
from pathlib import Path

from pipeline.init.cmake.facts import read_cmake
from pipeline.init.meson import read_meson
from pipeline.init.metadata import Metadata, look_up
from pipeline.init.setup_switches import read_setup_switches
from pipeline.init.switches import ARCH_FLAG, DEFINE, TURNS_CUDA_ON, BuildFacts
from pipeline.init.text import read_text


def read_build(package: Path, root: Path, metadata: Metadata, files: Sequence[Path]) -> BuildFacts:
    facts = read_setup_switches(metadata.setup_py.tree)
    if metadata.backend == "meson-python":
        arguments = look_up(metadata.tool, "meson-python", "args", "setup")
        facts.add(read_meson(package, files, dict(DEFINE.findall(str(arguments)))))
    elif folder := _find_cmake_folder(package, root, metadata):
        cmake = read_cmake(folder, facts.cmake_defines | _cmake_defines(metadata))
        if facts.cuda_switches:
            # setup.py has its own switch, and sets CMake's option from it.
            cmake.cuda_switches = [
                switch for switch in cmake.cuda_switches if switch.effect != TURNS_CUDA_ON
            ]
            cmake.other_cuda_switches = []
        facts.add(cmake)
    elif re.search(r"'make\b", ast.unparse(metadata.setup_py.tree)):
        makefiles = [read_text(path) for path in files if path.name == "Makefile"]
        facts.sets_own_archs |= bool(ARCH_FLAG.search(re.sub(r"#.*", "", "\n".join(makefiles))))
    return facts


def _find_cmake_folder(package: Path, root: Path, metadata: Metadata) -> Path | None:
    """Return the folder that the build gives to CMake. Return None if it does not run CMake."""
    named = (
        look_up(metadata.tool, "scikit-build", "cmake", "source-dir")
        or look_up(metadata.tool, "py-build-cmake", "cmake", "source_path")
        or metadata.setup_py.arguments.get("cmake_source_dir")
    )
    if isinstance(named, str):
        return (package / named).resolve()
    # A CMakeLists.txt beside setup.py is often only for the project's C++ users.
    build_code = ast.unparse(metadata.setup_py.tree) + str(metadata.build_requires)
    if not re.search(r"(?i)cmake|skbuild|scikit.build", build_code + metadata.backend):
        return None
    for folder in (package, root, *sorted(package.iterdir())):
        if folder.is_dir() and (folder / "CMakeLists.txt").is_file():
            return folder
    return None


def _cmake_defines(metadata: Metadata) -> dict[str, str]:
    """Return the options that the project's packaging always passes to CMake."""
    defines = {}
    if metadata.backend == "scikit-build-core" or "skbuild" in metadata.setup_py.imports:
        defines = {"SKBUILD": "2", "SKBUILD_PROJECT_NAME": metadata.name}
    table = look_up(metadata.tool, "scikit-build", "cmake", "define") or look_up(
        metadata.tool, "py-build-cmake", "cmake", "options"
    )
    if isinstance(table, dict):
        for name, value in table.items():
            # A table means "from an environment variable, or else this default".
            defines[name] = str(value.get("default", "") if isinstance(value, dict) else value)
    arguments = look_up(metadata.tool, "scikit-build", "cmake", "args")
    defines.update(DEFINE.findall(str(arguments)))
    return defines
