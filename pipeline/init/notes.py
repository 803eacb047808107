"""Tell the user what `init` chose, and what it could not put right."""

import ast
import re
from collections.abc import Iterator

from pipeline.init.project import Project
from pipeline.init.switch_text import can_pass
from pipeline.init.versions import choose_torch


def explain_choices(project: Project) -> Iterator[str]:
    """Yield a sentence for each choice that a user may not expect."""
    build = project.build
    torch = choose_torch(project)
    if torch and torch.why_older:
        yield torch.why_older
    for switch in build.common_switches:
        yield f"The recipe sets {switch}, which {switch.effect}."
    if project.uses_cuda:
        for switch in build.cuda_switches:
            yield f"The recipe sets {switch}, which {switch.effect}."
        if build.other_cuda_switches:
            others = ", ".join(map(str, build.other_cuda_switches))
            yield f"These also seem to turn CUDA on, and are comments in the recipe: {others}."
        if build.sets_own_archs:
            yield "The recipe sets force-archs, because the project chooses its own GPU archs."
    if build.downloads:
        yield "CMake downloads files while it configures this project, so builds need the internet."


def project_warnings(project: Project) -> Iterator[str]:
    build = project.build
    if not project.has_native_sources:
        yield "found no source files to compile; the gate refuses a wheel with no binary"
    elif _compiles_nothing(project):
        yield "setup.py seems to compile nothing; the gate refuses a wheel with no binary"
    switches = build.common_switches + build.cuda_switches
    flags = [f"-D{switch}" for switch in switches if not can_pass(switch, project.metadata)]
    if flags:
        yield (
            f"CMake needs {' '.join(flags)}. The recipe puts that in CMAKE_ARGS, but the project "
            "does not seem to read that variable. Make it add $CMAKE_ARGS to its cmake command"
        )
    if build.needs_gpu and project.uses_cuda:
        yield (
            "setup.py asks torch.cuda for a GPU, and seems to have no switch to compile without "
            "one. Build on a machine with a GPU, or remove that check. If the source is not "
            "yours, use the recipe's `patches`"
        )


def _compiles_nothing(project: Project) -> bool:
    """Return whether the package only ships its sources, as one that compiles at run time does."""
    metadata = project.metadata
    code = ast.unparse(metadata.setup_py.tree)
    if metadata.backend != "setuptools" or not code or project.build.entered_folders:
        return False
    builds = r"Extension|ext.modules|cmdclass|cffi_modules|subprocess|os\.system|skbuild"
    return not re.search(builds, code + str(metadata.tool))
