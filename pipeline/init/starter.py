"""From a survey to the text of a first recipe."""

import re
from collections.abc import Iterator

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from pipeline.cuda.torch import TORCH_RELEASES
from pipeline.errors import UsageError
from pipeline.init.survey import Survey
from pipeline.workflow.text import Inline, one_line
from pipeline.workflow.tool import TEMPLATE

_PYTHONS = ("3.10", "3.11", "3.12", "3.13", "3.14")
_NEWER_PYTHONS = ("3.15", "3.16")
_LAST_CXX17_TORCH = Version("2.12")
# What setup.py commonly imports without declaring it. No other import's package is guessed.
_SETUP_PACKAGES = {"cffi", "Cython", "nanobind", "numpy", "packaging", "psutil", "pybind11"}


def recipe_name(survey: Survey) -> str:
    return "-".join(re.findall("[a-z0-9]+", survey.metadata.name.lower())) or "wheels"


def choose_torch(survey: Survey) -> str | None:
    """The newest release that the project takes, of those whose builds are known."""
    if not survey.torch:
        return None
    metadata = survey.metadata
    wanted = SpecifierSet()
    for each in metadata.build_requires + metadata.requires:
        applies = not each.marker or each.marker.evaluate({"sys_platform": "linux"})
        if canonicalize_name(each.name) == "torch" and applies:
            # A label such as +cu128 is the recipe's to choose.
            wanted &= re.sub(r"\+[\w.]+", "", str(each.specifier))
    known = [name for name, release in TORCH_RELEASES.items() if release.cuda]
    fitting = [name for name in known if _takes(wanted, name)]
    if not fitting:
        message = f"the project needs torch{wanted}, and only {known[0]} to {known[-1]} are known"
        raise UsageError(message, "widen that requirement, or write the recipe by hand")
    if survey.cxx17:
        fitting = [name for name in fitting if Version(name) <= _LAST_CXX17_TORCH] or fitting
    pins = [pin.version for pin in wanted if pin.operator == "==" and "*" not in pin.version]
    return ".".join(map(str, (*Version(pins[0]).release, 0, 0)[:3])) if pins else fitting[-1]


def choose_pythons(survey: Survey, torch: str | None) -> list[str]:
    """Those that the project takes; only those that it lists, if it lists any."""
    metadata = survey.metadata
    offered = TORCH_RELEASES[_minor(torch)].pythons if torch else _PYTHONS + _NEWER_PYTHONS
    taken = [
        python
        for python in _PYTHONS + _NEWER_PYTHONS
        if python in offered and _takes(metadata.requires_python, python)
    ]
    if not taken:
        raise UsageError(
            f"the project needs Python {metadata.requires_python}, which is not built for",
            "wheels are built for 3.10 and newer"
            + f", as far as torch {torch} has them" * bool(torch),
        )
    listed = [
        each
        for each in taken
        if f"Programming Language :: Python :: {each}" in metadata.classifiers
    ]
    return listed or [each for each in taken if each in _PYTHONS] or taken[:1]


def _takes(wanted: SpecifierSet, minor: str) -> bool:
    return any(f"{minor}.{patch}" in wanted for patch in range(30))


def _minor(version: str) -> str:
    return ".".join(version.split(".")[:2])


def recipe_text(survey: Survey, name: str, tool: str | None) -> str:
    return "".join(f"{line}\n" for line in _lines(survey, name, tool))


def _lines(survey: Survey, name: str, tool: str | None) -> Iterator[str]:
    torch = choose_torch(survey)
    yield f"# Try it with: pipeline build matrix/{name}.yml"
    yield "# After each change, run: pipeline gen-matrix"
    yield f"name: {one_line(name)}"
    yield "# Where the workflow installs pipeline from."
    yield f"tool: {one_line(tool)}" if tool else f"# tool: {TEMPLATE}"
    yield "source: ."
    if survey.package_dir.parts:
        yield f"package-dir: {one_line(str(survey.package_dir))}"
    yield f"python: {one_line(Inline(choose_pythons(survey, torch)))}"
    if torch:
        yield f'torch: ["{torch}"] # an extension is bound to one; each gets its own wheels'
    declared = {canonicalize_name(each.name) for each in survey.metadata.build_requires}
    imported = sorted(survey.metadata.setup_imports & _SETUP_PACKAGES)
    if missing := [each for each in imported if canonicalize_name(each) not in declared]:
        yield f"build-requires: {one_line(Inline(missing))} # setup.py imports these"
    # An extension's libraries are found only once torch has loaded them.
    test = f'python -c "import {"torch, " * bool(torch)}{survey.module or "MODULE"}"'
    yield f"test: {test}" if survey.module else f"# test: {test}"

    yield ""
    yield "flavors:"
    if survey.cuda:
        yield from _cuda_flavor(survey, torch)
        yield "  # If the project also builds without CUDA:"
    yield "  # linux-cpu: {}" if survey.cuda else "  linux-cpu: {}"
    yield "  # macos: {}"

    yield ""
    yield "release:"
    if survey.has_site:
        yield "  pages: false # the index would replace this repository's own Pages site"
    else:
        yield "  pages: true # a pip index; in Settings > Pages, set the source to GitHub Actions"
    yield "  attest: true # a private repository needs GitHub Enterprise Cloud for this"
    if survey.branch != "main":
        yield "workflow:"
        yield f"  branches: {one_line(Inline([survey.branch]))}"


def _cuda_flavor(survey: Survey, torch: str | None) -> Iterator[str]:
    yield "  linux-cuda:"
    if torch:
        yield f'    cuda: "{TORCH_RELEASES[_minor(torch)].pypi_cuda}" # that of PyPI\'s torch'
    else:
        yield '    cuda: "13.0" # fetched for the build; nothing needs to be installed'
    # With torch, NVIDIA's libraries come from torch's own requirements.
    if survey.cuda_libs and not torch:
        yield f"    cuda-libs: {one_line(Inline(survey.cuda_libs))}"
    yield '    # archs: "8.0;8.6;8.9;9.0;10.0;12.0+PTX" # the default: A100 to Blackwell'
    yield "    # machine: [x86_64, aarch64]"
    yield "    # gpu-runner: [self-hosted, linux, x64, blackwell]"
    yield "    # gpu-test: python -m pytest tests"
