"""Find a binary's kernels, and the cubins and PTX from which each can be loaded."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from pipeline.wheel.blob import LARGEST_READ, Blob, Damaged
from pipeline.wheel.facts import Code, DeviceCode, Fatbin
from pipeline.wheel.fatbin import Entry, read_fatbins
from pipeline.wheel.kernels import read_kernels

UNNAMED = "(kernels whose names cannot be read)"
"""Stands for the kernels of a fatbin that cannot be opened, so that it still counts."""
_BOMB_SIZE, _BOMB_RATIO = 1 << 30, 200


@dataclass(frozen=True)
class DeviceSections:
    """The parts of a binary that have to do with its device code."""

    linked: Sequence[Blob] = ()
    relocatable: Sequence[Blob] = ()
    constants: Blob | None = None
    """The host's read-only data, which has the name of each kernel that it can launch."""
    hidden: bool = False
    """It may have fatbins that no section leads to."""

    def host_names(self, kernel: str) -> bool:
        return self._constants is None or f"{kernel}\0".encode() in self._constants

    @cached_property
    def _constants(self) -> bytes | None:
        if self.constants is None or self.constants.size > LARGEST_READ:
            return None
        return self.constants.peek(0, self.constants.size)


@dataclass
class _Unit:
    """One fatbin, as a rule one translation unit."""

    section: Blob
    relocatable: bool
    entries: list[Entry]
    """Its cubins and PTX."""
    link_time: list[Code]
    """Its entries for the device linker (-dlto), which the driver does not load."""
    kernels: dict[str, frozenset[Code]] = field(default_factory=dict)
    """Each kernel, with the code that holds it."""
    cuda_major: int | None = None


def read_device_code(sections: DeviceSections, *, every_entry: bool = False) -> DeviceCode:
    """One or two entries of a fatbin give its kernels, unless `every_entry` asks for all of them.

    Entries differ only where the source puts a whole kernel under `#if __CUDA_ARCH__`. So reading
    all can add to a fatbin's `kernels` and `left_out`, but does not change where it loads.
    """
    units = _units(sections)
    for unit in units:
        _read_unit(unit, sections, every_entry)
    holders = [unit for unit in units if unit.kernels]
    sizes: Counter[Code] = Counter()
    for entry in (entry for unit in units for entry in unit.entries):
        sizes[entry.code] += entry.stored
    code_sets = {codes for unit in holders for codes in unit.kernels.values()}
    targets = sorted({code for codes in code_sets for code in codes})
    by_target: Counter[str] = Counter()
    for code in targets:
        by_target[str(code)] += sizes[code]
    unchecked = _unchecked(sections, units)
    _join_relocatable(holders)
    return DeviceCode(
        fatbins=tuple(_fatbin(unit) for unit in holders if unit.kernels),
        count=len(units),
        cubin=tuple(sorted({code.arch for code in targets if code.kind == "cubin"})),
        ptx=tuple(sorted({code.arch for code in targets if code.kind == "ptx"})),
        sizes=dict(by_target),
        unchecked=unchecked,
    )


def _units(sections: DeviceSections) -> list[_Unit]:
    units = []
    for section in (*sections.linked, *sections.relocatable):
        unpacked = 0
        for entries in read_fatbins(section):
            loadable = [entry for entry in entries if not entry.link_time]
            link_time = [entry.code for entry in entries if entry.link_time]
            units.append(_Unit(section, section in sections.relocatable, loadable, link_time))
            unpacked += sum(entry.size for entry in loadable)
        if unpacked > max(_BOMB_SIZE, _BOMB_RATIO * section.size):
            raise Damaged(
                f"its device code claims to unpack to {unpacked:,} bytes; the limit is"
                f" {_BOMB_SIZE >> 30} GiB, or {_BOMB_RATIO} times its size if that is more"
            )
    return units


def _read_unit(unit: _Unit, sections: DeviceSections, every_entry: bool) -> None:
    everywhere = frozenset(entry.code for entry in unit.entries)
    names_in: dict[Code, set[str]] = {}
    names: dict[str, None] = {}
    unreadable = False
    # If the source leaves all kernels out of some cubins, the oldest or the smallest is one.
    ordered = sorted(unit.entries, key=lambda entry: (entry.code.kind, entry.size))
    oldest = min((entry.code for entry in ordered), default=None)
    ordered[1:] = sorted(ordered[1:], key=lambda entry: entry.code != oldest)
    for entry in ordered:
        kernels = read_kernels(unit.section, entry)
        if kernels is None:
            unreadable = True
            continue
        names_in.setdefault(entry.code, set()).update(kernels.names)
        names |= dict.fromkeys(kernels.names)
        unit.cuda_major = unit.cuda_major or kernels.cuda_major
        if oldest in names_in and all(names_in.values()) and not every_entry:
            break
    if unreadable and not names:
        names = {UNNAMED: None}
    for name in names:
        lacking = {code for code, held in names_in.items() if name not in held}
        # A kernel that only some device passes see, and the host does not, is never launched.
        if not lacking or name == UNNAMED or sections.host_names(name):
            unit.kernels[name] = everywhere - lacking if lacking else everywhere


def _unchecked(sections: DeviceSections, units: list[_Unit]) -> str | None:
    """Say why there may be kernels that no verdict covers."""
    if sections.hidden:
        return "no section header says where its fatbins are, if it has any"
    is_linked = any(unit.kernels and not unit.relocatable for unit in units)
    for unit in units:
        if unit.link_time and not unit.entries and not (unit.relocatable and is_linked):
            return "it has link-time code (lto_NN) that the program must link as it runs"
    return None


def _join_relocatable(units: list[_Unit]) -> None:
    """With -rdc, a translation unit runs from the cubins of the fatbin that it was linked into.

    Failing that, the driver links the cubins or the PTX in its relocatable fatbin. So each kernel
    moves from the linked fatbin to its own, which gains the cubins that it went into.
    """
    parts = [unit for unit in units if unit.relocatable]
    linked_into: dict[str, _Unit] = {}
    for unit in units if parts else ():
        if not unit.relocatable and all(entry.code.kind == "cubin" for entry in unit.entries):
            linked_into |= dict.fromkeys(unit.kernels, unit)
    moved: set[str] = set()
    for part in parts:
        shared = [linked_into[name].kernels[name] for name in part.kernels if name in linked_into]
        if shared:
            linked = frozenset[Code]().union(*shared)
        elif part.link_time and linked_into:
            # Link-time optimisation leaves out the kernels that nothing launches.
            linked = frozenset(entry.code for entry in next(iter(linked_into.values())).entries)
        else:
            continue
        kinds = set(part.kernels.values())
        made = {own: _made_from([*own, *part.link_time], linked) for own in kinds}
        part.kernels = {name: own | made[own] for name, own in part.kernels.items()}
        moved |= part.kernels.keys()
    for name in moved & linked_into.keys():
        del linked_into[name].kernels[name]


def _made_from(inputs: list[Code], linked: frozenset[Code]) -> frozenset[Code]:
    """Those of the linked cubins that the linker could make from one of these inputs."""
    return frozenset(
        cubin for cubin in linked if any(each.runs_on(cubin.arch.capability) for each in inputs)
    )


def _fatbin(unit: _Unit) -> Fatbin:
    codes = frozenset[Code]().union(*set(unit.kernels.values()))
    left_out: dict[Code, list[str]] = defaultdict(list)
    for name, own in unit.kernels.items():
        for code in codes - own:
            left_out[code].append(name)
    compiled = [*(entry.code for entry in unit.entries), *unit.link_time]
    return Fatbin(
        codes=tuple(sorted(codes)),
        special=all(code.arch.suffix for code in compiled),
        cuda_major=unit.cuda_major,
        kernels=tuple(unit.kernels),
        left_out=dict(left_out),
        empty=tuple(entry.code for entry in unit.entries if entry.code not in codes),
    )
