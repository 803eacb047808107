"""Looking through a project for what its recipe must say."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from packaging.utils import canonicalize_name

from pipeline.errors import UsageError
from pipeline.init.metadata import Metadata, is_project, read_metadata, read_text
from pipeline.process import try_capture
from pipeline.workflow.paths import WORKFLOWS

_BUILD_FILES = ("CMakeLists.txt", "meson.build", "setup.py", "pyproject.toml", "Makefile")
_NATIVE = (".c", ".cc", ".cpp", ".cxx", ".cu", ".cuh", ".h", ".hpp", ".pyx", ".rs", ".f90")
_NOT_THE_PRODUCT = {"build", "dist", "node_modules", "site-packages", "__pycache__"}
_NOT_THE_PRODUCT |= {"test", "tests", "doc", "docs", "example", "examples", "benchmarks"}
_VENDORED = {"third_party", "third-party", "3rdparty", "extern", "external", "vendor"}
_HEADERS = r"^\s*#\s*include\s*[<\"](cublas|cudnn|cufft|curand|cusolver|cusparse|nccl|nvjpeg|nvrtc)"
_USES_CUDA = r"(?:enable_language|project)\s*\((?:[^)]*[\s'])?cuda['\s)]|CUDAExtension|\bnvcc\b"
_EXTENSION = r"(?i)(?:python3?_add_library|bind(?:11)?_add_module|extension_module)\(\s*'?(\w+)"


@dataclass(frozen=True)
class Survey:
    root: Path
    """Where the recipe and the workflow go: GitHub reads workflows at a repository's top alone."""
    package_dir: PurePosixPath
    metadata: Metadata
    native: bool
    cuda: bool
    cuda_files: int
    cuda_libs: tuple[str, ...]
    torch: bool
    cxx17: bool
    """Whether its build files ask for C++17."""
    module: str | None
    branch: str
    has_site: bool
    """Whether something else already deploys to the repository's one Pages site."""


def survey(folder: Path) -> Survey:
    if not folder.is_dir():
        raise UsageError(f"{folder} is no folder", "give the folder of a Python project")
    folder = folder.resolve()
    package = _package(folder)
    # A project that merely lies inside some repository is no part of it.
    tracked = try_capture("git", "-C", package, "ls-files", "pyproject.toml", "setup.py")
    root = Path(
        (tracked and try_capture("git", "-C", folder, "rev-parse", "--show-toplevel")) or folder
    )
    metadata = read_metadata(package)
    files = list(_files(package))
    if package != root and _reaches_up(package, files):
        files = list(dict.fromkeys([*files, *_files(root)]))
    own = [path for path in files if not _VENDORED & set(path.relative_to(root).parts)]
    sources = [path for path in own if path.suffix in _NATIVE]
    cuda_files = sum(path.suffix == ".cu" for path in files)
    texts = (
        read_text(path) for path in own if path.name in _BUILD_FILES or path.suffix == ".cmake"
    )
    build = re.sub(r"(?m)^\s*#.*", "", "\n".join(texts))
    libraries = {name for path in sources for name in re.findall(_HEADERS, read_text(path), re.M)}
    return Survey(
        root=root,
        package_dir=PurePosixPath(package.relative_to(root)),
        metadata=metadata,
        native=any(path.suffix in _NATIVE for path in files),
        cuda=bool(cuda_files or libraries or re.search(_USES_CUDA, build, re.IGNORECASE)),
        cuda_files=cuda_files,
        cuda_libs=tuple(sorted(libraries)),
        torch="torch" in metadata.setup_imports
        or any(canonicalize_name(each.name) == "torch" for each in metadata.build_requires)
        or bool(re.search(r"find_package\s*\(\s*Torch\b", build)),
        cxx17=bool(re.search(r"c\+\+17|_STANDARD\s+17\b", build)),
        module=_module(package, metadata, build),
        branch=_branch(root),
        has_site=_has_site(root),
    )


def _package(folder: Path) -> Path:
    """The folder itself, or the one project just below it, as in a C++ library's python/."""
    if is_project(folder):
        return folder
    below = [path for path in sorted(folder.iterdir()) if _wanted(path) and is_project(path)]
    if len(below) == 1:
        return below[0]
    raise UsageError(
        f"{folder} has no setup.py, and no pyproject.toml that describes a package",
        f"name one of {', '.join(path.name for path in below)}"
        if below
        else "run this in a project that pip can build",
    )


def _wanted(folder: Path) -> bool:
    hidden = folder.name.startswith(".") or folder.name in _NOT_THE_PRODUCT
    marks = ("pyvenv.cfg", "conda-meta", "CMakeCache.txt")
    return folder.is_dir() and not hidden and not any(os.path.lexists(folder / m) for m in marks)


def _files(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if _wanted(Path(parent, name)))
        yield from (Path(parent, name) for name in sorted(names))


def _reaches_up(package: Path, files: list[Path]) -> bool:
    """Whether a package is built from sources above its folder, as a C++ library's bindings are."""
    build = "\n".join(read_text(package / name) for name in _BUILD_FILES)
    above = re.search(r"(?<!\.)\.\.(?!\.)|\.parent\.parent|\.parents\[1", build)
    return bool(above) or not any(path.suffix in _NATIVE for path in files)


def _module(package: Path, metadata: Metadata, build: str) -> str | None:
    """What to import, to show that an installed wheel loads."""
    found = [
        path.parent.name
        for place in (".", "src", "python")
        for path in sorted((package / place).glob("*/__init__.py"))
        if _wanted(path.parent) and path.parent.name != "tools"
    ]
    tops = [name.partition(".")[0] for name in metadata.extensions]
    if not found and not tops:
        # With no package to go into, these can only be installed at the top.
        tops = [name for name in re.findall(_EXTENSION, build) if not name.startswith("_")]
    named = [
        name for name in found + tops if canonicalize_name(name) == canonicalize_name(metadata.name)
    ]
    choices = named or tops or (found if len(found) == 1 else [])
    return next(filter(str.isidentifier, choices), None)


def _branch(root: Path) -> str:
    remote = try_capture("git", "-C", root, "symbolic-ref", "--short", "refs/remotes/origin/HEAD")
    current = try_capture("git", "-C", root, "branch", "--show-current")
    if remote:
        return remote.removeprefix("origin/")
    return current if current in ("master", "trunk", "develop") else "main"


def _has_site(root: Path) -> bool:
    workflows = "\n".join(map(read_text, (root / WORKFLOWS).glob("*")))
    return bool(
        re.search("deploy-pages|gh-pages|gh-deploy|github-pages", workflows)
        or try_capture("git", "-C", root, "branch", "--all", "--list", "*gh-pages")
        or any((root / name).exists() for name in ("CNAME", "docs/CNAME", "docs/_config.yml"))
    )
