"""Which requirements may supply a library. Their files are unseen, so this goes by names."""

import re

from pipeline.cuda.libraries import BROUGHT_BY, NVIDIA_LIBRARIES, NvidiaLibrary, cuda_majors
from pipeline.gate.subject import Subject, cuda_major_in
from pipeline.wheel.facts import Dependency

# Common requirements that bring no shared library for other packages, not even through their own.
_BRING_NOTHING = frozenset(
    """
    aiohttp astropy attrs cffi click cloudpickle colorama cython dill einops exceptiongroup filelock
    fsspec h5py importlib-metadata importlib-resources jinja2 joblib jsonschema matplotlib ml-dtypes
    msgpack networkx ninja numpy packaging pandas pillow platformdirs protobuf psutil pybind11
    pydantic pytest pyyaml regex requests rich safetensors scikit-learn scipy setuptools six sympy
    tabulate termcolor tomli tqdm typing-extensions wheel wrapt
    """.split()  # noqa: SIM905
)
_SAYS_NOTHING = re.compile(r"nvidia|python|core|cuda|cu(da)?\d+x?")


def resembles(name: str, package: str) -> bool:
    """Whether a library or a folder is named after a package, as libarrow.so is after pyarrow."""
    stem = _squeezed(re.sub(r"^lib|([-_.]?[0-9.]*)?\.(so|dylib).*", "", name.rpartition("/")[2]))
    words = [word for word in package.split("-") if not _SAYS_NOTHING.fullmatch(word)]
    words += [re.sub(r"^(lib|py)", "", word) for word in words]
    whole = _squeezed(package)
    return (len(stem) >= 4 and stem in whole) or any(
        len(word) >= 3 and stem.startswith(word) for word in words
    )


def likely_suppliers(subject: Subject, needed: str) -> list[Dependency]:
    """Those that are always installed come first."""
    found = (each for each in subject.wheel.metadata.dependencies if resembles(needed, each.name))
    return sorted(found, key=lambda each: each.extra)


def possible_suppliers(subject: Subject) -> list[str]:
    """List the requirements that could bring any library, themselves or through their own.

    That is all but those whose contents are known. Those named after a needed library come first.
    """
    known = {"torch", "cuda-toolkit", "cuda-pathfinder", *_BRING_NOTHING}
    known |= {each.package(major) for each in NVIDIA_LIBRARIES.values() for major in (11, 12, 13)}
    names = [name for name in subject.requires if name not in known]
    needed = {name for binary in subject.native for name in binary.needed}
    return sorted(names, key=lambda name: not any(resembles(each, name) for each in needed))


def cuda_packages(subject: Subject) -> list[str]:
    """The requirements that may hold the wheel's kernels, as libcuml-cu12 does for cuml-cu12."""
    names = possible_suppliers(subject)
    return [name for name in names if cuda_major_in(name) and not name.startswith("nvidia-")]


def nvidia_major(subject: Subject, library: NvidiaLibrary, needed: str) -> int:
    """The CUDA major version whose package is meant to supply it."""
    majors = cuda_majors(needed) or (11, 12, 13)
    if subject.cuda_major and (subject.cuda_major in majors or not cuda_majors(needed)):
        return subject.cuda_major
    return max(majors, key=lambda major: (declares(subject, library, major), major))


def declares(subject: Subject, library: NvidiaLibrary, major: int) -> bool:
    """Whether installing the wheel installs that library."""
    names = (library.name, *BROUGHT_BY.get(library.name, ()))
    if toolkit := subject.requires.get("cuda-toolkit"):
        versions = (f"{major}.{minor}.{patch}" for minor in range(10) for patch in range(4))
        fits = any(version in toolkit.requirement.specifier for version in versions)
        if fits and library.in_toolkit and {*names, "all"} & toolkit.requirement.extras:
            return True
    return any(NVIDIA_LIBRARIES[name].package(major) in subject.requires for name in names)


def _squeezed(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", name.lower())
