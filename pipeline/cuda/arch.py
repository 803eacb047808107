"""Compile targets: how projects spell them, and which GPUs each one runs on."""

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
        """90 is 9.0, and 121 is 12.1."""
        return cls(*divmod(number, 10))

    @property
    def number(self) -> int:
        return self.major * 10 + self.minor

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}"


# NVIDIA does not promise that a cubin carries between these and desktop parts.
TEGRA = frozenset(map(Capability.from_number, (53, 62, 72, 87, 101, 110)))


class Arch(NamedTuple):
    """What nvcc compiles for: a capability, and `a` (that GPU alone), `f` (its family) or ''."""

    capability: Capability
    suffix: str = ""

    @property
    def name(self) -> str:
        """As nvcc spells it after `sm_`: 90a."""
        return f"{self.capability.number}{self.suffix}"

    def __str__(self) -> str:
        return f"{self.capability}{self.suffix}"

    def cubin_runs_on(self, gpu: Capability) -> bool:
        own = self.capability
        if gpu == own:
            return True
        if self.suffix == "a" or own in TEGRA or gpu in TEGRA:
            return False
        return gpu.major == own.major and gpu.minor > own.minor

    def ptx_runs_on(self, gpu: Capability) -> bool:
        """Whether a driver that knows this PTX's ISA version can compile it for `gpu`."""
        return self.cubin_runs_on(gpu) if self.suffix else gpu >= self.capability


_WORD = re.compile(
    r"(?P<prefix>sm_?|compute_)?(?P<major>[1-9][0-9]?)\.?(?P<minor>[0-9])(?P<suffix>[af]?)"
    r"(?P<kind>\+ptx|-real|-virtual)?"
)
# In `-gencode arch=compute_90,code=sm_90` only the code is put into the fatbin.
_GENCODE_NOISE = re.compile(r"(?:-gencode|--generate-code)[= ]|arch=compute_\w+,code=|[\[\]\"']")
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
    """The cubins and the PTX that a build is to hold, each sorted."""

    cubin: tuple[Arch, ...] = ()
    ptx: tuple[Arch, ...] = ()

    @classmethod
    def parse(cls, spelling: str | Iterable[str]) -> Self:
        """Read torch's, CMake's or nvcc's spelling. A bare `90` is a cubin and no PTX.

        Raises ValueError with a message for the user.
        """
        text = spelling if isinstance(spelling, str) else ";".join(spelling)
        text = re.sub(r"\s*\+\s*", "+", _GENCODE_NOISE.sub(" ", text.lower()))
        cubin, ptx = set(), set()
        for word in re.findall(r"[^\s;,]+", text):
            match = _WORD.fullmatch(word)
            if not match or (match["prefix"] == "compute_" and match["kind"]):
                raise ValueError(_why_no_arch(word))
            arch = Arch(Capability(int(match["major"]), int(match["minor"])), match["suffix"])
            if arch.capability.major < 2:
                raise ValueError(f"{word!r} is no arch: for {arch.name}.0, write the .0 too")
            only_ptx = match["prefix"] == "compute_" or match["kind"] == "-virtual"
            if not only_ptx:
                cubin.add(arch)
            if only_ptx or match["kind"] == "+ptx":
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
        """The usual spelling, which `parse` reads back to the same value."""
        return ";".join(self._spell("{0}", "compute_{0.name}", "{0}+PTX"))

    @property
    def torch(self) -> str:
        """For TORCH_CUDA_ARCH_LIST, which cannot ask for PTX without its cubin."""
        return ";".join(self._spell("{0}", "{0}+PTX", "{0}+PTX"))

    @property
    def cmake(self) -> str:
        return ";".join(self._spell("{0.name}-real", "{0.name}-virtual", "{0.name}"))

    @property
    def numbers(self) -> str:
        return ";".join(arch.name for arch in self.all)

    @property
    def gencode(self) -> str:
        """nvcc's flags."""
        return " ".join(
            f"-gencode=arch=compute_{arch.name},code={kind}_{arch.name}"
            for kind, archs in (("sm", self.cubin), ("compute", self.ptx))
            for arch in archs
        )

    def _spell(self, cubin: str, ptx: str, both: str) -> list[str]:
        forms = {(True, False): cubin, (False, True): ptx, (True, True): both}
        return [forms[arch in self.cubin, arch in self.ptx].format(arch) for arch in self.all]


def _why_no_arch(word: str) -> str:
    if word in ("native", "auto", "all", "all-major", "common"):
        return f"{word!r} depends on the build machine; name the archs, as in 8.0;9.0+PTX"
    if generation := _GENERATIONS.get(word.removesuffix("+ptx")):
        return f"{word!r} is a generation of GPUs; name its archs, as in {generation}"
    return f"{word!r} is no arch; write 9.0, 90, sm_90a, 100f, 90-real or 12.0+PTX"
