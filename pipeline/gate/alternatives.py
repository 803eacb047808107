"""Recognise builds of one library for several CUDA versions, of which a package loads one."""

import re
from collections import defaultdict
from collections.abc import Sequence

from pipeline.wheel.facts import Binary

# As in libbitsandbytes_cuda118.so, _C_cu12.so or cu13/_core.so.
_CUDA_VERSION = re.compile(r"(?<![a-z])(cu|cuda)[-_]?(1[0-9][0-9x]?(?:[._][0-9])?)(?![0-9])")


def recognise(binaries: Sequence[Binary]) -> dict[str, list[Binary]]:
    """Group the libraries whose paths differ only in a CUDA version. Each key is their pattern."""
    groups: dict[str, list[Binary]] = defaultdict(list)
    for binary in binaries:
        pattern, found = _CUDA_VERSION.subn(r"\1*", binary.path)
        if found:
            groups[pattern].append(binary)
    return {
        pattern: group
        for pattern, group in groups.items()
        if len({each.path for each in group}) > 1 and not _linked_together(group, binaries)
    }


def _linked_together(group: list[Binary], binaries: Sequence[Binary]) -> bool:
    names = {each.soname or each.name for each in group}
    for binary in binaries:
        itself = {binary.soname or binary.name} if binary in group else set()
        if len(names & {*binary.needed, *itself}) > 1:
            return True
    return False
