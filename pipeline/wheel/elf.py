"""Read the facts of an ELF library or program, and find its device code."""

import re
import struct
from dataclasses import replace
from typing import Literal

from pipeline.wheel.blob import Blob, Damaged
from pipeline.wheel.device import DeviceSections
from pipeline.wheel.elf_dynamic import Dynamic
from pipeline.wheel.elf_tables import Elf, Section, Segment, round_up
from pipeline.wheel.facts import Binary, ThreadStorage

_MACHINES = {3: "i686", 21: "ppc64", 22: "s390x", 40: "armv7l", 62: "x86_64", 183: "aarch64"} | {
    243: "riscv64",
    258: "loongarch64",
}
# CUDA, Intel and AMD GPUs, and BPF: such a file is data to the machine that holds it.
_DEVICES = (190, 205, 224, 247)
_ET_REL, _ET_EXEC, _ET_DYN, _ET_CORE = 1, 2, 3, 4
_PT_LOAD, _PT_DYNAMIC, _PT_INTERP, _PT_NOTE, _PT_TLS, _PT_GNU_STACK = 1, 2, 3, 4, 7, 0x6474E551
_SHT_NOBITS = 8
_NT_GNU_PROPERTY, _X86_ISA_1_NEEDED = 5, 0xC0008002
_LIBRARY_SUFFIX = re.compile(rb"\.so[.0-9]{0,20}\0")
_NAME_BEFORE_SUFFIX = re.compile(rb"([\0 :])([\w.+-]+)\Z")
_LONGEST_NAME = 255
_STEP = 1 << 20


def read_elf(path: str, blob: Blob) -> tuple[Binary, DeviceSections] | None:
    """Return None for a file that no loader would be given, such as an object file."""
    elf = Elf(blob)
    if elf.machine in _DEVICES or (elf.kind in (_ET_REL, _ET_CORE) and not _named_as_library(path)):
        return None
    if elf.kind not in (_ET_EXEC, _ET_DYN):
        raise Damaged("it is neither a shared library nor a program")
    segments, sections = elf.segments(), elf.named_sections()
    if any(name == ".text" and section.kind == _SHT_NOBITS for name, section in sections):
        return None  # split debug information
    loads = [each for each in segments if each.kind == _PT_LOAD]
    if not loads:
        raise Damaged("it has no segment to load")
    for load in loads:
        blob.part(load.offset if load.size else 0, load.size, "a segment")
    machine = _MACHINES.get(elf.machine, f"ELF machine {elf.machine}")
    binary = Binary(
        path,
        "elf",
        "ppc64le" if machine == "ppc64" and elf.order == "<" else machine,
        blob.size,
        executable=elf.kind == _ET_EXEC,
        stack=_stack(segments),
        page_size=min(map(_page_size, loads)),
        misaligned=any((load.address - load.offset) % (load.align or 1) for load in loads),
        x86_level=_x86_level(elf, segments) if machine == "x86_64" else 1,
    )
    if dynamic := next((each for each in segments if each.kind == _PT_DYNAMIC), None):
        binary = _with_dynamic(binary, Dynamic(elf, dynamic, loads), segments)
    device = _device_sections(blob, sections)
    if "dlopen" in binary.imports and device.constants:
        binary = _with_library_names(binary, device.constants)
    return binary, device


def _named_as_library(path: str) -> bool:
    return path.endswith(".so") or ".so." in path


def _device_sections(blob: Blob, sections: list[tuple[str, Section]]) -> DeviceSections:
    def named(wanted: str) -> list[Blob]:
        found = (section for name, section in sections if name == wanted)
        return [blob.part(each.offset, each.size, f"section {wanted}") for each in found]

    linked, relocatable = named(".nv_fatbin"), named("__nv_relfatbin")
    registers_fatbins = bool(named(".nvFatBinSegment"))
    return DeviceSections(
        linked,
        relocatable,
        constants=next(iter(named(".rodata")), None),
        hidden=not sections or (registers_fatbins and not linked and not relocatable),
    )


def _stack(segments: list[Segment]) -> Literal["plain", "executable", "unmarked"]:
    flags = [each.flags for each in segments if each.kind == _PT_GNU_STACK]
    return "unmarked" if not flags else "executable" if flags[-1] & 1 else "plain"


def _page_size(load: Segment) -> int:
    bits = load.align | (load.address - load.offset) | 1 << 16
    return bits & -bits


def _x86_level(elf: Elf, segments: list[Segment]) -> int:
    """The level that the binary says it needs. What it merely uses may be behind a CPU check."""
    for segment in [each for each in segments if each.kind == _PT_NOTE][:16]:
        data = elf.blob.peek(min(segment.offset, elf.blob.size), min(segment.size, 1 << 16))
        for note in elf.notes(data, align=8 if segment.align == 8 else 4):
            if (note.owner, note.kind) != (b"GNU", _NT_GNU_PROPERTY):
                continue
            at = 0
            while at + 12 <= len(note.content):
                kind, size, value = struct.unpack_from("<III", note.content, at)
                if kind == _X86_ISA_1_NEEDED:
                    return max(1, int(value & 0xF).bit_length())
                at += 8 + round_up(size, 8)
    return 1


def _with_dynamic(binary: Binary, dynamic: Dynamic, segments: list[Segment]) -> Binary:
    has_interpreter = any(each.kind == _PT_INTERP for each in segments)
    is_library = dynamic.soname is not None or _named_as_library(binary.path)
    needs = dynamic.version_needs.values()
    symbols = dynamic.symbols()
    tls = next((each for each in segments if each.kind == _PT_TLS), None)
    return replace(
        binary,
        executable=binary.executable or dynamic.is_program or (has_interpreter and not is_library),
        soname=dynamic.soname,
        needed=dynamic.needed,
        search=dynamic.search,
        inherited=not dynamic.has_runpath,
        versions=frozenset((need.file, need.version) for need in needs if not need.weak),
        imports=frozenset(symbols.imports),
        import_files={name: file for name, file in symbols.imports.items() if file},
        exports="\n".join(symbols.exports),
        defined_versions=dynamic.defined_versions,
        tls=ThreadStorage(
            size=tls.memory_size if tls else 0,
            align=tls.align if tls else 1,
            is_static=symbols.has_static_tls,
            static_imports=tuple(symbols.static_tls_imports),
        ),
    )


def _with_library_names(binary: Binary, constants: Blob) -> Binary:
    """Find the constant strings that end in a library's file name, with no folder."""
    whole, tails = set(), set()
    joins_paths = False
    before = b"\0"
    for chunk in constants.chunks(_STEP):
        data = before + chunk
        joins_paths = joins_paths or b"%s/%s\0" in data
        for suffix in _LIBRARY_SUFFIX.finditer(data):
            start = max(suffix.start() - _LONGEST_NAME, 0)
            if match := _NAME_BEFORE_SUFFIX.search(data, start, suffix.start()):
                name = (match[2] + suffix[0][:-1]).decode()
                if match[1] == b"\0":
                    whole.add(name)
                else:  # the linker stores a name once, as the tail of a message that ends in it
                    tails.add(name)
        before = data[-2 * _LONGEST_NAME :]
    opens = frozenset() if joins_paths else frozenset(whole)
    return replace(binary, opens=opens, may_open=frozenset(whole | tails))
