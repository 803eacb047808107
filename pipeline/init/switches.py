"""The types for what `init` learns from a project's build files."""

import enum
import re
from dataclasses import dataclass, field
from pathlib import Path

# Whatever these switch on, it is not the project's CUDA code.
OTHER_PURPOSE = re.compile(
    r"(?i)(?<![a-z])(tests?|testing|examples?|samples?|bench\w*|docs?|debug"
    r"|hip\w*|rocm|musa|sycl|opencl|xpu|npu)(?![a-z])"
)
NAMES_CUDA = re.compile(r"(?i)cuda|gpu|nvcc|nvidia|cublas")
ARCH_FLAG = re.compile(
    r"(?<![\w-])(?:--?gencode|--generate-code|--gpu-architecture)\b"
    r"|(?<![\w-])-arch[= ](?:sm_|compute_|native|all)"
)

DEFINE = re.compile(r"-D ?([\w-]+)(?::\w+)?=([\w.-]+)(?![\w{%])")
TURNS_CUDA_ON = "turns CUDA on"
MAKES_PORTABLE = "leaves out -march=native, so that the wheel runs on other CPUs"


class Kind(enum.Enum):
    CMAKE = "CMake option"
    MESON = "meson option"
    VARIABLE = "variable"


@dataclass(frozen=True)
class Switch:
    """A build option or an environment variable, and the value that the recipe should give it."""

    kind: Kind
    name: str
    value: str
    effect: str
    """The end of a sentence that starts with the switch: "turns CUDA on"."""

    def __str__(self) -> str:
        return f"{self.name}={self.value}"


@dataclass
class BuildFacts:
    """What one kind of build file says. A project can have several kinds."""

    cuda_switches: list[Switch] = field(default_factory=list)
    """The switches for the `linux-cuda` flavor."""
    other_cuda_switches: list[Switch] = field(default_factory=list)
    """Switches that also seem to turn CUDA on, but were not chosen."""
    common_switches: list[Switch] = field(default_factory=list)
    """The switches for every flavor."""
    sets_own_archs: bool = False
    asks_for_cxx17: bool = False
    uses_cuda: bool = False
    libraries: set[str] = field(default_factory=set)
    """The names of the libraries that the build links or requires, as it spells them."""
    sources: set[Path] = field(default_factory=set)
    """The source files that the build names."""
    entered_folders: set[Path] = field(default_factory=set)
    """The folders whose `CMakeLists.txt` is run."""
    macros: set[str] = field(default_factory=set)
    """Words that the build may define for the preprocessor."""
    cmake_defines: dict[str, str] = field(default_factory=dict)
    """The options that `setup.py` passes to CMake."""
    downloads: bool = False
    needs_gpu: bool = False

    def add(self, other: "BuildFacts") -> None:
        self.cuda_switches += other.cuda_switches
        self.other_cuda_switches += other.other_cuda_switches
        self.common_switches += other.common_switches
        self.sets_own_archs |= other.sets_own_archs
        self.asks_for_cxx17 |= other.asks_for_cxx17
        self.uses_cuda |= other.uses_cuda
        self.libraries |= other.libraries
        self.sources |= other.sources
        self.entered_folders |= other.entered_folders
        self.macros |= other.macros
        self.cmake_defines |= other.cmake_defines
        self.downloads |= other.downloads
        self.needs_gpu |= other.needs_gpu
