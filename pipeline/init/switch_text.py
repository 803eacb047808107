"""Write switches into a recipe, in the form that the project's build backend takes them."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pipeline.init.metadata import Metadata
from pipeline.init.setup_script import Script
from pipeline.init.switches import Kind, Switch
from pipeline.workflow.yaml_writer import Inline, one_line

_CMAKE_ARGUMENTS = re.compile(r"\w*CMAKE_(\w+_)?(?<!BUILD_)(ARGS|OPTIONS)|(\w+_)?CMAKE_FLAGS")


@dataclass(frozen=True)
class Setting:
    """One entry of the recipe's `env` or `config-settings`."""

    section: str
    key: str
    value: str


def can_pass(switch: Switch, metadata: Metadata) -> bool:
    """Return whether we know of a way to get the switch to the project's build."""
    return switch.kind is not Kind.CMAKE or _cmake_setting(switch, metadata) is not None


def _to_setting(switch: Switch, metadata: Metadata) -> Setting:
    if switch.kind is Kind.VARIABLE:
        return Setting("env", switch.name, switch.value)
    if switch.kind is Kind.MESON:
        return Setting("config-settings", "setup-args", f"-D{switch}")
    return _cmake_setting(switch, metadata) or Setting("env", "CMAKE_ARGS", f"-D{switch}")


def _cmake_setting(switch: Switch, metadata: Metadata) -> Setting | None:
    if metadata.backend == "scikit-build-core":
        return Setting("config-settings", f"cmake.define.{switch.name}", switch.value)
    if metadata.backend == "py-build-cmake":
        override = f'cmake.options.{switch.name}="{switch.value}"'
        return Setting("config-settings", "override", override)

    setup_py = metadata.setup_py
    variables = Script(setup_py.tree).variables
    if setup_py.imports & {"skbuild", "scikit_build_core"}:
        variables = {"CMAKE_ARGS": None}
    for variable in variables:
        if _CMAKE_ARGUMENTS.fullmatch(variable):
            return Setting("env", variable, f"-D{switch}")
    for variable in variables:
        if f"_{variable}".endswith(f"_{switch.name}"):
            return Setting("env", variable, switch.value)

    # The project's own backend may have a setting that is named after the option.
    words = re.findall(r"\w+", ast.unparse(setup_py.tree))
    if "config_settings" in words and switch.name.lower() in words:
        value = {"ON": "true", "OFF": "false"}.get(switch.value, switch.value)
        return Setting("config-settings", switch.name.lower(), value)
    return None


def switch_lines(
    metadata: Metadata,
    switches: Sequence[Switch],
    inherited: Sequence[Switch] = (),
    others: Sequence[Switch] = (),
) -> Iterator[str]:
    """Yield the lines that set `switches`, with `others` as comments.

    `inherited` are the switches at the top of the recipe. A flavor's key replaces the same key
    there, so it repeats their values.
    """
    for switch in switches:
        yield f"# The {switch.kind.value} {switch} {switch.effect}."
    values = _group(metadata, [*inherited, *switches])
    own_keys = _group(metadata, switches)
    for section in dict.fromkeys(section for section, _ in own_keys):
        yield f"{section}:"
        for key in own_keys:
            if key[0] == section:
                yield f"  {_entry(section, key[1], values[key])}"
    if others:
        yield "# These also seem to turn CUDA on. If the choice above is wrong, use one of them."
    for switch in others:
        setting = _to_setting(switch, metadata)
        yield f"#   in {setting.section}, {_entry(setting.section, setting.key, [setting.value])}"


def _group(metadata: Metadata, switches: Sequence[Switch]) -> dict[tuple[str, str], list[str]]:
    values = defaultdict(list)
    for switch in switches:
        setting = _to_setting(switch, metadata)
        values[setting.section, setting.key].append(setting.value)
    return values


def _entry(section: str, key: str, values: list[str]) -> str:
    if section == "env" or len(values) == 1:
        return f"{one_line(key)}: {one_line(' '.join(values))}"
    return f"{one_line(key)}: {one_line(Inline(values))}"
