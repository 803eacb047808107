"""What is known of a wheel once it has been read. Nothing here is a judgement."""

import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from packaging.requirements import Requirement
from packaging.tags import Tag
from packaging.version import Version

from pipeline.cuda.arch import Arch, Capability


class Code(NamedTuple):
    """One entry of a fatbin."""

    kind: Literal["cubin", "ptx"]
    arch: Arch
    isa: tuple[int, int]
    """For PTX, its ISA version."""
    zstd: bool

    def runs_on(self, gpu: Capability) -> bool:
        return self.arch.cubin_runs_on(gpu) if self.kind == "cubin" else self.arch.ptx_runs_on(gpu)

    def __str__(self) -> str:
        return f"{'sm' if self.kind == 'cubin' else 'compute'}_{self.arch.name}"


class Fatbin(NamedTuple):
    """One that holds kernels: as a rule, those of one source file."""

    codes: tuple[Code, ...]
    """What the driver can load it from."""
    special: bool
    """It was compiled for `a` and `f` targets alone."""
    cuda_major: int | None
    kernels: tuple[str, ...]
    """Mangled names."""
    left_out: Mapping[Code, Sequence[str]]
    """For some of `codes`, the kernels that the source leaves out with `#if __CUDA_ARCH__`."""
    empty: tuple[Code, ...]
    """The entries from which it leaves out every kernel. They are not among `codes`."""


@dataclass(frozen=True)
class DeviceCode:
    fatbins: tuple[Fatbin, ...] = ()
    count: int = 0
    """Of all fatbins, with kernels or not."""
    cubin: tuple[Arch, ...] = ()
    ptx: tuple[Arch, ...] = ()
    sizes: Mapping[str, int] = field(default_factory=dict)
    """Bytes in the binary, by target such as `sm_90`."""
    unchecked: str | None = None
    """Why the binary may have kernels besides these."""

    def __bool__(self) -> bool:
        return bool(self.fatbins)


class ThreadStorage(NamedTuple):
    """An ELF file's thread-local variables. Static ones (initial-exec) need a fixed place."""

    size: int = 0
    align: int = 1
    is_static: bool = False
    static_imports: tuple[str, ...] = ()
    """The variables of other libraries that it uses as static."""


@dataclass(frozen=True)
class Binary:
    """A library or a program; or one slice of a universal Mach-O file."""

    path: str
    format: Literal["elf", "macho", "pe"]
    machine: str
    size: int
    executable: bool = False
    soname: str | None = None
    needed: tuple[str, ...] = ()
    search: tuple[str, ...] = ()
    """The entries of RUNPATH, RPATH or LC_RPATH, as written."""
    inherited: bool = False
    """Whether `search` also serves the libraries that this one loads, as RUNPATH does not."""
    imports: frozenset[str] = frozenset()
    """The undefined symbols that must be found."""
    exports: str = field(default="", repr=False)
    """The defined symbols, one to a line: there can be 100,000, and they are only searched."""
    device: DeviceCode = DeviceCode()

    versions: frozenset[tuple[str, str]] = frozenset()
    """ELF: the symbol versions needed, such as ("libc.so.6", "GLIBC_2.17")."""
    import_files: Mapping[str, str] = field(default_factory=dict, repr=False)
    """ELF: for each import that has a version, the library in which the linker found it."""
    opens: frozenset[str] = frozenset()
    """ELF: if it calls dlopen, the libraries that its constant strings name with no folder."""
    may_open: frozenset[str] = frozenset()
    """ELF: those, and names that may be a part of a message or of a longer path."""
    defined_versions: frozenset[str] = frozenset()
    """ELF: the symbol versions that it offers."""
    tls: ThreadStorage = field(default_factory=ThreadStorage)
    stack: Literal["plain", "executable", "unmarked"] = "plain"
    page_size: int = 1 << 16
    """ELF: the largest pages that its segments can be mapped with, up to 64K."""
    misaligned: bool = False
    """ELF: a segment's address and offset do not agree with the alignment that it states."""
    x86_level: int = 1

    optional: frozenset[str] = frozenset()
    """Mach-O: those of `needed` that are linked weakly."""
    min_os: tuple[int, int] | None = None
    signature: Literal["valid", "missing", "stale"] | None = None

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def is_module(self) -> bool:
        """Whether Python can import it."""
        return any(entry_point in self.exports for entry_point in ("PyInit", "PyModExport"))

    @property
    def installed(self) -> str:
        """Its path once installed, from site-packages."""
        match = re.fullmatch(r"[^/]+\.data/(\w+)/(.*)", self.path)
        if not match:
            return self.path
        scheme = {"purelib": "", "platlib": "", "scripts": "../../../bin/"}
        return scheme.get(match[1], "../../../") + match[2]


class ManualLoading(NamedTuple):
    """What a Python file that loads libraries by hand seems to load."""

    words: frozenset[str]
    """The words of its source, in lower case."""
    shares_symbols: bool
    """It uses RTLD_GLOBAL, so that later libraries find the symbols of what it loads."""


class Member(NamedTuple):
    path: str
    size: int
    compressed: int
    sha256: str | None
    """In hex; None when the member could not be read."""
    recorded_hash: str | None = None
    """Its digest by the algorithm that RECORD names for it, spelt as RECORD spells one."""
    loads: ManualLoading | None = None


class Fault(NamedTuple):
    """Something that could not be read as what it claims to be."""

    path: str
    text: str


class Dependency(NamedTuple):
    name: str
    """Normalised."""
    requirement: Requirement
    extra: bool
    """It is installed only with one of the wheel's extras."""


@dataclass(frozen=True)
class Metadata:
    folder: str
    """The `.dist-info` folder."""
    name: str | None = None
    version: str | None = None
    requires_python: str | None = None
    requires: tuple[str, ...] = ()
    dependencies: tuple[Dependency, ...] = ()
    """Those of `requires` that can apply on the wheel's platform."""
    tags: frozenset[Tag] = frozenset()
    build: str | None = None
    record: Mapping[str, tuple[str, str]] | None = None
    """Hash and size by path; None when there is no RECORD to read."""
    faults: tuple[Fault, ...] = ()


@dataclass(frozen=True)
class WheelFacts:
    file: str
    sha256: str
    size: int
    name: str
    """Normalised. This and the next three are what the file's name says."""
    version: Version
    build: str | None
    tags: frozenset[Tag]
    metadata: Metadata
    members: tuple[Member, ...]
    binaries: tuple[Binary, ...]
    archive_faults: tuple[Fault, ...] = ()
    binary_faults: tuple[Fault, ...] = ()
