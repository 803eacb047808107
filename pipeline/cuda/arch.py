"""Parse and format CUDA archs, and decide which GPUs the code for an arch runs on."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, Self


class Capability(NamedTuple):
    """A GPU's compute capability."""

    major: int
    minor: int

    @classmethod
    def from_number(cls, number: int) -> Self:
        """Convert nvcc's number: 90 is 9.0, and 121 is 12.1."""
        return cls(*divmod(number, 10))

    @property
    def number(self) -> int:
        return self.major * 10 + self.minor

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}"


# These are the Jetson and DRIVE GPUs. NVIDIA does not promise that their cubins run on other GPUs,
# or that the cubins of other GPUs run on them.
TEGRA = frozenset(Capability.from_number(number) for number in (53, 62, 72, 87, 101, 110))


class Arch(NamedTuple):
    """A target that nvcc compiles for, such as 9.0 or 9.0a."""

    capability: Capability
    suffix: str = ""
    """`a` for code that runs only on this capability, `f` for its family, or empty."""

    @property
    def name(self) -> str:
        """The part of nvcc's name that follows `sm_`, such as 90a."""
        return f"{self.capability.number}{self.suffix}"

    def __str__(self) -> str:
        return f"{self.capability}{self.suffix}"

    def cubin_runs_on(self, gpu: Capability) -> bool:
        built_for = self.capability
        if gpu == built_for:
            return True
        if self.suffix == "a" or built_for in TEGRA or gpu in TEGRA:
            return False
        return gpu.major == built_for.major and gpu.minor > built_for.minor

    def ptx_runs_on(self, gpu: Capability) -> bool:
        """Check whether a driver can compile this PTX for `gpu`, if it knows the ISA version."""
        if self.suffix:
            return self.cubin_runs_on(gpu)
        return gpu >= self.capability


_ARCH = re.compile(
    r"(?P<prefix>sm_?|compute_)?(?P<major>[1-9][0-9]?)\.?(?P<minor>[0-9])(?P<suffix>[af]?)"
    r"(?P<kind>\+ptx|-real|-virtual)?"
)
# In `-gencode arch=compute_90,code=sm_90` only `code` says what the fatbin holds. This pattern
# matches the rest of the flag.
_GENCODE_SYNTAX = re.compile(r"(?:-gencode|--generate-code)[= ]|arch=compute_\w+,code=|[\[\]\"']")
_MACHINE_DEPENDENT = ("native", "auto", "all", "all-major", "common")
_GENERATIONS = {
    "volta": "7.0",
    "turing": "7.5",
    "ampere": "8.0;8.6",
    "ada": "8.9",
    "hopper": "9.0",
    "blackwell": "10.0;12.0",
}


@dataclass(frozen=True)
class Archs:
    """The archs that a build should have cubins and PTX for. Both lists are sorted."""

    cubin: tuple[Arch, ...] = ()
    ptx: tuple[Arch, ...] = ()

    @classmethod
    def parse(cls, spelling: str | Iterable[str]) -> Self:
        """Parse a list in the syntax of torch, CMake or nvcc. A bare `90` is a cubin without PTX.

        Raise ValueError, with a message for the user, if the list is not valid.
        """
        text = spelling if isinstance(spelling, str) else ";".join(spelling)
        text = _GENCODE_SYNTAX.sub(" ", text.lower())
        text = re.sub(r"\s*\+\s*", "+", text)
        cubin = set()
        ptx = set()
        for word in re.findall(r"[^\s;,]+", text):
            match = _ARCH.fullmatch(word)
            if not match or (match["prefix"] == "compute_" and match["kind"]):
                raise ValueError(_explain_bad_arch(word))
            arch = Arch(Capability(int(match["major"]), int(match["minor"])), match["suffix"])
            if arch.capability.major < 2:
                # `12` was parsed as 1.2, but the user means 12.0.
                raise ValueError(f"{word!r} is no arch: for {arch.name}.0, write the .0 too")
            is_ptx_only = match["prefix"] == "compute_" or match["kind"] == "-virtual"
            if not is_ptx_only:
                cubin.add(arch)
            if is_ptx_only or match["kind"] == "+ptx":
                ptx.add(arch)
        if not cubin and not ptx:
            raise ValueError("the list of archs is empty; write one such as 8.0;9.0+PTX")
        return cls(tuple(sorted(cubin)), tuple(sorted(ptx)))

    @property
    def all(self) -> tuple[Arch, ...]:
        return tuple(sorted({*self.cubin, *self.ptx}))

    def __bool__(self) -> bool:
        return bool(self.all)

    def __str__(self) -> str:
        """Return the usual form, such as `8.0;9.0+PTX`. `parse` reads it back unchanged."""
        words = []
        for arch in self.all:
            if arch not in self.ptx:
                words.append(str(arch))
            elif arch not in self.cubin:
                words.append(f"compute_{arch.name}")
            else:
                words.append(f"{arch}+PTX")
        return ";".join(words)

    @property
    def torch(self) -> str:
        """The value for TORCH_CUDA_ARCH_LIST, which cannot ask for PTX without its cubin."""
        words = [f"{arch}+PTX" if arch in self.ptx else str(arch) for arch in self.all]
        return ";".join(words)

    @property
    def cmake(self) -> str:
        """The value for CMAKE_CUDA_ARCHITECTURES, where a bare `90` is both a cubin and PTX."""
        words = []
        for arch in self.all:
            if arch not in self.ptx:
                words.append(f"{arch.name}-real")
            elif arch not in self.cubin:
                words.append(f"{arch.name}-virtual")
            else:
                words.append(arch.name)
        return ";".join(words)

    @property
    def numbers(self) -> str:
        """The archs as plain numbers, such as `80;90a`, with no mark for cubin or PTX."""
        return ";".join(arch.name for arch in self.all)

    @property
    def gencode(self) -> str:
        """The `-gencode` flags for nvcc."""
        flags = []
        for arch in self.cubin:
            flags.append(f"-gencode=arch=compute_{arch.name},code=sm_{arch.name}")
        for arch in self.ptx:
            flags.append(f"-gencode=arch=compute_{arch.name},code=compute_{arch.name}")
        return " ".join(flags)


def _explain_bad_arch(word: str) -> str:
    if word in _MACHINE_DEPENDENT:
        return f"{word!r} depends on the build machine; name the archs, as in 8.0;9.0+PTX"
    generation_archs = _GENERATIONS.get(word.removesuffix("+ptx"))
    if generation_archs:
        return f"{word!r} is a generation of GPUs; name its archs, as in {generation_archs}"
    return f"{word!r} is no arch; write 9.0, 90, sm_90a, 100f, 90-real or 12.0+PTX"
