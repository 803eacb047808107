"""Read auditwheel's policies, which say what a Linux platform tag guarantees on a machine."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from pipeline.wheel.platforms import Platform

_DYNAMIC_LOADERS = ("ld-linux", "ld64.so", "ld-musl-", "libc.musl-")


@dataclass(frozen=True)
class Policy:
    """The libraries and symbol versions that every machine has if it accepts one platform tag."""

    version: tuple[int, ...]
    """The version in the tag, such as (2, 28) for manylinux_2_28."""
    libraries: frozenset[str]
    symbol_versions: Mapping[str, list[str]]
    """The version numbers for each prefix, such as `{"GLIBCXX": ["3.4", "3.4.1"]}`."""

    def supplies(self, library: str) -> bool:
        return library in self.libraries or library.startswith(_DYNAMIC_LOADERS)


@cache
def all_policies(family: str, machine: str) -> list[Policy]:
    """List the musllinux or manylinux policies for one machine type, oldest first."""
    policies = []
    for entry in _read_policy_file("musllinux" if family == "musllinux" else "manylinux"):
        if entry["name"] == "linux":
            continue
        _, *numbers = entry["name"].split("_")
        policies.append(
            Policy(
                version=tuple(int(number) for number in numbers),
                libraries=frozenset(entry["lib_whitelist"]),
                symbol_versions=entry["symbol_versions"].get(machine, {}),
            )
        )
    return sorted(policies, key=lambda policy: policy.version)


def policy_for(platform: Platform) -> Policy:
    """Return the policy for a platform tag.

    A tag between two policies gets the newer one. A plain `linux` tag gets the newest.
    """
    policies = all_policies(platform.family, platform.machine or "")
    for policy in policies:
        if platform.version and policy.version >= platform.version:
            return policy
    return policies[-1]


@cache
def _read_policy_file(family: str) -> list[dict[str, Any]]:
    # Importing auditwheel.policy would import pyelftools, and double the start-up time.
    spec = find_spec("auditwheel")
    assert spec and spec.origin
    path = Path(spec.origin).parent / "policy" / f"{family}-policy.json"
    entries: list[dict[str, Any]] = json.loads(path.read_bytes())
    return entries
