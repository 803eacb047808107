"""Notice that a project has configured itself without CUDA, before it compiles for an hour."""

from __future__ import annotations

import json
import re
import shutil
from pathlib import Path

from .setuptools_plugin import SETTINGS_FILE, NoCuda

# Any of these in the generated build files means that GPU code may be built. `-stamp/` is a sign of
# CMake's ExternalProject, which configures its projects later.
_MAY_BUILD_KERNELS = re.compile(rb"nvcc|\.(cu|cubin|fatbin|ptx)\b|-stamp/")
# A custom command that starts a script or another build could run nvcc without naming it.
_RUNS_ANOTHER_BUILD = re.compile(
    rb"(?m)^(\t|\s+(COMMAND|POST_BUILD|PRE_LINK) = ).*"
    rb"(\b(g?make|cargo|bazel|bash|sh|python[0-9.]*)( |$)|\$\(MAKE\)|--build\b|\.(sh|py)\b)"
)
_NATIVE_BACKEND = re.compile(
    r"build-backend\s*=\s*[\"'](scikit_build_core\.build|mesonpy|py_build_cmake)"
)
_BACKEND_MAY_COMPILE = re.compile(r"\.cu\b|CUDAExtension|nvcc|skbuild|cmdclass|\.hooks\.")


def check_backend_build(folder: Path, package: Path, results: Path) -> None:
    """Check the CMake or meson build in which the project's backend runs a compiler."""
    tree = find_build_tree(folder)
    if tree:
        # A setup.py that runs CMake can also compile kernels by itself.
        is_whole_build = bool(_NATIVE_BACKEND.search(_read(package / "pyproject.toml")))
        _report_if_no_kernels(tree, is_whole_build, results)


def check_cmake_block(tree: Path, package: Path, results: Path) -> None:
    """Check the build tree of the recipe's `cmake` block. The backend runs after that block."""
    text = _read(package / "setup.py") + _read(package / "pyproject.toml")
    backend_may_compile = _BACKEND_MAY_COMPILE.search(text) or _NATIVE_BACKEND.search(text)
    _report_if_no_kernels(tree, not backend_may_compile, results)


def install_setuptools_plugin(site_packages: Path, package: Path, results: Path) -> None:
    """Make setuptools call `setuptools_plugin.check_extensions` with each project's extensions.

    The plugin stays outside site-packages, so that it is not taken for a build requirement.
    """
    folder = site_packages.parent / "pipeline-plugin"
    info = folder / "pipeline_setuptools_plugin-0.dist-info"
    info.mkdir(parents=True, exist_ok=True)
    module = Path(__file__).with_name("setuptools_plugin.py")
    shutil.copyfile(module, folder / "_pipeline_setuptools_plugin.py")
    files = {
        info / "METADATA": "Metadata-Version: 2.1\nName: pipeline-setuptools-plugin\nVersion: 0\n",
        info / "entry_points.txt": "[setuptools.finalize_distribution_options]\n"
        "pipeline = _pipeline_setuptools_plugin:check_extensions\n",
        folder / SETTINGS_FILE: f"{package}\n{results}",
        site_packages / "pipeline-plugin.pth": f"{folder}\n",
    }
    for path, text in files.items():
        path.write_text(text, encoding="utf-8")


def find_build_tree(folder: Path) -> Path | None:
    """Return the outermost build tree around `folder`. An inner one builds only a dependency."""
    for parent in reversed([folder, *folder.parents]):
        if (parent / "CMakeFiles").is_dir() or (parent / "meson-private").is_dir():
            return parent
    return None


def _build_files(tree: Path) -> list[Path]:
    files = [tree / "build.ninja", tree / "CMakeFiles" / "rules.ninja"]
    if not files[0].exists():
        targets = _read(tree / "CMakeFiles" / "TargetDirectories.txt").splitlines()
        files = [Path(target, "build.make") for target in targets]
    return [path for path in files if path.is_file()]


def _report_if_no_kernels(tree: Path, is_whole_build: bool, results: Path) -> None:
    texts = [path.read_bytes() for path in _build_files(tree)]
    if not texts:
        return  # It is still configuring, or uses a generator that we cannot read.
    if any(_MAY_BUILD_KERNELS.search(_without_comments(text)) for text in texts):
        return
    runs_another_build = any(_RUNS_ANOTHER_BUILD.search(text) for text in texts)
    NoCuda(_describe(tree), is_whole_build and not runs_another_build).write(results)


def _without_comments(text: bytes) -> bytes:
    # The rule that reruns CMake lists every file that CMake read, including FindCUDA's scripts.
    return re.sub(rb"(?m)^#.*|^build .*(RERUN_CMAKE|\.cmake.*: phony).*", b"", text)


def _describe(tree: Path) -> str:
    if (tree / "meson-private").is_dir():
        tool = "meson"
        options = json.loads(_read(tree / "meson-info" / "intro-buildoptions.json") or "[]")
        off = [option["name"] for option in options if option["value"] in (False, "disabled")]
        switches = [name for name in off if re.search("(?i)(cuda|gpu)$", name)]
    else:
        tool = "CMake"
        cache = _read(tree / "CMakeCache.txt")
        switches = re.findall(r"(?im)^((?!CMAKE_)\w*CUDA):BOOL=(?:OFF|FALSE|NO|0)$", cache)
    description = f"{tool} has configured the project, and no target compiles CUDA"
    if switches:
        description += f"; these options are off: {', '.join(switches)}"
    return description


def _read(path: Path) -> str:
    return path.read_text(encoding="utf-8", errors="replace") if path.is_file() else ""
