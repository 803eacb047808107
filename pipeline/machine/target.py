"""All that decides which wheel fits: a machine, a Python and its torch."""

from dataclasses import dataclass
from functools import cached_property

from packaging.tags import compatible_tags, cpython_tags
from packaging.version import Version

from pipeline.cuda.drivers import spell_driver
from pipeline.cuda.toolkits import CudaVersion
from pipeline.machine.gpus import Gpu


@dataclass(frozen=True)
class Torch:
    version: Version
    """As pip knows it."""
    cuda: CudaVersion | None

    @property
    def minor(self) -> str:
        return f"{self.version.major}.{self.version.minor}"

    def __str__(self) -> str:
        return f"{self.version} ({f'CUDA {self.cuda}' if self.cuda else 'no CUDA'})"


@dataclass(frozen=True)
class Target:
    system: str
    """As `platform.system()` has it."""
    machine: str
    system_version: Version | None
    """Of glibc, or of macOS. None on a Linux with another C library."""
    python: Version
    free_threaded: bool = False
    gpus: tuple[Gpu, ...] = ()
    driver: Version | None = None
    torch: Torch | None = None
    cpu_wanted: bool = False
    """Whether the lack of GPUs was asked for, rather than found."""

    @property
    def platform(self) -> str:
        return f"{'macOS' if self.system == 'Darwin' else self.system} {self.machine}"

    @property
    def python_name(self) -> str:
        """As a recipe writes it: `3.12` or `3.14t`."""
        return f"{self.python.major}.{self.python.minor}{'t' if self.free_threaded else ''}"

    @cached_property
    def abis(self) -> frozenset[tuple[str, str]]:
        """The (interpreter, ABI) parts of the wheel tags that this Python takes."""
        version = self.python.release[:2]
        abi = f"cp{self.python_name.replace('.', '')}"
        tags = (*cpython_tags(version, [abi], ["any"]), *compatible_tags(version, None, ["any"]))
        return frozenset((tag.interpreter, tag.abi) for tag in tags)

    @property
    def markers(self) -> dict[str, str]:
        """What a requirement's marker is judged by."""
        return {
            "python_version": self.python_name.removesuffix("t"),
            "python_full_version": str(self.python),
            "platform_system": self.system,
            "sys_platform": self.system.lower(),
            "platform_machine": self.machine,
        }

    def __str__(self) -> str:
        parts = [self.platform, f"Python {self.python_name}"]
        parts += dict.fromkeys(map(str, self.gpus)) or ["no GPU"]
        parts += [f"driver {spell_driver(self.driver)}"] if self.gpus and self.driver else []
        return ", ".join(parts + ([f"torch {self.torch}"] if self.torch else []))

    def to_json(self) -> dict[str, object]:
        return {
            "system": self.system,
            "machine": self.machine,
            "system_version": self.system_version and str(self.system_version),
            "python": self.python_name,
            "gpus": [{"name": gpu.name, "capability": str(gpu.capability)} for gpu in self.gpus],
            "driver": self.driver and spell_driver(self.driver),
            "torch": self.torch and str(self.torch.version),
            "torch_cuda": self.torch and self.torch.cuda and str(self.torch.cuda),
        }
