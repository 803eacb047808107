"""What every Linux machine that accepts a tag can be relied on to have, by auditwheel's data."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from pipeline.wheel.platforms import Platform


@dataclass(frozen=True)
class Policy:
    version: tuple[int, ...]
    libraries: frozenset[str]
    symbol_versions: Mapping[str, list[str]]
    """By family, such as GLIBCXX."""

    def supplies(self, library: str) -> bool:
        return library in self.libraries or library.startswith(
            ("ld-linux", "ld64.so", "ld-musl-", "libc.musl-")
        )


@cache
def policies(family: str, machine: str) -> list[Policy]:
    """Oldest first."""
    return sorted(
        (
            Policy(
                tuple(map(int, entry["name"].split("_")[1:])),
                frozenset(entry["lib_whitelist"]),
                entry["symbol_versions"].get(machine, {}),
            )
            for entry in _data("musllinux" if family == "musllinux" else "manylinux")
            if entry["name"] != "linux"
        ),
        key=lambda policy: policy.version,
    )


def policy_for(platform: Platform) -> Policy:
    """A tag between two policies gets the later, and a plain `linux` tag the latest."""
    known = policies(platform.family, platform.machine or "")
    later = (each for each in known if platform.version and each.version >= platform.version)
    return next(later, known[-1])


@cache
def _data(family: str) -> list[dict[str, Any]]:
    # Importing auditwheel.policy would import pyelftools, and double the start-up time.
    spec = find_spec("auditwheel")
    assert spec and spec.origin
    data: list[dict[str, Any]] = json.loads(
        Path(spec.origin).with_name("policy").joinpath(f"{family}-policy.json").read_bytes()
    )
    return data
