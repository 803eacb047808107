"""A binary's device code: which of its fatbins hold kernels, and what each can be loaded from."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from pipeline.wheel.blob import Blob
from pipeline.wheel.facts import Code, DeviceCode, Fatbin
from pipeline.wheel.fatbin import Entry, read_fatbins
from pipeline.wheel.kernels import cuda_major, kernel_names

_SAMPLE = 32


@dataclass(eq=False)
class _Found:
    section: Blob
    relocatable: bool
    entries: list[Entry]
    """The cheapest to read first: cubins, of which only the start is needed, and then PTX."""
    codes: tuple[Code, ...]
    kernels: list[str] | None = None
    count: int = 0

    def read(self, keep: int | None) -> bool:
        """Whether it holds kernels."""
        if self.kernels is None:
            names = kernel_names(self.section, self.entries[0])
            if not names and len(self.entries) > 1:
                # A kernel may be compiled for some archs alone.
                largest = max(self.entries[1:], key=lambda e: (e.code.kind == "cubin", e.size))
                names = kernel_names(self.section, largest)
            self.kernels, self.count = names[:keep], len(names)
        return self.count > 0


def read_device_code(sections: Mapping[str, Blob], *, all_kernels: bool = False) -> DeviceCode:
    """Fatbins with the same targets get the same verdict, so one with kernels speaks for them all.

    The others are opened only where the targets differ, to count and name what a GPU would miss.
    """
    groups: dict[tuple[Code, ...], list[_Found]] = defaultdict(list)
    sizes: Counter[Code] = Counter()
    count = 0
    for name, section in sections.items():
        for entries in read_fatbins(section):
            count += 1
            for entry in entries:
                sizes[entry.code] += entry.stored
            if codes := tuple(sorted({entry.code for entry in entries})):
                entries.sort(key=lambda entry: (entry.code.kind, entry.size))
                groups[codes].append(_Found(section, name != ".nv_fatbin", entries, codes))

    relocatable = "__nv_relfatbin" in sections
    keep = None if all_kernels or relocatable else _SAMPLE
    majors = {}
    for codes, group in groups.items():
        smallest_first = sorted(group, key=lambda found: found.entries[0].size)
        if first := next((found for found in smallest_first if found.read(keep)), None):
            ptx = [entry for entry in first.entries if entry.code.kind == "ptx"]
            majors[codes] = cuda_major(first.section, (ptx or first.entries)[0])
    alive = [found for codes in majors for found in groups[codes]]
    if keep is None or len(majors) > 1:
        for found in alive:
            found.read(keep)

    targets = {code for codes in majors for code in codes}
    by_target: Counter[str] = Counter()
    for code in sorted(targets):
        by_target[str(code)] += sizes[code]
    return DeviceCode(
        fatbins=tuple(
            Fatbin(
                codes,
                all(code.arch.suffix for code in found.codes),
                majors[found.codes],
                tuple((found.kernels or ())[: None if all_kernels else _SAMPLE]),
                found.count,
            )
            for found, codes in _as_loaded([found for found in alive if found.count]).items()
        ),
        complete=all(found.kernels is not None for found in alive),
        count=count,
        cubin=tuple(sorted({code.arch for code in targets if code.kind == "cubin"})),
        ptx=tuple(sorted({code.arch for code in targets if code.kind == "ptx"})),
        sizes=dict(by_target),
    )


def _as_loaded(fatbins: list[_Found]) -> dict[_Found, tuple[Code, ...]]:
    """With -rdc, a translation unit runs from the cubins of the fatbin that it was linked into.

    Failing that, the driver links the cubins or the PTX in its relocatable fatbin. So the linked
    fatbin is replaced by its parts, each of which gains the cubins that it went into.
    """
    loaded = {found: found.codes for found in fatbins}
    parts = [found for found in fatbins if found.relocatable]
    homes = {
        name: found
        for found in (fatbins if parts else ())
        if not found.relocatable and all(code.kind == "cubin" for code in found.codes)
        for name in found.kernels or ()
    }
    for part in parts:
        if linked := next((homes[name] for name in part.kernels or () if name in homes), None):
            loaded.pop(linked, None)
            gained = (
                code
                for code in linked.codes
                if any(own.runs_on(code.arch.capability) for own in part.codes)
            )
            loaded[part] = tuple(sorted({*part.codes, *gained}))
    return loaded
